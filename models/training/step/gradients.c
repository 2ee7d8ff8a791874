#include "models/training/step/gradients.h"

#include "parallel/axes/data_parallel.h"

typedef struct BucketEntry {
    Parameter parameter;
    Tensor whole, inbox;
} BucketEntry;

static bool parameter_learns(const Placement *place, Parameter parameter)
{
    return placement_holds(place, parameter) && !placement_spec(place, parameter)->frozen;
}

/* Also large enough for another pipeline stage's or tensor rank's copy of the shard, where there may be one. */
static Tensor inbox_shape(const Placement *place, Parameter parameter, DType dtype)
{
    bool shared = placement_spec(place, parameter)->use_count > 1 && place->mesh.pipeline.size > 1;
    shared |= placement_spec(place, parameter)->shared_by_heads && place->mesh.tensor.size > 1;
    if (shared && place->mesh.replicas.size == 1)
        return placement_shard_shape(place, parameter, dtype);
    return dp_receive_buffer_shape(&place->mesh, placement_local_shape(place, parameter, dtype));
}

Gradients gradients_create(Pool *pool, const Placement *place, Backend *backend, bool sharded, Tensor faults,
                           Arena *arena, Arena *buffers)
{
    int count = place->model->parameter_count;
    DType dtype = place->numerics.gradient;
    Gradients gradients = {
        .placement = place,
        .backend = backend,
        .accumulators = POOL_NEW(pool, GradientAccumulator, count),
        .shards = POOL_NEW(pool, Tensor, count),
        .stale_accumulators = POOL_NEW(pool, bool, count),
        .stale_shards = POOL_NEW(pool, bool, count),
        .fsdp = sharded,
        .receive_buffer = arena_alloc_subarena(buffers, placement_max_unit_bytes(place, inbox_shape, dtype)),
        .bucket = POOL_NEW(pool, BucketEntry, count),
        .tied_ranks = POOL_NEW(pool, int, place->mesh.pipeline.size),
    };
    for (int i = 0; sharded && i < COUNT_OF(gradients.buffers); i++)
        gradients.buffers[i] =
            arena_alloc_subarena(buffers, placement_max_unit_bytes(place, placement_padded_shape, dtype));
    for (Parameter parameter = {0}; parameter.index < count; parameter.index++) {
        GradientAccumulator *sink = &gradients.accumulators[parameter.index];
        Tensor *shard = &gradients.shards[parameter.index];
        sink->overflow = tensor_slice_columns(faults, (Range){parameter.index, 1}).data;
        if (parameter_learns(place, parameter) && sharded) {
            *shard = arena_alloc_tensor(arena, placement_shard_shape(place, parameter, dtype));
        } else if (parameter_learns(place, parameter)) {
            sink->sums = dp_alloc_unsharded(arena, &place->mesh, placement_local_shape(place, parameter, dtype));
            *shard = tensor_slice_rows(sink->sums, placement_shard(place, parameter));
        }
    }
    return gradients;
}

float gradient_overflow_limit(int64_t chains)
{
    return (float)(0x1p63 * GRADIENT_RESOLUTION / (double)chains);
}

void gradients_begin_step(Gradients *gradients, int64_t blocks)
{
    const Placement *place = gradients->placement;
    /* AdamW leaves integers zero, but only in the shard that it updates. */
    bool zeroed = place->numerics.gradient == DTYPE_I64 && place->mesh.replicas.size == 1;
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(place, parameter);
        gradients->accumulators[parameter.index].limit =
            gradient_overflow_limit(blocks * spec->use_count * max_i64(1, spec->shared_by_heads));
        bool *stale = gradients->fsdp ? gradients->stale_shards : gradients->stale_accumulators;
        stale[parameter.index] = parameter_learns(place, parameter) && !zeroed;
    }
}

void gradients_begin_unit(Gradients *gradients, int unit)
{
    if (!gradients->fsdp)
        return;
    const Placement *place = gradients->placement;
    gradients->current_buffer = !gradients->current_buffer;
    Arena *buffer = &gradients->buffers[gradients->current_buffer];
    buffer->used = 0;
    for (int i = 0; i < place->model->units[unit].parameter_count; i++) {
        Parameter parameter = place->model->units[unit].parameters[i];
        if (!parameter_learns(place, parameter))
            continue;
        gradients->accumulators[parameter.index].sums =
            dp_alloc_unsharded(buffer, &place->mesh, placement_local_shape(place, parameter, place->numerics.gradient));
        gradients->stale_accumulators[parameter.index] = true;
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
    exchange_wait(&gradients->bucket_handle);
    for (int i = 0; i < gradients->bucket_size; i++) {
        const BucketEntry *delivery = &gradients->bucket[i];
        Tensor shard = gradients->shards[delivery->parameter.index];
        Tensor own = tensor_slice_rows(delivery->whole, placement_shard(gradients->placement, delivery->parameter));
        bool *stale = &gradients->stale_shards[delivery->parameter.index];
        if (*stale)
            kernel_copy(backend, &(CopyArgs){.to = tensor_flatten(shard), .from = tensor_flatten(own)});
        else if (gradients->fsdp)
            dp_add_received(backend, shard, own);
        *stale = false;
        dp_add_received(backend, shard, delivery->inbox);
    }
    gradients->bucket_size = 0;
    gradients->receive_buffer.used = 0;
}

void gradients_end_unit(Gradients *gradients, int unit, bool last_micro_batch)
{
    const Placement *place = gradients->placement;
    if (place->mesh.replicas.size == 1 || !(gradients->fsdp || last_micro_batch))
        return;
    deliveries_finish(gradients);
    Exchange *exchange = exchange_begin(place->mesh.transport, gradients->backend, CHANNEL_GRADIENTS);
    for (int i = 0; i < place->model->units[unit].parameter_count; i++) {
        Parameter parameter = place->model->units[unit].parameters[i];
        /* A whole gradient is complete once the backward pass has left the first unit that uses it. */
        if (!parameter_learns(place, parameter) || !(gradients->fsdp || place->first_use[parameter.index] == unit))
            continue;
        Tensor whole = gradients->accumulators[parameter.index].sums;
        stale_clear(gradients->backend, &gradients->stale_accumulators[parameter.index], whole);
        Tensor inbox = arena_alloc_tensor(&gradients->receive_buffer, dp_receive_buffer_shape(&place->mesh, whole));
        inbox = axis_reduce_scatter(exchange, place->mesh.replicas, whole, inbox);
        gradients->bucket[gradients->bucket_size++] = (BucketEntry){parameter, whole, inbox};
    }
    gradients->bucket_handle = exchange_start(exchange);
}

void gradients_finish(Gradients *gradients)
{
    const Placement *place = gradients->placement;
    deliveries_finish(gradients);
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        if (!parameter_learns(place, parameter))
            continue;
        const ParameterSpec *spec = placement_spec(place, parameter);
        Tensor shard = tensor_flatten(gradients->shards[parameter.index]);
        bool *stale = gradients->fsdp ? gradients->stale_shards : gradients->stale_accumulators;
        stale_clear(gradients->backend, &stale[parameter.index], shard);
        Tensor inbox = shard;
        inbox.data = gradients->receive_buffer.base;
        if (spec->shared_by_heads)
            axis_all_reduce(&place->mesh, gradients->backend, place->mesh.tensor, shard, inbox);
        int stage_count = spec->use_count > 1 ? placement_pp_ranks(place, parameter, gradients->tied_ranks) : 1;
        if (stage_count > 1)
            pp_all_reduce(&place->mesh, gradients->backend, gradients->tied_ranks, stage_count, shard, inbox);
    }
}
