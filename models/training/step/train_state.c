#include "models/training/step/train_state.h"

#include <string.h>

#include <inttypes.h>
#include <stdio.h>

#include "core/math/random.h"
#include "models/weights/stores/training_stores.h"

const char *const moment_groups[2] = {"first_moment", "second_moment"};

typedef struct {
    Arena weights, gradients, moments, buffers;
} Arenas;

static void state_lay_out(Pool *pool, TrainState *state, ShardMode mode, Arenas *arenas)
{
    const Placement *place = state->placement;
    int count = place->model->parameter_count;
    bool sharded = mode == SHARD_FSDP && place->mesh.replicas.size > 1;
    state->store = sharded ? fsdp_store_create(pool, place, state->backend, &arenas->weights, &arenas->buffers)
                           : zero1_store_create(pool, place, state->backend, &arenas->weights);
    state->totals = arena_alloc_tensor(&arenas->buffers, tensor_shape(DTYPE_I64, 1, TOTAL_OVERFLOWS + count));
    state->grad_norm_buffer =
        arena_alloc_tensor(&arenas->buffers, tensor_shape(DTYPE_I64, 2, state->totals.columns - TOTAL_SQUARES));
    Tensor faults = tensor_slice_columns(state->totals, (Range){TOTAL_OVERFLOWS, count});
    state->gradients =
        gradients_create(pool, place, state->backend, sharded, faults, &arenas->gradients, &arenas->buffers);
    state->master_weights =
        place->numerics.weight == DTYPE_F32 ? state->store->weights.shards : POOL_NEW(pool, Tensor, count);
    for (Parameter parameter = {0}; parameter.index < count; parameter.index++)
        if (placement_holds(place, parameter) && !state->master_weights[parameter.index].data)
            state->master_weights[parameter.index] =
                arena_alloc_tensor(&arenas->moments, placement_shard_shape(place, parameter, DTYPE_F32));
    for (int moment = 0; moment < COUNT_OF(state->moments); moment++) {
        state->moments[moment] = POOL_NEW(pool, Tensor, count);
        for (Parameter parameter = {0}; parameter.index < count; parameter.index++)
            if (state->gradients.shards[parameter.index].data)
                state->moments[moment][parameter.index] =
                    arena_alloc_tensor(&arenas->moments, placement_shard_shape(place, parameter, DTYPE_F32));
    }
}

TrainStateBytes train_state_measure(const Placement *place, const Backend *backend, ShardMode mode)
{
    Pool pool = {0};
    Backend tracing = backend_tracing(backend);
    Arenas arenas = {.weights = arena_create_dry_run(),
                     .gradients = arena_create_dry_run(),
                     .moments = arena_create_dry_run(),
                     .buffers = arena_create_dry_run()};
    state_lay_out(&pool, &(TrainState){.placement = place, .backend = &tracing}, mode, &arenas);
    pool_free(&pool);
    return (TrainStateBytes){.weights = arenas.weights.peak,
                             .gradients = arenas.gradients.peak,
                             .moments = arenas.moments.peak,
                             .buffers = arenas.buffers.peak};
}

static SliceList slices_list(Pool *pool, const TrainState *state, bool (*includes)(const Placement *, Parameter))
{
    SliceList slices = {0};
    for (Parameter parameter = {0}; parameter.index < state->placement->model->parameter_count; parameter.index++) {
        if (!includes(state->placement, parameter))
            continue;
        placement_slices(pool, state->placement, parameter, WEIGHTS_GROUP, state->master_weights[parameter.index],
                         &slices);
        for (int moment = 0; moment < COUNT_OF(state->moments); moment++)
            placement_slices(pool, state->placement, parameter, moment_groups[moment],
                             state->moments[moment][parameter.index], &slices);
    }
    return slices;
}

static bool placement_owns_frozen(const Placement *place, Parameter parameter)
{
    return placement_owns(place, parameter) && placement_spec(place, parameter)->frozen;
}

static void updates_add(Pool *pool, TrainState *state, Parameter parameter)
{
    const Placement *place = state->placement;
    int index = parameter.index;
    SliceList weights = {0}, first = {0}, second = {0}, gradient = {0}, narrowed = {0};
    placement_slices(pool, place, parameter, WEIGHTS_GROUP, state->master_weights[index], &weights);
    placement_slices(pool, place, parameter, moment_groups[0], state->moments[0][index], &first);
    placement_slices(pool, place, parameter, moment_groups[1], state->moments[1][index], &second);
    placement_slices(pool, place, parameter, "gradient", state->gradients.shards[index], &gradient);
    placement_slices(pool, place, parameter, WEIGHTS_GROUP, state->store->weights.shards[index], &narrowed);
    for (int part = 0; part < weights.count; part++) {
        TensorRegion patch = slice_patch(&weights.items[part], 0);
        AdamwArgs args = {
            .weights = patch.values,
            .first_moment = first.items[part].values,
            .second_moment = second.items[part].values,
            .gradient = gradient.items[part].values,
            .weights_bf16 =
                state->master_weights == state->store->weights.shards ? (Tensor){0} : narrowed.items[part].values,
            .fingerprint = {.keys = {patch.key, slice_patch(&first.items[part], 0).key,
                                     slice_patch(&second.items[part], 0).key},
                            .first_row = patch.first_row,
                            .first_column = patch.first_column},
        };
        if (placement_owns(place, parameter))
            args.fingerprint.sum = (uint64_t *)train_state_total(state, TOTAL_FINGERPRINT);
        POOL_APPEND(pool, state->shard_updates, state->shard_update_count,
                    ((ShardUpdate){args, placement_spec(place, parameter)->columns > 0}));
    }
}

