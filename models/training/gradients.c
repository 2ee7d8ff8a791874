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
        .stale_sinks = POOL_NEW(pool, bool, count),
        .stale_shards = POOL_NEW(pool, bool, count),
        .sharded = sharded,
        .inbox = arena_split(buffers, placement_largest_unit(place, inbox_shape, dtype)),
        .deliveries = POOL_NEW(pool, Delivery, count),
        .stages = POOL_NEW(pool, int, place->mesh.pipeline.size),
    };
    for (int i = 0; sharded && i < COUNT_OF(gradients.buffers); i++)
        gradients.buffers[i] = arena_split(buffers, placement_largest_unit(place, placement_padded_shape, dtype));
    for (Parameter parameter = {0}; parameter.index < count; parameter.index++) {
        GradientSink *sink = &gradients.sinks[parameter.index];
        Tensor *shard = &gradients.shards[parameter.index];
        sink->fault = tensor_columns(faults, (Range){parameter.index, 1}).data;
        if (parameter_learns(place, parameter) && sharded) {
            *shard = arena_tensor(arena, placement_shard_shape(place, parameter, dtype));
        } else if (parameter_learns(place, parameter)) {
            sink->sums = data_take_whole(arena, &place->mesh, placement_shape(place, parameter, dtype));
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
    const Placement *place = gradients->place;
    /* AdamW leaves integers zero, but only in the shard that it updates. */
    bool zeroed = place->numerics.gradient == DTYPE_I64 && place->mesh.replicas.size == 1;
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(place, parameter);
        gradients->sinks[parameter.index].limit = gradient_limit(blocks * spec->uses * max_i64(1, spec->sharing_heads));
        bool *stale = gradients->sharded ? gradients->stale_shards : gradients->stale_sinks;
        stale[parameter.index] = parameter_learns(place, parameter) && !zeroed;
    }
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
        if (!parameter_learns(place, parameter))
            continue;
        gradients->sinks[parameter.index].sums =
            data_take_whole(buffer, &place->mesh, placement_shape(place, parameter, place->numerics.gradient));
        gradients->stale_sinks[parameter.index] = true;
    }
}

/* For sums that no kernel has written, as in an empty micro-batch. */
static void stale_clear(Backend *backend, bool *stale, Tensor sums)
{
    if (*stale)
        kernel_clear(backend, &(ClearArgs){sums});
    *stale = false;
}

/* Adds what has arrived to the shards. */
static void deliveries_finish(Gradients *gradients)
{
    Backend *backend = gradients->backend;
    ticket_wait(&gradients->ticket);
    for (int i = 0; i < gradients->delivery_count; i++) {
        const Delivery *delivery = &gradients->deliveries[i];
        Tensor shard = gradients->shards[delivery->parameter.index];
        Tensor own = tensor_rows(delivery->whole, placement_shard(gradients->place, delivery->parameter));
        bool *stale = &gradients->stale_shards[delivery->parameter.index];
        if (*stale)
            kernel_copy(backend, &(CopyArgs){.to = tensor_flatten(shard), .from = tensor_flatten(own)});
        else if (gradients->sharded)
            data_inbox_add(backend, shard, own);
        *stale = false;
        data_inbox_add(backend, shard, delivery->inbox);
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
        stale_clear(gradients->backend, &gradients->stale_sinks[parameter.index], whole);
        Tensor inbox = arena_tensor(&gradients->inbox, data_inbox_shape(&place->mesh, whole));
        inbox = axis_reduce_scatter(exchange, place->mesh.replicas, whole, inbox);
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
        bool *stale = gradients->sharded ? gradients->stale_shards : gradients->stale_sinks;
        stale_clear(gradients->backend, &stale[parameter.index], shard);
        Tensor inbox = shard;
        inbox.data = gradients->inbox.base;
        if (spec->sharing_heads)
            axis_sum(&place->mesh, gradients->backend, place->mesh.tensor, shard, inbox);
        int stage_count = spec->uses > 1 ? placement_stages(place, parameter, gradients->stages) : 1;
        if (stage_count > 1)
            pipeline_sum(&place->mesh, gradients->backend, gradients->stages, stage_count, shard, inbox);
    }
}
