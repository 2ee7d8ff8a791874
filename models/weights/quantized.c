#include "models/weights/quantized.h"

#include "models/weights/holding.h"
#include "models/weights/panels.h"

static Holding holding_find(const Placement *place, const ModelSource *source, Parameter parameter)
{
    return holding_of(source->container, placement_spec(place, parameter), place->leaves);
}

Weights *weights_quantized(Pool *pool, const Placement *place, const ModelSource *source, Arena *arena)
{
    Tensor *tensors = POOL_NEW(pool, Tensor, place->model->parameter_count);
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        if (!placement_holds(place, parameter))
            continue;
        Tensor stored = holding_find(place, source, parameter).shape;
        bool stays = tensor_scale_groups(stored) > 0;
        tensors[parameter.index] =
            arena_tensor(arena, stays ? stored : placement_shape(place, parameter, place->numerics.weight));
    }
    return weights_fixed(pool, place, tensors);
}

bool quantized_load(const Placement *place, const ModelSource *source, Backend *backend, Weights *weights, Error *error)
{
    Pool pool = {0};
    SliceList widened = {0};
    int64_t bytes_read = 0;
    bool ok = true;
    for (Parameter parameter = {0}; ok && parameter.index < place->model->parameter_count; parameter.index++) {
        Tensor tensor = weights->shards[parameter.index];
        if (tensor.in_panels && tensor.rows) {
            Holding holding = holding_find(place, source, parameter);
            ok = holding_load(&holding, backend, tensor, &bytes_read, error);
        } else {
            parameter_slices(&pool, placement_spec(place, parameter), place->leaves, WEIGHTS_GROUP, tensor, 0,
                             &widened);
        }
    }
    ok = ok && source_read(source, backend, widened, error);
    pool_free(&pool);
    return ok;
}
