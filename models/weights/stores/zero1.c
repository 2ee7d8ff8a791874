/* ZeRO-1: weights stay resident, and a rank's shard is a view of them. After an update they are all-gathered in place,
 * unit by unit, which overlaps with the next forward pass. */
#include "models/weights/stores/training_stores.h"
#include "parallel/axes/data_parallel.h"

typedef struct {
    TrainableWeights interface;
    const Placement *placement;
    Backend *backend;
    Weights *original;     /* a twin has its frozen parameters from this */
    Tensor *unsharded;     /* [parameter] */
    DpHandle *all_gathers; /* [unit]: brings the parameters that this unit is the first to use */
} Zero1Store;

static bool is_borrowed(const Zero1Store *store, Parameter parameter)
{
    return store->original && placement_spec(store->placement, parameter)->frozen;
}

static Tensor zero1_acquire(Weights *weights, int unit, Parameter parameter)
{
    Zero1Store *store = (Zero1Store *)weights;
    if (is_borrowed(store, parameter))
        return zero1_acquire(store->original, unit, parameter);
    if (!placement_spec(store->placement, parameter)->in_base)
        dp_exchange_wait(&store->all_gathers[store->placement->first_use[parameter.index]]);
    return store->unsharded[parameter.index];
}

static void zero1_wait(TrainableWeights *weights)
{
    Zero1Store *store = (Zero1Store *)weights;
    for (int unit = 0; unit < store->placement->model->unit_count; unit++)
        dp_exchange_wait(&store->all_gathers[unit]);
}

static void zero1_publish(TrainableWeights *weights)
{
    Zero1Store *store = (Zero1Store *)weights;
    const Placement *placement = store->placement;
    for (int at = 0; at < placement->unit_count; at++) {
        int index = placement->units[at];
        const Unit *unit = &placement->model->units[index];
        DpExchange exchange = dp_exchange_begin(&placement->mesh, store->backend, CHANNEL_WEIGHTS);
        for (int i = 0; i < unit->parameter_count; i++) {
            Parameter parameter = unit->parameters[i];
            WeightKind kind = placement_weight_kind(placement, parameter);
            bool travels = !placement_spec(placement, parameter)->in_base && !is_borrowed(store, parameter);
            if (travels && placement->first_use[parameter.index] == index)
                axis_all_gather(exchange.of_kind[kind], placement->mesh.shards[kind], store->unsharded[parameter.index],
                                weights->weights.shards[parameter.index]);
        }
        store->all_gathers[index] = dp_exchange_start(exchange);
    }
}

static void parameter_allocate(Zero1Store *store, Parameter parameter, Arena *arena)
{
    const Placement *placement = store->placement;
    Tensor shape = training_store_shape(placement, parameter);
    Tensor *unsharded = &store->unsharded[parameter.index];
    Range shard = {0, shape.rows};
    if (placement_spec(placement, parameter)->in_base) {
        *unsharded = arena_alloc_tensor(arena, shape);
    } else {
        *unsharded = dp_alloc_unsharded(arena, placement_shard_axis(placement, parameter), shape);
        shard = placement_shard(placement, parameter);
    }
    store->interface.weights.shards[parameter.index] = tensor_slice_rows(*unsharded, shard);
    store->interface.first_rows[parameter.index] = shard.first;
}

static TrainableWeights *zero1_twin(TrainableWeights *weights, Pool *pool, Arena *arena);

static TrainableWeights *store_create(Pool *pool, const Placement *placement, Backend *backend, Weights *original,
                                      Arena *arena)
{
    int count = placement->model->parameter_count;
    Zero1Store *store = POOL_NEW(pool, Zero1Store, 1);
    *store = (Zero1Store){
        .interface = {.weights = {.acquire = zero1_acquire, .shards = POOL_NEW(pool, Tensor, count)},
                      .first_rows = POOL_NEW(pool, int64_t, count),
                      .wait = zero1_wait,
                      .publish = zero1_publish,
                      .twin = zero1_twin},
        .placement = placement,
        .backend = backend,
        .original = original,
        .unsharded = POOL_NEW(pool, Tensor, count),
        .all_gathers = POOL_NEW(pool, DpHandle, placement->model->unit_count),
    };
    for (Parameter parameter = {0}; parameter.index < count; parameter.index++)
        if (placement_holds(placement, parameter) && !is_borrowed(store, parameter))
            parameter_allocate(store, parameter, arena);
    return &store->interface;
}

static TrainableWeights *zero1_twin(TrainableWeights *weights, Pool *pool, Arena *arena)
{
    const Zero1Store *store = (Zero1Store *)weights;
    return store_create(pool, store->placement, store->backend, &weights->weights, arena);
}

TrainableWeights *zero1_store_create(Pool *pool, const Placement *placement, Backend *backend, Arena *arena)
{
    return store_create(pool, placement, backend, NULL, arena);
}
