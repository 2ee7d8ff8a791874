/* Allocates the gradients, and reduce-scatters them bucket by bucket, overlapped with the backward pass. */
#include "models/training/step/gradients.h"

typedef struct BucketEntry {
    Parameter parameter;
    Tensor unsharded; /* this rank's own sums */
    Tensor received;  /* the other ranks' sums for this rank's shard */
    bool is_complete; /* nothing more will be added to the shard in this step */
} BucketEntry;

static bool is_trained_here(const Placement *placement, Parameter parameter)
{
    return placement_holds(placement, parameter) && !placement_spec(placement, parameter)->frozen;
}

/* Whether the unsharded gradient exists only during its unit's backward pass. One that has a single shard, as each
 * rank's own experts may, accumulates in place even under FSDP. */
static bool is_transient(const Gradients *gradients, Parameter parameter)
{
    return gradients->fsdp && placement_shard_axis(gradients->placement, parameter).size > 1;
}

/* The receive buffer also serves gradients_finish, which needs one shard even where there is no reduce-scatter. */
static Tensor receive_buffer_shape(const Placement *placement, Parameter parameter, DType dtype)
{
    const ParameterSpec *spec = placement_spec(placement, parameter);
    if (spec->frozen)
        return (Tensor){0};
    const Mesh *mesh = &placement->mesh;
    bool on_several_stages = spec->use_count > 1 && mesh->pipeline.size > 1;
    Axis shards = placement_shard_axis(placement, parameter);
    bool on_several_tp_ranks = spec->shared_by_heads && mesh->tensor.size > 1;
    if (shards.size == 1 && (on_several_stages || on_several_tp_ranks))
        return placement_shard_shape(placement, parameter, dtype);
    return dp_receive_buffer_shape(shards, placement_local_shape(placement, parameter, dtype));
}

static Tensor hsdp_buffer_shape(const Placement *placement, Parameter parameter, DType dtype)
{
    if (placement_spec(placement, parameter)->frozen)
        return (Tensor){0};
    return hsdp_receive_buffer_shape(&placement->mesh, placement_shard_shape(placement, parameter, dtype));
}

static Tensor fsdp_buffer_shape(const Placement *placement, Parameter parameter, DType dtype)
{
    if (placement_spec(placement, parameter)->frozen)
        return (Tensor){0};
    return dp_buffer_shape(placement_shard_axis(placement, parameter),
                           placement_local_shape(placement, parameter, dtype));
}

/* Whether the copies of a gradient may differ by a rounding. They are summed through different communicators, and NCCL
 * adds more than two floats in an order that depends on the communicator. */
static bool copies_may_differ(const Mesh *mesh)
{
    bool groups_sum_apart = mesh->replicate.size > 1 && mesh->tensor.size > 2;
    return mesh->sums_in_any_order && (mesh->data.size * mesh->context.size > 2 || groups_sum_apart);
}

static bool is_in_tp_bucket(const Placement *placement, Parameter parameter)
{
    const Mesh *mesh = &placement->mesh;
    if (mesh->tensor.size == 1 || !is_trained_here(placement, parameter))
        return false;
    bool is_replicated = placement_spec(placement, parameter)->parallel_style == REPLICATED;
    return is_replicated && (mesh->sequence_parallel || copies_may_differ(mesh));
}

static Tensor tp_bucket_shape(const Placement *placement)
{
    DType dtype = placement->numerics.gradient;
    int64_t elements = 0;
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++)
        if (is_in_tp_bucket(placement, parameter))
            elements += tensor_numel(placement_shard_shape(placement, parameter, dtype));
    return tensor_shape(dtype, 2, elements);
}

static Tensor unsharded_alloc(const Placement *placement, Parameter parameter, Arena *arena)
{
    Tensor shape = placement_local_shape(placement, parameter, placement->numerics.gradient);
    return dp_alloc_unsharded(arena, placement_shard_axis(placement, parameter), shape);
}

