#include "models/training/state.h"

#include <string.h>

#include <inttypes.h>
#include <stdio.h>

#include "core/random.h"
#include "models/weights/stores.h"

const char *const moment_groups[2] = {"first_moment", "second_moment"};

typedef struct {
    Arena weights, gradients, moments, buffers;
} Arenas;

static void state_lay_out(Pool *pool, TrainState *state, ShardMode mode, Arenas *arenas)
{
    const Placement *place = state->place;
    int count = place->model->parameter_count;
    bool sharded = mode == SHARD_FULL && place->mesh.replicas.size > 1;
    state->weights = sharded ? weights_gathered(pool, place, state->backend, &arenas->weights, &arenas->buffers)
                             : weights_resident(pool, place, state->backend, &arenas->weights);
    state->totals = arena_tensor(&arenas->buffers, tensor_shape(DTYPE_I64, 1, TOTAL_FAULTS + count));
    state->pooled = arena_tensor(&arenas->buffers, tensor_shape(DTYPE_I64, 2, state->totals.columns - TOTAL_SQUARES));
    Tensor faults = tensor_columns(state->totals, (Range){TOTAL_FAULTS, count});
    state->gradients =
        gradients_create(pool, place, state->backend, sharded, faults, &arenas->gradients, &arenas->buffers);
    state->masters = place->numerics.weight == DTYPE_F32 ? state->weights->shards : POOL_NEW(pool, Tensor, count);
    for (Parameter parameter = {0}; parameter.index < count; parameter.index++)
        if (placement_holds(place, parameter) && !state->masters[parameter.index].data)
            state->masters[parameter.index] =
                arena_tensor(&arenas->moments, placement_shard_shape(place, parameter, DTYPE_F32));
    for (int moment = 0; moment < COUNT_OF(state->moments); moment++) {
        state->moments[moment] = POOL_NEW(pool, Tensor, count);
        for (Parameter parameter = {0}; parameter.index < count; parameter.index++)
            if (state->gradients.shards[parameter.index].data)
                state->moments[moment][parameter.index] =
                    arena_tensor(&arenas->moments, placement_shard_shape(place, parameter, DTYPE_F32));
    }
}

StateBytes state_measure(const Placement *place, const Backend *backend, ShardMode mode)
{
    Pool pool = {0};
    Backend tracing = backend_tracing(backend);
    Arenas arenas = {arena_measuring(), arena_measuring(), arena_measuring(), arena_measuring()};
    state_lay_out(&pool, &(TrainState){.place = place, .backend = &tracing}, mode, &arenas);
    pool_free(&pool);
    return (StateBytes){arenas.weights.peak, arenas.gradients.peak, arenas.moments.peak, arenas.buffers.peak};
}

