/* Allocates, initializes and fingerprints the train state. The same code measures it, on arenas that only count. */
#include "models/training/step/train_state.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/math/random.h"
#include "models/nn/ops/linear.h"
#include "models/training/step/reference_model.h"
#include "models/weights/stores/training_stores.h"

const char *const moment_groups[2] = {"first_moment", "second_moment"};

/* One arena for each member of TrainStateBytes. */
typedef struct {
    Arena weights, gradients, moments, buffers;
} StateArenas;

static bool is_mixed_precision(const Placement *placement)
{
    return placement->numerics.weight != DTYPE_F32;
}

/* LoRA's base has no master weights, and so is in no slice. */
static void master_weights_allocate(Pool *pool, TrainState *state, Arena *arena)
{
    const Placement *placement = state->placement;
    state->master_weights = POOL_NEW(pool, Tensor, placement->model->parameter_count);
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++) {
        if (!placement_holds(placement, parameter) || placement_spec(placement, parameter)->in_base)
            continue;
        state->master_weights[parameter.index] =
            is_mixed_precision(placement)
                ? arena_alloc_tensor(arena, placement_shard_shape(placement, parameter, DTYPE_F32))
                : state->store->weights.shards[parameter.index];
    }
}

/* Only a parameter that has a gradient has moments. */
static Tensor *moments_allocate(Pool *pool, const TrainState *state, Arena *arena)
{
    const Placement *placement = state->placement;
    Tensor *moments = POOL_NEW(pool, Tensor, placement->model->parameter_count);
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++)
        if (state->gradients.shards[parameter.index].data)
            moments[parameter.index] =
                arena_alloc_tensor(arena, placement_shard_shape(placement, parameter, DTYPE_F32));
    return moments;
}

static void tensors_allocate(Pool *pool, TrainState *state, ShardMode mode, StateArenas *arenas)
{
    const Placement *placement = state->placement;
    bool fsdp = mode == SHARD_FSDP && placement->mesh.shards[DENSE_WEIGHTS].size > 1;
    if (fsdp)
        state->store = fsdp_store_create(pool, placement, state->backend, &arenas->weights, &arenas->buffers);
    else
        state->store = zero1_store_create(pool, placement, state->backend, &arenas->weights);

    int parameter_count = placement->model->parameter_count;
    int64_t columns = TOTAL_OVERFLOWS + parameter_count;
    state->totals = arena_alloc_tensor(&arenas->buffers, tensor_shape(DTYPE_I64, 1, columns));
    state->grad_norm_buffer = arena_alloc_tensor(&arenas->buffers, tensor_shape(DTYPE_I64, 2, columns - TOTAL_SQUARES));
    Tensor overflows = tensor_slice_columns(state->totals, (Range){TOTAL_OVERFLOWS, parameter_count});
    state->gradients =
        gradients_create(pool, placement, state->backend, fsdp, overflows, &arenas->gradients, &arenas->buffers);

    if (model_base_dtypes(placement->model) >> DTYPE_I8 & 1)
        state->row_scales = arena_alloc_tensor(&arenas->buffers, linear_row_scales_shape(placement));

    master_weights_allocate(pool, state, &arenas->moments);
    for (int i = 0; i < COUNT_OF(state->moments); i++)
        state->moments[i] = moments_allocate(pool, state, &arenas->moments);
}

TrainStateBytes train_state_measure(const Placement *placement, const Backend *backend, ShardMode mode)
{
    Pool pool = {0};
    Backend tracing = backend_tracing(backend);
    TrainState state = {.placement = placement, .backend = &tracing};
    StateArenas arenas = {
        .weights = arena_create_dry_run(),
        .gradients = arena_create_dry_run(),
        .moments = arena_create_dry_run(),
        .buffers = arena_create_dry_run(),
    };
    tensors_allocate(&pool, &state, mode, &arenas);
    int64_t reference = reference_model_bytes(state.store);
    pool_free(&pool);
    return (TrainStateBytes){
        .weights = arenas.weights.peak,
        .gradients = arenas.gradients.peak,
        .moments = arenas.moments.peak,
        .buffers = arenas.buffers.peak,
        .reference = reference,
    };
}