Gradients gradients_create(Pool *pool, const Placement *placement, Backend *backend, bool fsdp, Tensor overflows,
                           Arena *arena, Arena *buffers)
{
    int count = placement->model->parameter_count;
    DType dtype = placement->numerics.gradient;
    Gradients gradients = {
        .placement = placement,
        .backend = backend,
        .accumulators = POOL_NEW(pool, GradientAccumulator, count),
        .shards = POOL_NEW(pool, Tensor, count),
        .stale_accumulators = POOL_NEW(pool, bool, count),
        .stale_shards = POOL_NEW(pool, bool, count),
        .fsdp = fsdp,
        .bucket = POOL_NEW(pool, BucketEntry, count),
        .receive_buffer =
            arena_alloc_subarena(buffers, placement_max_unit_bytes(placement, receive_buffer_shape, dtype)),
        .tied_ranks = POOL_NEW(pool, int, placement->mesh.pipeline.size),
    };
    Arena hsdp_buffer = arena_alloc_subarena(buffers, placement_max_unit_bytes(placement, hsdp_buffer_shape, dtype));
    gradients.hsdp = hsdp_create(pool, &placement->mesh, backend, hsdp_buffer, count);
    gradients.tp_bucket = arena_alloc_tensor(buffers, tp_bucket_shape(placement));
    if (fsdp) {
        int64_t unit_bytes = placement_max_unit_bytes(placement, fsdp_buffer_shape, dtype);
        for (int i = 0; i < COUNT_OF(gradients.buffers); i++)
            gradients.buffers[i] = arena_alloc_subarena(buffers, unit_bytes);
    }
    for (Parameter parameter = {0}; parameter.index < count; parameter.index++) {
        GradientAccumulator *accumulator = &gradients.accumulators[parameter.index];
        accumulator->overflow = tensor_slice_columns(overflows, (Range){parameter.index, 1}).data;
        if (!is_trained_here(placement, parameter))
            continue;
        Tensor *shard = &gradients.shards[parameter.index];
        if (is_transient(&gradients, parameter)) {
            *shard = arena_alloc_tensor(arena, placement_shard_shape(placement, parameter, dtype));
        } else {
            accumulator->sums = unsharded_alloc(placement, parameter, arena);
            *shard = tensor_slice_rows(accumulator->sums, placement_shard(placement, parameter));
        }
    }
    return gradients;
}

float gradient_overflow_limit(int64_t term_count)
{
    return (float)(0x1p63 * GRADIENT_RESOLUTION / (double)term_count);
}

/* Returns the stale flag of the sums that last through the step. With ZeRO-1 a shard is part of its accumulator. */
static bool *step_sums_stale(const Gradients *gradients, Parameter parameter)
{
    bool *flags = is_transient(gradients, parameter) ? gradients->stale_shards : gradients->stale_accumulators;
    return &flags[parameter.index];
}

void gradients_begin_step(Gradients *gradients, int64_t gradient_blocks)
{
    const Placement *placement = gradients->placement;
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(placement, parameter);
        int64_t term_count = gradient_blocks * spec->use_count * max_i64(1, spec->shared_by_heads);
        gradients->accumulators[parameter.index].limit = gradient_overflow_limit(term_count);
        /* AdamW zeroes integer gradients as it reads them, but only in the shard that it updates. */
        bool are_zero =
            placement->numerics.gradient == DTYPE_I64 && placement_shard_axis(placement, parameter).size == 1;
        *step_sums_stale(gradients, parameter) = is_trained_here(placement, parameter) && !are_zero;
    }
}

void gradients_begin_unit(Gradients *gradients, int unit)
{
    if (!gradients->fsdp)
        return;
    const Placement *placement = gradients->placement;
    gradients->current_buffer = 1 - gradients->current_buffer;
    Arena *buffer = &gradients->buffers[gradients->current_buffer];
    buffer->used = 0;
    for (int i = 0; i < placement->model->units[unit].parameter_count; i++) {
        Parameter parameter = placement->model->units[unit].parameters[i];
        if (!is_trained_here(placement, parameter) || !is_transient(gradients, parameter))
            continue;
        gradients->accumulators[parameter.index].sums = unsharded_alloc(placement, parameter, buffer);
        gradients->stale_accumulators[parameter.index] = true;
    }
}

