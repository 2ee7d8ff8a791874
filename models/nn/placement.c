#include "models/nn/placement.h"

#include "models/nn/weights.h"
#include "parallel/axes/data_parallel.h"
#include "parallel/axes/tensor_parallel.h"

bool placement_check_tensor(const Model *model, int64_t ranks, Error *error)
{
    return ranks <= model->leaves ||
           FAIL_INPUT(error, "tensor %lld needs at least %lld KV heads and this model has %lld; use tensor %lld%s",
                      (long long)ranks, (long long)ranks, (long long)model->leaves, (long long)model->leaves,
                      model->leaves > 1 ? " or less" : "");
}

bool placement_check_pipeline(const Model *model, int64_t ranks, Error *error)
{
    long long blocks = model->layer_count;
    return ranks <= blocks ||
           FAIL_INPUT(error, "pipeline %lld needs at least %lld layers and this model has %lld; use pipeline %lld%s",
                      (long long)ranks, (long long)ranks, blocks, blocks, blocks > 1 ? " or less" : "");
}

bool placement_check_context(const Model *model, MeshShape shape, Error *error)
{
    if (shape.context > 1 && model->encoder.mode == ENCODER_SPLICED)
        return FAIL_INPUT(error, "context %lld is not supported for a model that reads images; use context 1",
                          (long long)shape.context);
    long long most = model->leaves / shape.tensor;
    return shape.context <= most ||
           FAIL_INPUT(
               error,
               "tensor %lld x context %lld needs at least %lld KV heads and this model has %lld; use context %lld%s",
               (long long)shape.tensor, (long long)shape.context, (long long)(shape.tensor * shape.context),
               (long long)model->leaves, most, most > 1 ? " or less" : "");
}

bool placement_check_virtual_stages(const Model *model, MeshShape shape, Error *error)
{
    long long blocks = model->layer_count;
    long long most = blocks / shape.pipeline;
    return shape.virtual_stages <= most ||
           FAIL_INPUT(error,
                      "pipeline %lld x interleave %lld needs at least %lld layers and this model has %lld; use "
                      "interleave %lld%s",
                      (long long)shape.pipeline, (long long)shape.virtual_stages,
                      (long long)(shape.pipeline * shape.virtual_stages), blocks, most, most > 1 ? " or less" : "");
}

int64_t placement_max_tp_size(const Model *model, int64_t ranks)
{
    int64_t tensor = min_i64(ranks, model->leaves);
    while (ranks % tensor)
        tensor--;
    return tensor;
}

static double unit_size(const Model *model, const Unit *unit)
{
    int64_t size = 0;
    for (int i = 0; i < unit->parameter_count; i++)
        size += parameter_element_count(&model->parameters[unit->parameters[i].index]);
    return (double)size;
}

/* A unit's work is taken to go with its weights. */
static PipelineModel chain_of(const Model *model, LayerSplit split)
{
    PipelineModel chain = {model->unit_count, model->layers, model->layer_count};
    if (split == LAYER_SPLIT_BALANCED) {
        const Unit *last = &model->units[model->layers[model->layer_count - 1]];
        for (const Unit *unit = last + 1; unit < model->units + model->unit_count; unit++)
            chain.head_cost += unit_size(model, unit) / unit_size(model, last);
    }
    return chain;
}

bool placement_can_balance(const Model *model, MeshShape shape)
{
    int stages = (int)(shape.pipeline * shape.virtual_stages);
    return pp_stage_units(chain_of(model, LAYER_SPLIT_BALANCED), stages, stages - 1).first !=
           pp_stage_units(chain_of(model, LAYER_SPLIT_EVEN), stages, stages - 1).first;
}

Range placement_stage_units(const Model *model, const Mesh *mesh, int rank, int lap)
{
    int ranks = mesh->pipeline.size;
    return pp_stage_units(chain_of(model, mesh->split), ranks * mesh->virtual_stages, lap * ranks + rank);
}

/* The first pipeline rank that holds a shared weight collects its gradient from the others. */
static const bool *weight_sharers_find(Pool *pool, const Placement *place)
{
    Axis pipeline = place->mesh.pipeline;
    bool *sharers = POOL_NEW(pool, bool, pipeline.size);
    int *stages = POOL_NEW(pool, int, pipeline.size);
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(place, parameter);
        if (spec->use_count == 1 || spec->frozen || !placement_holds(place, parameter))
            continue;
        int count = placement_pp_ranks(place, parameter, stages);
        for (int i = 0; i < (stages[0] == pipeline.index ? count : 1); i++)
            sharers[stages[i]] = true;
    }
    return sharers;
}

