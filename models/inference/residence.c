#include "models/inference/residence.h"

#include "models/inference/order.h"
#include "models/weights/panels.h"
#include "models/weights/stores.h"

Weights *residence_take_weights(Pool *pool, const Placement *place, Backend *backend, const ModelSource *source,
                                Arena *arena)
{
    return place->numerics.choice == NUMERICS_EXACT ? weights_in_panels(pool, place, source, arena)
                                                    : weights_resident(pool, place, backend, arena);
}

bool residence_load(Pool *pool, Log *log, const World *world, const Placement *place, Backend *backend,
                    ModelSource *source, Weights *weights, Error *error)
{
    if (place->numerics.choice == NUMERICS_EXACT)
        return (!source->checkpoint.manifest || checkpoint_verify(world, &source->checkpoint, error)) &&
               world_agree(world, panels_load(place, source, backend, weights, error), error);
    if (!source_load(pool, log, world, place->model, source, backend, placement_weights(pool, place, weights->shards),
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
