#include "models/inference/model_loader.h"

#include "models/inference/engine/scheduled_batch.h"
#include "models/weights/stores/panel_store.h"
#include "models/weights/stores/quantized_store.h"
#include "models/weights/stores/training_stores.h"

Weights *model_loader_alloc(Pool *pool, StreamingConfig streaming, const ModelSource *source, Arena *arena)
{
    if (streaming.plan)
        return streaming_store_create(pool, streaming, arena);
    if (streaming.placement->numerics.choice == NUMERICS_EXACT)
        return panel_store_create(pool, streaming.placement, source, arena);
    return source->container ? quantized_store_create(pool, streaming.placement, source, arena)
                             : &zero1_store_create(pool, streaming.placement, streaming.backend, arena)->weights;
}

bool model_loader_read(Pool *pool, const World *world, StreamingConfig streaming, const ModelSource *source,
                       Weights *weights, Error *error)
{
    const Placement *place = streaming.placement;
    if (streaming.plan)
        return world_all_ok(world, streaming_store_start(pool, weights, error), error);
    if (place->numerics.choice == NUMERICS_EXACT)
        return world_all_ok(world, panel_store_load(place, source, streaming.backend, weights, error), error);
    if (source->container)
        return world_all_ok(world, quantized_store_load(place, source, streaming.backend, weights, error), error);
    if (!world_all_ok(
            world, source_read(source, streaming.backend, placement_weight_slices(pool, place, weights->shards), error),
            error))
        return false;
    TrainableWeights *store = (TrainableWeights *)weights;
    store->publish(store);
    store->wait(store);
    return true;
}

const Tensor *kv_cache_alloc(Pool *pool, const Placement *place, int64_t pages, Arena *arena)
{
    Tensor *cache = POOL_NEW(pool, Tensor, place->model->unit_count);
    for (const int *unit = place->units; unit < place->units + place->unit_count; unit++) {
        int64_t width = leaves_range(place->leaves, place->model->units[*unit].kv_cache_width).count;
        cache[*unit] =
            arena_alloc_tensor(arena, tensor_shape(place->numerics.activation, pages * KV_BLOCK_SIZE, width));
    }
    return cache;
}