static SliceList slices_list(Pool *pool, const TrainState *state, bool (*includes)(const Placement *, Parameter))
{
    SliceList slices = {0};
    for (Parameter parameter = {0}; parameter.index < state->place->model->parameter_count; parameter.index++) {
        if (!includes(state->place, parameter))
            continue;
        placement_slices(pool, state->place, parameter, WEIGHTS_GROUP, state->masters[parameter.index], &slices);
        for (int moment = 0; moment < COUNT_OF(state->moments); moment++)
            placement_slices(pool, state->place, parameter, moment_groups[moment],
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
    const Placement *place = state->place;
    int index = parameter.index;
    SliceList weights = {0}, first = {0}, second = {0}, gradient = {0}, narrowed = {0};
    placement_slices(pool, place, parameter, WEIGHTS_GROUP, state->masters[index], &weights);
    placement_slices(pool, place, parameter, moment_groups[0], state->moments[0][index], &first);
    placement_slices(pool, place, parameter, moment_groups[1], state->moments[1][index], &second);
    placement_slices(pool, place, parameter, "gradient", state->gradients.shards[index], &gradient);
    placement_slices(pool, place, parameter, WEIGHTS_GROUP, state->weights->shards[index], &narrowed);
    for (int part = 0; part < weights.count; part++) {
        Patch patch = slice_patch(&weights.items[part], 0);
        AdamwArgs args = {
            .weights = patch.values,
            .first_moment = first.items[part].values,
            .second_moment = second.items[part].values,
            .gradient = gradient.items[part].values,
            .narrowed = state->masters == state->weights->shards ? (Tensor){0} : narrowed.items[part].values,
            .fingerprint = {.keys = {patch.key, slice_patch(&first.items[part], 0).key,
                                     slice_patch(&second.items[part], 0).key},
                            .first_row = patch.first_row,
                            .first_column = patch.first_column},
        };
        if (placement_owns(place, parameter))
            args.fingerprint.sum = (uint64_t *)state_total(state, TOTAL_FINGERPRINT);
        POOL_APPEND(pool, state->shard_updates, state->shard_update_count,
                    ((Update){args, placement_spec(place, parameter)->columns > 0}));
    }
}

static void weights_settle(void *weights)
{
    ((Weights *)weights)->settle(weights);
}

bool state_open(Pool *pool, const World *world, const Placement *place, Backend *backend, ShardMode mode,
                TrainState *state, Error *error)
{
    StateBytes bytes = state_measure(place, backend, mode);
    Arena block;
    if (!backend_reserve(pool, backend, bytes.weights + bytes.gradients + bytes.moments + bytes.buffers, &block, error))
        return false;
    Arenas arenas;
    arenas.weights = arena_split(&block, bytes.weights);
    arenas.gradients = arena_split(&block, bytes.gradients);
    arenas.moments = arena_split(&block, bytes.moments);
    arenas.buffers = arena_split(&block, bytes.buffers);

    *state = (TrainState){.world = world, .place = place, .backend = backend};
    state_lay_out(pool, state, mode, &arenas);
    state->host_totals = POOL_NEW(pool, int64_t, state->totals.columns);
    state->held = slices_list(pool, state, placement_holds);
    state->owned = slices_list(pool, state, placement_owns);
    state->frozen = slices_list(pool, state, placement_owns_frozen);
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++)
        if (state->gradients.shards[parameter.index].data)
            updates_add(pool, state, parameter);
    pool_defer(pool, weights_settle, state->weights);
    return true;
}

Patch slice_patch(const Slice *slice, uint64_t seed)
{
    return (Patch){slice->values, random_key(seed, slice->name), slice->first_row, slice->first_column};
}

void state_initialise(TrainState *state, uint64_t seed)
{
    Pool pool = {0};
    for (Parameter parameter = {0}; parameter.index < state->place->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(state->place, parameter);
        SliceList slices = {0};
        placement_slices(&pool, state->place, parameter, WEIGHTS_GROUP, state->masters[parameter.index], &slices);
        for (int i = 0; i < slices.count; i++) {
            Patch patch = slice_patch(&slices.items[i], random_key(seed, "initialise"));
            bool differs =
                spec->first_deviation > 0.0f && strcmp(strchr(slices.items[i].name, '/') + 1, spec->parts[0].name) == 0;
            kernel_initialise(state->backend,
                              &(InitialiseArgs){patch, spec->mean, differs ? spec->first_deviation : spec->deviation});
        }
    }
    pool_free(&pool);
    state_publish(state);
}

bool state_adopt(Pool *pool, Log *log, TrainState *state, const Model *part, ModelSource *source, Error *error)
{
    Placement place = *state->place;
    place.model = part;
    SliceList slices = placement_weights(pool, &place, state->masters);
    state->weights->settle(state->weights);
    if (!source_load(pool, log, state->world, part, source, state->backend, slices, error))
        return false;
    state_publish(state);
    return true;
}

void state_publish(TrainState *state)
{
    const Tensor *shards = state->weights->shards;
    for (int i = 0; shards != state->masters && i < state->place->model->parameter_count; i++)
        if (shards[i].data)
            kernel_copy(state->backend, &(CopyArgs){.to = shards[i], .from = state->masters[i]});
    state->weights->publish(state->weights);
}

int64_t *state_total(const TrainState *state, int column)
{
    return tensor_columns(state->totals, (Range){column, 1}).data;
}

const int64_t *state_take_totals(TrainState *state)
{
    backend_download(state->backend, state->host_totals, state->totals);
    kernel_clear(state->backend, &(ClearArgs){state->totals});
    backend_finish(state->backend, STREAM_COMPUTE);
    return state->host_totals;
}

void state_add_fingerprint(TrainState *state, SliceList slices)
{
    uint64_t *sum = (uint64_t *)state_total(state, TOTAL_FINGERPRINT);
    for (int i = 0; i < slices.count; i++)
        kernel_fingerprint(state->backend, &(FingerprintArgs){sum, slice_patch(&slices.items[i], 0)});
}

uint64_t state_fingerprint(TrainState *state)
{
    state_add_fingerprint(state, state->owned);
    return world_sum(state->world, (uint64_t)state_take_totals(state)[TOTAL_FINGERPRINT]);
}

Label fingerprint_text(uint64_t fingerprint)
{
    Label label;
    snprintf(label.text, sizeof label.text, "%016" PRIx64, fingerprint);
    return label;
}
