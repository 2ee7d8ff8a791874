/* Keeps the reference in a twin of the policy's weight store. */
#include "models/training/step/reference_model.h"

int64_t reference_model_bytes(TrainableWeights *policy)
{
    Pool pool = {0};
    Arena arena = arena_create_dry_run();
    policy->twin(policy, &pool, &arena);
    pool_free(&pool);
    return arena.peak;
}

/* Appends the slices of the parameters that `includes` selects. A frozen one has no shard, and so gives none. */
static void slices_append(Pool *pool, const TrainState *state, bool (*includes)(const Placement *, Parameter),
                          SliceList *slices)
{
    const Placement *placement = state->placement;
    const Tensor *shards = state->reference.weights->shards;
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++)
        if (includes(placement, parameter))
            placement_slices(pool, placement, parameter, REFERENCE_GROUP, shards[parameter.index], slices);
}

bool reference_model_open(TrainState *state, Error *error)
{
    ReferenceModel *reference = &state->reference;
    ASSERT(!reference->store);
    Pool *pool = &reference->pool;
    Arena memory;
    bool reserved = backend_reserve(pool, state->backend, reference_model_bytes(state->store), &memory, error);
    if (!world_all_ok(state->world, reserved, error))
        return false;
    reference->store = state->store->twin(state->store, pool, &memory);
    reference->weights = &reference->store->weights;

    SliceList saved = {0};
    for (int i = 0; i < state->owned_slices.count; i++)
        POOL_APPEND(pool, saved.items, saved.count, state->owned_slices.items[i]);
    slices_append(pool, state, placement_owns, &saved);
    state->saved_slices = saved;
    return true;
}

void reference_model_snapshot(TrainState *state)
{
    TrainableWeights *store = state->reference.store;
    const Tensor *shards = store->weights.shards;
    for (int i = 0; i < state->placement->model->parameter_count; i++)
        if (shards[i].data)
            kernel_copy(state->backend, &(CopyArgs){.to = shards[i], .from = state->store->weights.shards[i]});
    store->publish(store);
}

bool reference_model_load(TrainState *state, const Checkpoint *checkpoint, Error *error)
{
    Pool pool = {0};
    SliceList slices = {0};
    slices_append(&pool, state, placement_holds, &slices);
    bool was_read = checkpoint_read(state->backend, checkpoint, slices, error);
    pool_free(&pool);
    if (!world_all_ok(state->world, was_read, error))
        return false;
    state->reference.store->publish(state->reference.store);
    return true;
}

void reference_model_close(TrainState *state)
{
    ReferenceModel *reference = &state->reference;
    if (reference->store)
        reference->store->wait(reference->store);
    pool_free(&reference->pool);
    *reference = (ReferenceModel){0};
    state->saved_slices = state->owned_slices;
}
