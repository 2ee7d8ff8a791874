#include "models/training/gradients.h"

#include "parallel/data.h"

typedef struct Delivery {
    Parameter parameter;
    Tensor whole, inbox;
} Delivery;

static bool parameter_learns(const Placement *place, Parameter parameter)
{
    return placement_holds(place, parameter) && !placement_spec(place, parameter)->frozen;
}

/* Also large enough for another pipeline stage's or tensor rank's copy of the shard, where there may be one. */
static Tensor inbox_shape(const Placement *place, Parameter parameter, DType dtype)
{
    bool shared = placement_spec(place, parameter)->uses > 1 && place->mesh.pipeline.size > 1;
    shared |= placement_spec(place, parameter)->sharing_heads && place->mesh.tensor.size > 1;
    if (shared && place->mesh.replicas.size == 1)
        return placement_shard_shape(place, parameter, dtype);
    return data_inbox_shape(&place->mesh, placement_shape(place, parameter, dtype));
}

Gradients gradients_create(Pool *pool, const Placement *place, Backend *backend, bool sharded, Tensor faults,
                           Arena *arena, Arena *buffers)
{
    int count = place->model->parameter_count;
    DType dtype = place->numerics.gradient;
    Gradients gradients = {
        .place = place,
        .backend = backend,
        .sinks = POOL_NEW(pool, GradientSink, count),
        .shards = POOL_NEW(pool, Tensor, count),
        .sharded = sharded,
        .inbox = arena_split(buffers, placement_largest_unit(place, inbox_shape, dtype)),
        .deliveries = POOL_NEW(pool, Delivery, count),
        .stages = POOL_NEW(pool, int, place->mesh.pipeline.size),
    };
    for (int i = 0; sharded && i < COUNT_OF(gradients.buffers); i++)
        gradients.buffers[i] = arena_split(buffers, placement_largest_unit(place, placement_shape, dtype));
    for (Parameter parameter = {0}; parameter.index < count; parameter.index++) {
        GradientSink *sink = &gradients.sinks[parameter.index];
        Tensor *shard = &gradients.shards[parameter.index];
        sink->fault = tensor_columns(faults, (Range){parameter.index, 1}).data;
        if (parameter_learns(place, parameter) && sharded) {
            *shard = arena_tensor(arena, placement_shard_shape(place, parameter, dtype));
        } else if (parameter_learns(place, parameter)) {
            sink->sums = arena_tensor(arena, placement_shape(place, parameter, dtype));
            *shard = tensor_rows(sink->sums, placement_shard(place, parameter));
        }
    }
    return gradients;
}

float gradient_limit(int64_t chains)
{
    return (float)(0x1p63 * GRADIENT_STEP / (double)chains);
}

void gradients_begin_step(Gradients *gradients, int64_t blocks)
{
    const Model *model = gradients->place->model;
    for (int i = 0; i < model->parameter_count; i++)
        gradients->sinks[i].limit =
            gradient_limit(blocks * model->parameters[i].uses * max_i64(1, model->parameters[i].sharing_heads));
}

void gradients_begin_unit(Gradients *gradients, int unit)
{
    if (!gradients->sharded)
        return;
    const Placement *place = gradients->place;
    gradients->turn = !gradients->turn;
    Arena *buffer = &gradients->buffers[gradients->turn];
    buffer->used = 0;
    for (int i = 0; i < place->model->units[unit].parameter_count; i++) {
        Parameter parameter = place->model->units[unit].parameters[i];
        if (parameter_learns(place, parameter))
            gradients->sinks[parameter.index].sums =
                arena_tensor(buffer, placement_shape(place, parameter, place->numerics.gradient));
    }
}

static void rows_clear(Backend *backend, Tensor tensor, int64_t first, int64_t end)
{
    kernel_clear(backend, &(ClearArgs){tensor_rows(tensor, (Range){first, end - first})});
}

/* Adds what has arrived, and zeroes what was sent, so that sums always start from nothing. */
static void deliveries_finish(Gradients *gradients)
{
    Backend *backend = gradients->backend;
    ticket_wait(&gradients->ticket);
    for (int i = 0; i < gradients->delivery_count; i++) {
        const Delivery *delivery = &gradients->deliveries[i];
        Tensor shard = gradients->shards[delivery->parameter.index];
        Range own = placement_shard(gradients->place, delivery->parameter);
        data_inbox_add(backend, shard, delivery->inbox);
        if (gradients->sharded) {
            data_inbox_add(backend, shard, tensor_rows(delivery->whole, own));
            rows_clear(backend, delivery->whole, 0, delivery->whole.rows);
        } else {
            rows_clear(backend, delivery->whole, 0, own.first);
            rows_clear(backend, delivery->whole, range_end(own), delivery->whole.rows);
        }
    }
    gradients->delivery_count = 0;
    gradients->inbox.used = 0;
}

void gradients_end_unit(Gradients *gradients, int unit, bool last_micro_batch)
{
    const Placement *place = gradients->place;
    if (place->mesh.replicas.size == 1 || !(gradients->sharded || last_micro_batch))
        return;
    deliveries_finish(gradients);
    Exchange *exchange = exchange_begin(place->mesh.transport, gradients->backend, CHANNEL_GRADIENTS);
    for (int i = 0; i < place->model->units[unit].parameter_count; i++) {
        Parameter parameter = place->model->units[unit].parameters[i];
        /* A whole gradient is complete once the backward pass has left the first unit that uses it. */
        if (!parameter_learns(place, parameter) || !(gradients->sharded || place->first_use[parameter.index] == unit))
            continue;
        Tensor whole = gradients->sinks[parameter.index].sums;
        Tensor inbox = arena_tensor(&gradients->inbox, data_inbox_shape(&place->mesh, whole));
        inbox = data_scatter(exchange, &place->mesh, whole, inbox);
        gradients->deliveries[gradients->delivery_count++] = (Delivery){parameter, whole, inbox};
    }
    gradients->ticket = exchange_start(exchange);
}

void gradients_finish(Gradients *gradients)
{
    const Placement *place = gradients->place;
    deliveries_finish(gradients);
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        if (!parameter_learns(place, parameter))
            continue;
        const ParameterSpec *spec = placement_spec(place, parameter);
        Tensor shard = tensor_flatten(gradients->shards[parameter.index]);
        Tensor inbox = shard;
        inbox.data = gradients->inbox.base;
        if (spec->sharing_heads)
            axis_sum(&place->mesh, gradients->backend, place->mesh.tensor, shard, inbox);
        int stage_count = spec->uses > 1 ? placement_stages(place, parameter, gradients->stages) : 1;
        if (stage_count > 1)
            pipeline_sum(&place->mesh, gradients->backend, gradients->stages, stage_count, shard, inbox);
    }
}