Placement placement_create(Pool *pool, const Model *model, Numerics numerics, Mesh mesh)
{
    Placement place = {
        .model = model,
        .numerics = numerics,
        .mesh = mesh,
        .leaves = tp_leaves(model->leaves, mesh.tensor.size, mesh.tensor.index),
        .virtual_stages = POOL_NEW(pool, Range, mesh.virtual_stages),
        .units = POOL_NEW(pool, int, model->unit_count),
        .first_use = POOL_NEW(pool, int, model->parameter_count),
    };
    for (int lap = 0; lap < mesh.virtual_stages; lap++) {
        place.virtual_stages[lap] = placement_stage_units(model, &mesh, mesh.pipeline.index, lap);
        for (int64_t unit = place.virtual_stages[lap].first; unit < range_end(place.virtual_stages[lap]); unit++)
            place.units[place.unit_count++] = (int)unit;
    }
    for (int i = 0; i < model->parameter_count; i++)
        place.first_use[i] = -1;
    for (int at = place.unit_count - 1; at >= 0; at--) {
        const Unit *unit = &model->units[place.units[at]];
        for (int i = 0; i < unit->parameter_count; i++)
            place.first_use[unit->parameters[i].index] = place.units[at];
    }
    place.mesh.sums_in_any_order = numerics.choice == NUMERICS_FAST;
    place.mesh.has_tied_weights_with = weight_sharers_find(pool, &place);
    return place;
}

Tensor placement_local_shape(const Placement *place, Parameter parameter, DType dtype)
{
    return parameter_local_shape(placement_spec(place, parameter), place->leaves, dtype);
}

Tensor placement_padded_shape(const Placement *place, Parameter parameter, DType dtype)
{
    return dp_padded_shape(&place->mesh, placement_local_shape(place, parameter, dtype));
}

Range placement_shard(const Placement *place, Parameter parameter)
{
    return dp_shard_rows(&place->mesh, placement_local_shape(place, parameter, DTYPE_F32).rows);
}

Tensor placement_shard_shape(const Placement *place, Parameter parameter, DType dtype)
{
    return tensor_slice_rows(placement_local_shape(place, parameter, dtype), placement_shard(place, parameter));
}

int64_t placement_max_unit_bytes(const Placement *place, Tensor (*shape_of)(const Placement *, Parameter, DType),
                                 DType dtype)
{
    Arena arena = arena_create_dry_run();
    for (const int *unit = place->units; unit < place->units + place->unit_count; unit++, arena.used = 0)
        for (int i = 0; i < place->model->units[*unit].parameter_count; i++)
            arena_alloc_tensor(&arena, shape_of(place, place->model->units[*unit].parameters[i], dtype));
    return arena.peak;
}

int placement_pp_ranks(const Placement *place, Parameter parameter, int *stages)
{
    int count = 0;
    for (int rank = 0; rank < place->mesh.pipeline.size; rank++) {
        bool holds = false;
        for (int lap = 0; !holds && lap < place->mesh.virtual_stages; lap++)
            holds = model_first_use(place->model, placement_stage_units(place->model, &place->mesh, rank, lap),
                                    parameter) >= 0;
        if (holds)
            stages[count++] = rank;
    }
    return count;
}

bool placement_owns(const Placement *place, Parameter parameter)
{
    const ParameterSpec *spec = placement_spec(place, parameter);
    return placement_holds(place, parameter) && (spec->parallel_style != REPLICATED || place->mesh.tensor.index == 0) &&
           (spec->use_count == 1 ||
            model_first_use(place->model, (Range){0, place->first_use[parameter.index]}, parameter) < 0);
}

void placement_slices(Pool *pool, const Placement *place, Parameter parameter, const char *group, Tensor shard,
                      SliceList *slices)
{
    parameter_slices(pool, placement_spec(place, parameter), place->leaves, group, shard,
                     placement_shard(place, parameter).first, slices);
}

SliceList placement_weight_slices(Pool *pool, const Placement *place, const Tensor *shards)
{
    SliceList slices = {0};
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++)
        placement_slices(pool, place, parameter, WEIGHTS_GROUP, shards[parameter.index], &slices);
    return slices;
}