/* Returns the slices of the master weights and moments of the parameters that `includes` selects. */
static SliceList state_slices(Pool *pool, const TrainState *state, bool (*includes)(const Placement *, Parameter))
{
    const Placement *placement = state->placement;
    SliceList slices = {0};
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++) {
        if (!includes(placement, parameter))
            continue;
        placement_slices(pool, placement, parameter, WEIGHTS_GROUP, state->master_weights[parameter.index], &slices);
        for (int i = 0; i < COUNT_OF(state->moments); i++)
            placement_slices(pool, placement, parameter, moment_groups[i], state->moments[i][parameter.index], &slices);
    }
    return slices;
}

static bool placement_owns_frozen(const Placement *placement, Parameter parameter)
{
    return placement_owns(placement, parameter) && placement_spec(placement, parameter)->frozen;
}

/* Returns one slice for each fused part, such as Q, K and V, that this rank's shard of a parameter touches. */
static SliceList shard_slices(Pool *pool, const TrainState *state, Parameter parameter, const char *group,
                              const Tensor *shards)
{
    SliceList slices = {0};
    placement_slices(pool, state->placement, parameter, group, shards[parameter.index], &slices);
    return slices;
}

static void shard_updates_add(Pool *pool, TrainState *state, Parameter parameter)
{
    const Placement *placement = state->placement;
    SliceList masters = shard_slices(pool, state, parameter, WEIGHTS_GROUP, state->master_weights);
    SliceList weights = shard_slices(pool, state, parameter, WEIGHTS_GROUP, state->store->weights.shards);
    SliceList first_moments = shard_slices(pool, state, parameter, moment_groups[0], state->moments[0]);
    SliceList second_moments = shard_slices(pool, state, parameter, moment_groups[1], state->moments[1]);
    SliceList gradients = shard_slices(pool, state, parameter, "gradient", state->gradients.shards);
    bool is_matrix = placement_spec(placement, parameter)->columns > 0;
    for (int part = 0; part < masters.count; part++) {
        TensorRegion master = slice_region(&masters.items[part], 0);
        TensorRegion first_moment = slice_region(&first_moments.items[part], 0);
        TensorRegion second_moment = slice_region(&second_moments.items[part], 0);
        AdamwArgs args = {
            .weights = master.values,
            .first_moment = first_moment.values,
            .second_moment = second_moment.values,
            .gradient = gradients.items[part].values,
            .fingerprint = {.keys = {master.key, first_moment.key, second_moment.key},
                            .first_row = master.first_row,
                            .first_column = master.first_column},
        };
        if (is_mixed_precision(placement))
            args.weights_bf16 = weights.items[part].values;
        if (placement_owns(placement, parameter))
            args.fingerprint.sum = (uint64_t *)train_state_total(state, TOTAL_FINGERPRINT);
        ShardUpdate update = {.args = args, .has_weight_decay = is_matrix};
        POOL_APPEND(pool, state->shard_updates, state->shard_update_count, update);
    }
}

/* An all-gather of the weights may still be running when the memory is freed. */
static void state_close(void *untyped)
{
    TrainState *state = untyped;
    state->store->wait(state->store);
    reference_model_close(state);
}

bool train_state_open(Pool *pool, const World *world, const Placement *placement, Backend *backend, ShardMode mode,
                      TrainState *state, Error *error)
{
    TrainStateBytes bytes = train_state_measure(placement, backend, mode);
    Arena memory;
    if (!backend_reserve(pool, backend, bytes.weights + bytes.gradients + bytes.moments + bytes.buffers, &memory,
                         error))
        return false;
    StateArenas arenas;
    arenas.weights = arena_alloc_subarena(&memory, bytes.weights);
    arenas.gradients = arena_alloc_subarena(&memory, bytes.gradients);
    arenas.moments = arena_alloc_subarena(&memory, bytes.moments);
    arenas.buffers = arena_alloc_subarena(&memory, bytes.buffers);

    *state = (TrainState){.world = world, .placement = placement, .backend = backend};
    tensors_allocate(pool, state, mode, &arenas);
    state->host_totals = POOL_NEW(pool, int64_t, state->totals.columns);
    state->local_slices = state_slices(pool, state, placement_holds);
    state->owned_slices = state_slices(pool, state, placement_owns);
    state->saved_slices = state->owned_slices;
    state->frozen_slices = state_slices(pool, state, placement_owns_frozen);
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++)
        if (state->gradients.shards[parameter.index].data)
            shard_updates_add(pool, state, parameter);
    pool_defer(pool, state_close, state);
    return true;
}