/* Sums stay stale if no kernel has written them, as in an empty micro-batch. */
static void clear_if_stale(Backend *backend, bool *stale, Tensor sums)
{
    if (*stale)
        kernel_clear(backend, &(ClearArgs){sums});
    *stale = false;
}

static void shard_accumulate(Gradients *gradients, const BucketEntry *entry)
{
    Backend *backend = gradients->backend;
    Tensor shard = gradients->shards[entry->parameter.index];
    /* With ZeRO-1 the shard already is this rank's own part of the unsharded sums. */
    if (is_transient(gradients, entry->parameter)) {
        Tensor own = tensor_slice_rows(entry->unsharded, placement_shard(gradients->placement, entry->parameter));
        bool *stale = &gradients->stale_shards[entry->parameter.index];
        if (*stale)
            kernel_copy(backend, &(CopyArgs){.to = tensor_flatten(shard), .from = tensor_flatten(own)});
        else
            dp_add_received(backend, shard, own);
        *stale = false;
    }
    dp_add_received(backend, shard, entry->received);
}

static void complete_shards_all_reduce(Gradients *gradients)
{
    hsdp_bucket_begin(&gradients->hsdp);
    for (int i = 0; i < gradients->bucket_size; i++)
        if (gradients->bucket[i].is_complete)
            hsdp_bucket_add(&gradients->hsdp, gradients->shards[gradients->bucket[i].parameter.index]);
    hsdp_bucket_start(&gradients->hsdp);
}

/* Waits for the bucket's reduce-scatter, adds its results to the shards, and hands those on to HSDP's other groups. */
static void bucket_finish(Gradients *gradients)
{
    dp_exchange_wait(&gradients->bucket_handle);
    for (int i = 0; i < gradients->bucket_size; i++)
        shard_accumulate(gradients, &gradients->bucket[i]);
    if (gradients->bucket_size && gradients->placement->mesh.replicate.size > 1)
        complete_shards_all_reduce(gradients);
    gradients->bucket_size = 0;
    gradients->receive_buffer.used = 0;
}

static void bucket_add(Gradients *gradients, DpExchange exchange, Parameter parameter, bool is_complete)
{
    WeightKind kind = placement_weight_kind(gradients->placement, parameter);
    Axis shards = gradients->placement->mesh.shards[kind];
    Tensor unsharded = gradients->accumulators[parameter.index].sums;
    clear_if_stale(gradients->backend, &gradients->stale_accumulators[parameter.index], unsharded);
    Tensor buffer = arena_alloc_tensor(&gradients->receive_buffer, dp_receive_buffer_shape(shards, unsharded));
    gradients->bucket[gradients->bucket_size++] = (BucketEntry){
        .parameter = parameter,
        .unsharded = unsharded,
        .received = axis_reduce_scatter(exchange.of_kind[kind], shards, unsharded, buffer),
        .is_complete = is_complete,
    };
}

void gradients_end_unit(Gradients *gradients, int unit, bool is_last_micro_batch)
{
    const Placement *placement = gradients->placement;
    const Mesh *mesh = &placement->mesh;
    bool keeps_accumulating = !gradients->fsdp && !is_last_micro_batch;
    if (mesh->data.size * mesh->context.size == 1 || keeps_accumulating)
        return;
    bucket_finish(gradients);
    DpExchange exchange = dp_exchange_begin(mesh, gradients->backend, CHANNEL_GRADIENTS);
    for (int i = 0; i < placement->model->units[unit].parameter_count; i++) {
        Parameter parameter = placement->model->units[unit].parameters[i];
        /* A tied weight's gradient is complete only after the backward pass of its first unit. */
        bool is_complete = is_last_micro_batch && placement->first_use[parameter.index] == unit;
        if (is_trained_here(placement, parameter) && (is_complete || is_transient(gradients, parameter)))
            bucket_add(gradients, exchange, parameter, is_complete);
    }
    gradients->bucket_handle = dp_exchange_start(exchange);
    /* Groups of one rank have no reduce-scatter to wait for, so their all-reduce can start at once. */
    if (mesh->shards[DENSE_WEIGHTS].size == 1)
        bucket_finish(gradients);
}