static void weights_settle(void *weights)
{
    ((TrainableWeights *)weights)->wait(weights);
}

bool train_state_open(Pool *pool, const World *world, const Placement *place, Backend *backend, ShardMode mode,
                      TrainState *state, Error *error)
{
    TrainStateBytes bytes = train_state_measure(place, backend, mode);
    Arena block;
    if (!backend_reserve(pool, backend, bytes.weights + bytes.gradients + bytes.moments + bytes.buffers, &block, error))
        return false;
    Arenas arenas;
    arenas.weights = arena_alloc_subarena(&block, bytes.weights);
    arenas.gradients = arena_alloc_subarena(&block, bytes.gradients);
    arenas.moments = arena_alloc_subarena(&block, bytes.moments);
    arenas.buffers = arena_alloc_subarena(&block, bytes.buffers);

    *state = (TrainState){.world = world, .placement = place, .backend = backend};
    state_lay_out(pool, state, mode, &arenas);
    state->host_totals = POOL_NEW(pool, int64_t, state->totals.columns);
    state->local_slices = slices_list(pool, state, placement_holds);
    state->owned_slices = slices_list(pool, state, placement_owns);
    state->frozen_slices = slices_list(pool, state, placement_owns_frozen);
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++)
        if (state->gradients.shards[parameter.index].data)
            updates_add(pool, state, parameter);
    pool_defer(pool, weights_settle, state->store);
    return true;
}

TensorRegion slice_patch(const Slice *slice, uint64_t seed)
{
    return (TensorRegion){.values = slice->values,
                          .key = random_key(seed, slice->name),
                          .first_row = slice->first_row,
                          .first_column = slice->first_column};
}

void train_state_init_weights(TrainState *state, uint64_t seed)
{
    Pool pool = {0};
    for (Parameter parameter = {0}; parameter.index < state->placement->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(state->placement, parameter);
        SliceList slices = {0};
        placement_slices(&pool, state->placement, parameter, WEIGHTS_GROUP, state->master_weights[parameter.index],
                         &slices);
        for (int i = 0; i < slices.count; i++) {
            TensorRegion patch = slice_patch(&slices.items[i], random_key(seed, "initialise"));
            bool differs = spec->first_part_init_std > 0.0f &&
                           strcmp(strchr(slices.items[i].name, '/') + 1, spec->parts[0].name) == 0;
            kernel_init_normal(state->backend, &(InitNormalArgs){patch, spec->init_mean,
                                                                 differs ? spec->first_part_init_std : spec->init_std});
        }
    }
    pool_free(&pool);
    train_state_publish_weights(state);
}

bool train_state_load_pretrained(Pool *pool, Log *log, TrainState *state, const Model *part, ModelSource *source,
                                 Error *error)
{
    Placement place = *state->placement;
    place.model = part;
    SliceList slices = placement_weight_slices(pool, &place, state->master_weights);
    state->store->wait(state->store);
    if (!source_load(pool, log, state->world, part, source, state->backend, slices, error))
        return false;
    train_state_publish_weights(state);
    return true;
}

void train_state_publish_weights(TrainState *state)
{
    const Tensor *shards = state->store->weights.shards;
    for (int i = 0; shards != state->master_weights && i < state->placement->model->parameter_count; i++)
        if (shards[i].data)
            kernel_copy(state->backend, &(CopyArgs){.to = shards[i], .from = state->master_weights[i]});
    state->store->publish(state->store);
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
        kernel_fingerprint(state->backend, &(FingerprintArgs){sum, slice_patch(&slices.items[i], 0)});
}

uint64_t train_state_fingerprint(TrainState *state)
{
    train_state_add_fingerprint(state, state->owned_slices);
    return world_sum(state->world, (uint64_t)train_state_download_totals(state)[TOTAL_FINGERPRINT]);
}

NumberText fingerprint_text(uint64_t fingerprint)
{
    NumberText label;
    snprintf(label.text, sizeof label.text, "%016" PRIx64, fingerprint);
    return label;
}