TensorRegion slice_region(const Slice *slice, uint64_t seed)
{
    return (TensorRegion){
        .values = slice->values,
        .key = random_key(seed, slice->name),
        .first_row = slice->first_row,
        .first_column = slice->first_column,
    };
}

static float slice_init_std(const ParameterSpec *spec, const Slice *slice)
{
    const char *name_in_group = strchr(slice->name, '/') + 1;
    bool is_first_part = strcmp(name_in_group, spec->parts[0].name) == 0;
    return is_first_part && spec->first_part_init_std > 0.0f ? spec->first_part_init_std : spec->init_std;
}

void train_state_init_weights(TrainState *state, uint64_t seed)
{
    Pool pool = {0};
    uint64_t key = random_key(seed, "initialise");
    for (Parameter parameter = {0}; parameter.index < state->placement->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(state->placement, parameter);
        SliceList slices = shard_slices(&pool, state, parameter, WEIGHTS_GROUP, state->master_weights);
        for (int i = 0; i < slices.count; i++) {
            const Slice *slice = &slices.items[i];
            InitNormalArgs args = {slice_region(slice, key), spec->init_mean, slice_init_std(spec, slice)};
            kernel_init_normal(state->backend, &args);
        }
    }
    pool_free(&pool);
    train_state_publish_weights(state);
}

bool train_state_load_pretrained(TrainState *state, const Model *part, const ModelSource *source, Error *error)
{
    Pool pool = {0};
    Placement placement = *state->placement;
    placement.model = part;
    SliceList slices = placement_weight_slices(&pool, &placement, state->master_weights);
    state->store->wait(state->store);
    bool ok = !slices.count || source_read(source, state->backend, slices, error);
    pool_free(&pool);
    if (!world_all_ok(state->world, ok, error))
        return false;
    train_state_publish_weights(state);
    return true;
}

bool train_state_load_base(TrainState *state, const ModelSource *source, Error *error)
{
    Pool pool = {0};
    const Model *model = state->placement->model;
    Tensor *base = POOL_NEW(&pool, Tensor, model->parameter_count);
    for (int i = 0; i < model->parameter_count; i++)
        if (model->parameters[i].in_base)
            base[i] = state->store->weights.shards[i];
    bool ok = panel_store_load(state->placement, source, state->backend, base, state->store->first_rows, error);
    pool_free(&pool);
    return world_all_ok(state->world, ok, error);
}

void train_state_publish_weights(TrainState *state)
{
    if (is_mixed_precision(state->placement)) {
        const Tensor *shards = state->store->weights.shards;
        for (int i = 0; i < state->placement->model->parameter_count; i++)
            if (state->master_weights[i].data)
                kernel_copy(state->backend, &(CopyArgs){.to = shards[i], .from = state->master_weights[i]});
    }
    state->store->publish(state->store);
}

void train_state_reset_optimizer(TrainState *state)
{
    for (int moment = 0; moment < COUNT_OF(state->moments); moment++)
        for (int i = 0; i < state->placement->model->parameter_count; i++)
            if (state->moments[moment][i].data)
                kernel_clear(state->backend, &(ClearArgs){state->moments[moment][i]});
    state->optimizer_steps = 0;
}

int64_t *train_state_total(const TrainState *state, int column)
{
    return tensor_slice_columns(state->totals, (Range){column, 1}).data;
}

const int64_t *train_state_download_totals(TrainState *state)
{
    backend_download(state->backend, state->host_totals, state->totals);
    kernel_clear(state->backend, &(ClearArgs){state->totals});
    backend_synchronize(state->backend, STREAM_COMPUTE);
    return state->host_totals;
}

void train_state_add_fingerprint(TrainState *state, SliceList slices)
{
    uint64_t *sum = (uint64_t *)train_state_total(state, TOTAL_FINGERPRINT);
    for (int i = 0; i < slices.count; i++)
        kernel_fingerprint(state->backend, &(FingerprintArgs){sum, slice_region(&slices.items[i], 0)});
}

uint64_t train_state_fingerprint(TrainState *state)
{
    train_state_add_fingerprint(state, state->owned_slices);
    const int64_t *totals = train_state_download_totals(state);
    return world_sum(state->world, (uint64_t)totals[TOTAL_FINGERPRINT]);
}

NumberText fingerprint_text(uint64_t fingerprint)
{
    NumberText digits;
    snprintf(digits.text, sizeof digits.text, "%016" PRIx64, fingerprint);
    return digits;
}
