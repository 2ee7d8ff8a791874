#include "models/weights/stores/training_stores.h"
#include "parallel/axes/data_parallel.h"

typedef struct {
    TrainableWeights interface;
    const Placement *place;
    Backend *backend;
    Tensor *wholes;           /* for each parameter */
    ExchangeHandle *arrivals; /* for each unit: the parameters that it is the first to use */
} Resident;

static Tensor resident_acquire(Weights *weights, int unit, Parameter parameter)
{
    Resident *store = (Resident *)weights;
    exchange_wait(&store->arrivals[store->place->first_use[parameter.index]]);
    return store->wholes[parameter.index];
}

static void resident_settle(TrainableWeights *weights)
{
    Resident *store = (Resident *)weights;
    for (int unit = 0; unit < store->place->model->unit_count; unit++)
        exchange_wait(&store->arrivals[unit]);
}

static void resident_publish(TrainableWeights *weights)
{
    Resident *store = (Resident *)weights;
    const Placement *place = store->place;
    for (int at = 0; at < place->unit_count; at++) {
        int index = place->units[at];
        const Unit *unit = &place->model->units[index];
        Exchange *exchange = exchange_begin(place->mesh.transport, store->backend, CHANNEL_WEIGHTS);
        for (const Parameter *parameter = unit->parameters; parameter < unit->parameters + unit->parameter_count;
             parameter++)
            if (place->first_use[parameter->index] == index)
                axis_all_gather(exchange, place->mesh.replicas, store->wholes[parameter->index],
                                weights->weights.shards[parameter->index]);
        store->arrivals[index] = exchange_start(exchange);
    }
}

TrainableWeights *zero1_store_create(Pool *pool, const Placement *place, Backend *backend, Arena *arena)
{
    int count = place->model->parameter_count;
    Resident *store = POOL_NEW(pool, Resident, 1);
    *store = (Resident){
        .interface = {.weights = {.acquire = resident_acquire, .shards = POOL_NEW(pool, Tensor, count)},
                      .wait = resident_settle,
                      .publish = resident_publish},
        .place = place,
        .backend = backend,
        .wholes = POOL_NEW(pool, Tensor, count),
        .arrivals = POOL_NEW(pool, ExchangeHandle, place->model->unit_count),
    };
    for (Parameter parameter = {0}; parameter.index < count; parameter.index++) {
        if (!placement_holds(place, parameter))
            continue;
        Tensor whole =
            dp_alloc_unsharded(arena, &place->mesh, placement_local_shape(place, parameter, place->numerics.weight));
        store->wholes[parameter.index] = whole;
        store->interface.weights.shards[parameter.index] = tensor_slice_rows(whole, placement_shard(place, parameter));
    }
    return &store->interface;
}
