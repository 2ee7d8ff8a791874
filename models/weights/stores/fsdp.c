/* FSDP (ZeRO-3): all-gathers each unit's weights into one of two buffers, just before the unit runs. */
#include "models/weights/stores/training_stores.h"
#include "parallel/axes/data_parallel.h"

enum { BUFFER_COUNT = 2 };

typedef struct FsdpStore FsdpStore;

/* A released buffer keeps its unit, which spares an all-gather when the backward pass starts on the unit that just
 * ran. */
typedef struct {
    Arena arena;
    const FsdpStore *filled_by; /* NULL if it holds no valid weights */
    int unit;
    bool in_use;
    DpHandle all_gather;
    Tensor *unsharded; /* [parameter] */
} UnitBuffer;

struct FsdpStore {
    TrainableWeights interface;
    const Placement *placement;
    Backend *backend;
    const FsdpStore *original; /* a twin has its frozen parameters from this */
    UnitBuffer *buffers;       /* [BUFFER_COUNT]; twins share them */
};

/* A matrix in panels is sharded between panels. So to the collectives each panel, with its scales, is one row. */
static Tensor collective_view(Tensor tensor)
{
    if (!tensor.in_panels)
        return tensor;
    int64_t panel_words = panel_bytes(tensor) / dtype_size(DTYPE_I32);
    Tensor view = tensor_shape(DTYPE_I32, ceil_div(tensor.rows, PANEL_ROWS), panel_words);
    view.data = tensor.data;
    return view;
}

static UnitBuffer *buffer_of(const FsdpStore *store, int unit)
{
    for (int i = 0; i < BUFFER_COUNT; i++)
        if (store->buffers[i].filled_by == store && store->buffers[i].unit == unit)
            return &store->buffers[i];
    return NULL;
}

static bool is_borrowed(const FsdpStore *store, Parameter parameter)
{
    return store->original && placement_spec(store->placement, parameter)->frozen;
}

/* Returns where the whole partition will be. */
static Tensor all_gather_add(FsdpStore *store, Arena *arena, DpExchange exchange, Parameter parameter)
{
    const Placement *placement = store->placement;
    const FsdpStore *holder = is_borrowed(store, parameter) ? store->original : store;
    Tensor shard = holder->interface.weights.shards[parameter.index];
    Axis axis = placement_shard_axis(placement, parameter);
    if (axis.size == 1)
        return shard;
    Tensor whole = training_store_shape(placement, parameter);
    Tensor unsharded = dp_alloc_unsharded(arena, axis, collective_view(whole));
    shard = collective_view(shard);
    axis_all_gather(exchange.of_kind[placement_weight_kind(placement, parameter)], axis, unsharded, shard);
    /* Unlike NCCL's, the transport's all-gather leaves this rank's own shard to the caller. */
    if (!axis.communicator) {
        Tensor own = tensor_slice_rows(unsharded, dp_shard_rows(axis, unsharded.rows));
        kernel_copy(store->backend, &(CopyArgs){.to = own, .from = shard});
    }
    whole.data = unsharded.data;
    return whole;
}

static void all_gather_start(FsdpStore *store, UnitBuffer *buffer, int index)
{
    const Placement *placement = store->placement;
    const Unit *unit = &placement->model->units[index];
    dp_exchange_wait(&buffer->all_gather);
    buffer->filled_by = store;
    buffer->unit = index;
    buffer->arena.used = 0;
    DpExchange exchange = dp_exchange_begin(&placement->mesh, store->backend, CHANNEL_WEIGHTS);
    for (int i = 0; i < unit->parameter_count; i++) {
        Parameter parameter = unit->parameters[i];
        buffer->unsharded[parameter.index] = all_gather_add(store, &buffer->arena, exchange, parameter);
    }
    buffer->all_gather = dp_exchange_start(exchange);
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
    dp_exchange_wait(&buffer->all_gather);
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
        dp_exchange_wait(&((FsdpStore *)weights)->buffers[i].all_gather);
}

/* The buffers now hold stale weights, so every unit is all-gathered again. */
static void fsdp_publish(TrainableWeights *weights)
{
    for (int i = 0; i < BUFFER_COUNT; i++)
        ((FsdpStore *)weights)->buffers[i].filled_by = NULL;
}

static void shard_allocate(FsdpStore *store, Parameter parameter, Arena *arena)
{
    Axis axis = placement_shard_axis(store->placement, parameter);
    Tensor whole = training_store_shape(store->placement, parameter);
    Range own = dp_shard_rows(axis, collective_view(whole).rows);
    if (whole.in_panels)
        own = range_intersect((Range){own.first * PANEL_ROWS, own.count * PANEL_ROWS}, (Range){0, whole.rows});
    Tensor shard = tensor_slice_rows(whole, own);
    shard.data = dp_alloc_shard(arena, axis, collective_view(whole)).data;
    store->interface.weights.shards[parameter.index] = shard;
    store->interface.first_rows[parameter.index] = own.first;
}

static void shards_allocate(Pool *pool, FsdpStore *store, Arena *arena)
{
    int count = store->placement->model->parameter_count;
    store->interface.weights.shards = POOL_NEW(pool, Tensor, count);
    store->interface.first_rows = POOL_NEW(pool, int64_t, count);
    for (Parameter parameter = {0}; parameter.index < count; parameter.index++)
        if (placement_holds(store->placement, parameter) && !is_borrowed(store, parameter))
            shard_allocate(store, parameter, arena);
}

static TrainableWeights *fsdp_twin(TrainableWeights *weights, Pool *pool, Arena *arena)
{
    FsdpStore *twin = POOL_NEW(pool, FsdpStore, 1);
    *twin = *(FsdpStore *)weights;
    twin->original = (FsdpStore *)weights;
    shards_allocate(pool, twin, arena);
    return &twin->interface;
}

static Tensor buffer_shape(const Placement *placement, Parameter parameter, DType dtype)
{
    Tensor whole = collective_view(training_store_shape(placement, parameter));
    return dp_buffer_shape(placement_shard_axis(placement, parameter), whole);
}

TrainableWeights *fsdp_store_create(Pool *pool, const Placement *placement, Backend *backend, Arena *arena,
                                    Arena *buffer_arena)
{
    FsdpStore *store = POOL_NEW(pool, FsdpStore, 1);
    *store = (FsdpStore){
        .interface = {.weights = {.prefetch = fsdp_prefetch, .acquire = fsdp_acquire, .release = fsdp_release},
                      .wait = fsdp_wait,
                      .publish = fsdp_publish,
                      .twin = fsdp_twin},
        .placement = placement,
        .backend = backend,
        .buffers = POOL_NEW(pool, UnitBuffer, BUFFER_COUNT),
    };
    shards_allocate(pool, store, arena);
    int64_t bytes = placement_max_unit_bytes(placement, buffer_shape, placement->numerics.weight);
    for (int i = 0; i < BUFFER_COUNT; i++)
        store->buffers[i] = (UnitBuffer){.arena = arena_alloc_subarena(buffer_arena, bytes),
                                         .unsharded = POOL_NEW(pool, Tensor, placement->model->parameter_count)};
    return &store->interface;
}
