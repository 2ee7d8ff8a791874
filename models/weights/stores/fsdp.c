#include "models/weights/stores/training_stores.h"
#include "parallel/axes/data_parallel.h"

enum { SLOTS = 2, EMPTY = -1 };

/* A released slot keeps its unit, which spares a gather where the backward pass starts on the unit that just ran. */
typedef struct {
    Arena arena;
    int unit;
    bool in_use;
    ExchangeHandle arrival;
    Tensor *wholes; /* for each parameter */
} Slot;

typedef struct {
    TrainableWeights interface;
    const Placement *place;
    Backend *backend;
    Slot slots[SLOTS];
} Gathered;

static Slot *slot_of(Gathered *store, int unit)
{
    return store->slots[0].unit == unit ? &store->slots[0] : store->slots[1].unit == unit ? &store->slots[1] : NULL;
}

static void slot_fill(Gathered *store, Slot *slot, int index)
{
    const Placement *place = store->place;
    const Unit *unit = &place->model->units[index];
    exchange_wait(&slot->arrival);
    slot->unit = index;
    slot->arena.used = 0;
    Exchange *exchange = exchange_begin(place->mesh.transport, store->backend, CHANNEL_WEIGHTS);
    for (const Parameter *parameter = unit->parameters; parameter < unit->parameters + unit->parameter_count;
         parameter++) {
        Tensor shard = store->interface.weights.shards[parameter->index];
        Tensor whole =
            dp_alloc_unsharded(&slot->arena, &place->mesh, placement_local_shape(place, *parameter, shard.dtype));
        slot->wholes[parameter->index] = whole;
        axis_all_gather(exchange, place->mesh.replicas, whole, shard);
        if (!place->mesh.replicas.communicator)
            kernel_copy(store->backend,
                        &(CopyArgs){.to = tensor_slice_rows(whole, placement_shard(place, *parameter)), .from = shard});
    }
    slot->arrival = exchange_start(exchange);
}

static void gathered_prefetch(Weights *weights, int unit)
{
    Gathered *store = (Gathered *)weights;
    Slot *slot = slot_of(store, unit);
    if (!slot) {
        slot = &store->slots[store->slots[0].in_use];
        ASSERT(!slot->in_use);
        slot_fill(store, slot, unit);
    }
    slot->in_use = true;
}

static Tensor gathered_acquire(Weights *weights, int unit, Parameter parameter)
{
    Slot *slot = slot_of((Gathered *)weights, unit);
    ASSERT(slot && slot->in_use);
    exchange_wait(&slot->arrival);
    return slot->wholes[parameter.index];
}

static void gathered_release(Weights *weights, int unit)
{
    Slot *slot = slot_of((Gathered *)weights, unit);
    ASSERT(slot);
    slot->in_use = false;
}

static void gathered_settle(TrainableWeights *weights)
{
    for (int i = 0; i < SLOTS; i++)
        exchange_wait(&((Gathered *)weights)->slots[i].arrival);
}

static void gathered_publish(TrainableWeights *weights)
{
    for (int i = 0; i < SLOTS; i++)
        ((Gathered *)weights)->slots[i].unit = EMPTY;
}

TrainableWeights *fsdp_store_create(Pool *pool, const Placement *place, Backend *backend, Arena *arena, Arena *buffers)
{
    int count = place->model->parameter_count;
    Tensor *shards = POOL_NEW(pool, Tensor, count);
    for (Parameter parameter = {0}; parameter.index < count; parameter.index++)
        if (placement_holds(place, parameter))
            shards[parameter.index] =
                dp_alloc_shard(arena, &place->mesh, placement_local_shape(place, parameter, place->numerics.weight));

    Gathered *store = POOL_NEW(pool, Gathered, 1);
    *store = (Gathered){
        .interface = {.weights = {.prefetch = gathered_prefetch,
                                  .acquire = gathered_acquire,
                                  .release = gathered_release,
                                  .shards = shards},
                      .wait = gathered_settle,
                      .publish = gathered_publish},
        .place = place,
        .backend = backend,
    };
    int64_t bytes = placement_max_unit_bytes(place, placement_padded_shape, place->numerics.weight);
    for (int i = 0; i < SLOTS; i++)
        store->slots[i] = (Slot){
            .arena = arena_alloc_subarena(buffers, bytes), .unit = EMPTY, .wholes = POOL_NEW(pool, Tensor, count)};
    return &store->interface;
}
