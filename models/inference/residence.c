#include "models/inference/residence.h"

#include "models/inference/order.h"
#include "models/weights/panels.h"
#include "models/weights/quantized.h"
#include "models/weights/stores.h"

Weights *residence_take_weights(Pool *pool, Streaming streaming, const ModelSource *source, Arena *arena)
{
    if (streaming.division)
        return streaming_take(pool, streaming, arena);
    if (streaming.place->numerics.choice == NUMERICS_EXACT)
        return weights_in_panels(pool, streaming.place, source, arena);
    return source->container ? weights_quantized(pool, streaming.place, source, arena)
                             : weights_resident(pool, streaming.place, streaming.backend, arena);
}

bool residence_load(Pool *pool, const World *world, Streaming streaming, const ModelSource *source, Weights *weights,
                    Error *error)
{
    const Placement *place = streaming.place;
    if (streaming.division)
        return world_agree(world, streaming_start(pool, weights, error), error);
    if (place->numerics.choice == NUMERICS_EXACT)
        return world_agree(world, panels_load(place, source, streaming.backend, weights, error), error);
    if (source->container)
        return world_agree(world, quantized_load(place, source, streaming.backend, weights, error), error);
    if (!world_agree(world,
                     source_read(source, streaming.backend, placement_weights(pool, place, weights->shards), error),
                     error))
        return false;
    weights->publish(weights);
    weights->settle(weights);
    return true;
}

const Tensor *residence_take_cache(Pool *pool, const Placement *place, int64_t pages, Arena *arena)
{
    Tensor *cache = POOL_NEW(pool, Tensor, place->model->unit_count);
    for (const int *unit = place->units; unit < place->units + place->unit_count; unit++) {
        int64_t width = leaves_span(place->leaves, place->model->units[*unit].cache_width).count;
        cache[*unit] = arena_tensor(arena, tensor_shape(place->numerics.activation, pages * PAGE_ROWS, width));
    }
    return cache;
}
