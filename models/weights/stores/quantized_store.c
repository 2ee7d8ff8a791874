#include "models/weights/stores/quantized_store.h"

#include "models/weights/container/shard_map.h"
#include "models/weights/stores/panel_store.h"

static ShardMap holding_find(const Placement *place, const ModelSource *source, Parameter parameter)
{
    return shard_map_create(source->container, placement_spec(place, parameter), place->leaves);
}

Weights *quantized_store_create(Pool *pool, const Placement *place, const ModelSource *source, Arena *arena)
{
    Tensor *tensors = POOL_NEW(pool, Tensor, place->model->parameter_count);
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        if (!placement_holds(place, parameter))
            continue;
        Tensor stored = holding_find(place, source, parameter).shape;
        bool stays = tensor_scale_groups(stored) > 0;
        tensors[parameter.index] =
            arena_alloc_tensor(arena, stays ? stored : placement_local_shape(place, parameter, place->numerics.weight));
    }
    return fixed_store_create(pool, tensors);
}

bool quantized_store_load(const Placement *place, const ModelSource *source, Backend *backend, Weights *weights,
                          Error *error)
{
    Pool pool = {0};
    SliceList widened = {0};
    int64_t bytes_read = 0;
    bool ok = true;
    for (Parameter parameter = {0}; ok && parameter.index < place->model->parameter_count; parameter.index++) {
        Tensor tensor = weights->shards[parameter.index];
        if (tensor.in_panels && tensor.rows) {
            ShardMap holding = holding_find(place, source, parameter);
            ok = shard_map_load(&holding, backend, tensor, &bytes_read, error);
        } else {
            parameter_slices(&pool, placement_spec(place, parameter), place->leaves, WEIGHTS_GROUP, tensor, 0,
                             &widened);
        }
    }
    ok = ok && source_read(source, backend, widened, error);
    pool_free(&pool);
    return ok;
}