/* Packs the gradients into the bucket, or unpacks them. Under sequence parallelism each rank has only its rows' part.
 * A gradient that is complete already comes from the first rank alone, so that the sum is a broadcast. */
static void tp_bucket_copy(Gradients *gradients, bool packs)
{
    const Placement *placement = gradients->placement;
    Tensor bucket = tensor_slice_rows(gradients->tp_bucket, (Range){0, 1});
    Range elements = {0};
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++) {
        if (!is_in_tp_bucket(placement, parameter))
            continue;
        Tensor shard = tensor_flatten(gradients->shards[parameter.index]);
        elements = (Range){range_end(elements), shard.columns};
        Tensor packed = tensor_slice_columns(bucket, elements);
        bool is_partial = placement->mesh.sequence_parallel && !placement_spec(placement, parameter)->shared_by_heads;
        if (!packs)
            kernel_copy(gradients->backend, &(CopyArgs){.to = shard, .from = packed});
        else if (is_partial || placement->mesh.tensor.index == 0)
            kernel_copy(gradients->backend, &(CopyArgs){.to = packed, .from = shard});
    }
}

/* Gives every copy of a replicated parameter the same, whole gradient. They are many and small, so they share one
 * all-reduce. */
static void replicated_gradients_all_reduce(Gradients *gradients)
{
    const Mesh *mesh = &gradients->placement->mesh;
    Backend *backend = gradients->backend;
    if (!gradients->tp_bucket.columns)
        return;
    Tensor bucket = tensor_slice_rows(gradients->tp_bucket, (Range){0, 1});
    kernel_clear(backend, &(ClearArgs){bucket});
    tp_bucket_copy(gradients, true);
    axis_all_reduce(mesh, backend, mesh->tensor, bucket, tensor_slice_rows(gradients->tp_bucket, (Range){1, 1}));
    /* HSDP's groups may have rounded that sum differently. All take the largest result, which no order changes. */
    if (mesh->sums_in_any_order && mesh->tensor.size > 2 && mesh->replicate.communicator) {
        Exchange *exchange = exchange_begin(mesh->transport, backend, CHANNEL_REPLICAS);
        axis_nccl_all_reduce(exchange, mesh->replicate, bucket, REDUCE_MAX);
        exchange_run(exchange);
    }
    tp_bucket_copy(gradients, false);
}

void gradients_finish(Gradients *gradients)
{
    const Placement *placement = gradients->placement;
    const Mesh *mesh = &placement->mesh;
    bucket_finish(gradients);
    hsdp_finish(&gradients->hsdp);
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++) {
        if (!is_trained_here(placement, parameter))
            continue;
        Tensor shard = tensor_flatten(gradients->shards[parameter.index]);
        clear_if_stale(gradients->backend, step_sums_stale(gradients, parameter), shard);

        const ParameterSpec *spec = placement_spec(placement, parameter);
        Tensor buffer = shard;
        buffer.data = gradients->receive_buffer.base;
        /* In a bucket NCCL would sum these in another order, and released runs would not replay. */
        if (spec->shared_by_heads)
            axis_all_reduce(mesh, gradients->backend, mesh->tensor, shard, buffer);
        int rank_count = spec->use_count > 1 ? placement_pp_ranks(placement, parameter, gradients->tied_ranks) : 1;
        if (rank_count > 1)
            pp_all_reduce(mesh, gradients->backend, gradients->tied_ranks, rank_count, shard, buffer);
    }
    replicated_gradients_all_reduce(gradients);
}
