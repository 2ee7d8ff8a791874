/* FSDP (ZeRO-3): all-gathers each unit's weights into one of two buffers, just before the unit runs. */
#include "models/weights/stores/training_stores.h"
#include "parallel/axes/data_parallel.h"

enum { BUFFER_COUNT = 2, NO_UNIT = -1 };

/* A released buffer keeps its unit, which spares an all-gather when the backward pass starts on the unit that just
 * ran. */
typedef struct {
    Arena arena;
    int unit;
    bool in_use;
    ExchangeHandle all_gather;
    Tensor *unsharded; /* [parameter] */
} UnitBuffer;

typedef struct {
    TrainableWeights interface;
    const Placement *placement;
    Backend *backend;
    UnitBuffer buffers[BUFFER_COUNT];
} FsdpStore;

static UnitBuffer *buffer_of(FsdpStore *store, int unit)
{
    for (int i = 0; i < BUFFER_COUNT; i++)
        if (store->buffers[i].unit == unit)
            return &store->buffers[i];
    return NULL;
}

static void all_gather_start(FsdpStore *store, UnitBuffer *buffer, int index)
{
    const Placement *placement = store->placement;
    const Unit *unit = &placement->model->units[index];
    exchange_wait(&buffer->all_gather);
    buffer->unit = index;
    buffer->arena.used = 0;
    Exchange *exchange = exchange_begin(placement->mesh.transport, store->backend, CHANNEL_WEIGHTS);
    for (int i = 0; i < unit->parameter_count; i++) {
        Parameter parameter = unit->parameters[i];
        Tensor shard = store->interface.weights.shards[parameter.index];
        Tensor unsharded = dp_alloc_unsharded(&buffer->arena, &placement->mesh,
                                              placement_local_shape(placement, parameter, shard.dtype));
        buffer->unsharded[parameter.index] = unsharded;
        axis_all_gather(exchange, placement->mesh.replicas, unsharded, shard);
        /* Unlike NCCL's, the transport's all-gather leaves this rank's own shard to the caller. */
        if (!placement->mesh.replicas.communicator)
            kernel_copy(
                store->backend,
                &(CopyArgs){.to = tensor_slice_rows(unsharded, placement_shard(placement, parameter)), .from = shard});
    }
    buffer->all_gather = exchange_start(exchange);
}

static void fsdp_prefetch(Weights *weights, int unit)
{
    FsdpStore *store = (FsdpStore *)weights;
    UnitBuffer *buffer = buffer_of(store, unit);
    if (!buffer) {
        buffer = &store->buffers[store->buffers[0].in_use ? 1 : 0];
        ASSERT(!buffer->in_use);
        all_gather_start(store, buffer, unit);
    }
    buffer->in_use = true;
}

static Tensor fsdp_acquire(Weights *weights, int unit, Parameter parameter)
{
    UnitBuffer *buffer = buffer_of((FsdpStore *)weights, unit);
    ASSERT(buffer && buffer->in_use);
    exchange_wait(&buffer->all_gather);
    return buffer->unsharded[parameter.index];
}

static void fsdp_release(Weights *weights, int unit)
{
    UnitBuffer *buffer = buffer_of((FsdpStore *)weights, unit);
    ASSERT(buffer);
    buffer->in_use = false;
}

static void fsdp_wait(TrainableWeights *weights)
{
    for (int i = 0; i < BUFFER_COUNT; i++)
        exchange_wait(&((FsdpStore *)weights)->buffers[i].all_gather);
}

/* The buffers now hold stale weights, so every unit is all-gathered again. */
static void fsdp_publish(TrainableWeights *weights)
{
    for (int i = 0; i < BUFFER_COUNT; i++)
        ((FsdpStore *)weights)->buffers[i].unit = NO_UNIT;
}

TrainableWeights *fsdp_store_create(Pool *pool, const Placement *placement, Backend *backend, Arena *arena,
                                    Arena *buffer_arena)
{
    int count = placement->model->parameter_count;
    Tensor *shards = POOL_NEW(pool, Tensor, count);
    for (Parameter parameter = {0}; parameter.index < count; parameter.index++)
        if (placement_holds(placement, parameter))
            shards[parameter.index] = dp_alloc_shard(
                arena, &placement->mesh, placement_local_shape(placement, parameter, placement->numerics.weight));

    FsdpStore *store = POOL_NEW(pool, FsdpStore, 1);
    *store = (FsdpStore){
        .interface =
            {.weights = {.prefetch = fsdp_prefetch, .acquire = fsdp_acquire, .release = fsdp_release, .shards = shards},
             .wait = fsdp_wait,
             .publish = fsdp_publish},
        .placement = placement,
        .backend = backend,
    };
    int64_t bytes = placement_max_unit_bytes(placement, placement_padded_shape, placement->numerics.weight);
    for (int i = 0; i < BUFFER_COUNT; i++)
        store->buffers[i] = (UnitBuffer){.arena = arena_alloc_subarena(buffer_arena, bytes),
                                         .unit = NO_UNIT,
                                         .unsharded = POOL_NEW(pool, Tensor, count)};
    return &store->interface;
}
