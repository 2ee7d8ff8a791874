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
    long long layers = model->layer_count;
    return ranks <= layers ||
           FAIL_INPUT(error, "pipeline %lld needs at least %lld layers and this model has %lld; use pipeline %lld%s",
                      (long long)ranks, (long long)ranks, layers, layers, layers > 1 ? " or less" : "");
}

bool placement_check_context(const Model *model, MeshShape shape, Error *error)
{
    if (shape.context > 1 && model->encoder.mode == ENCODER_SPLICED)
        return FAIL_INPUT(error, "context %lld is not supported for a model that reads images; use context 1",
                          (long long)shape.context);
    long long max = model->leaves / shape.tensor;
    return shape.context <= max ||
           FAIL_INPUT(
               error,
               "tensor %lld x context %lld needs at least %lld KV heads and this model has %lld; use context %lld%s",
               (long long)shape.tensor, (long long)shape.context, (long long)(shape.tensor * shape.context),
               (long long)model->leaves, max, max > 1 ? " or less" : "");
}

bool placement_check_virtual_stages(const Model *model, MeshShape shape, Error *error)
{
    long long layers = model->layer_count;
    long long max = layers / shape.pipeline;
    return shape.virtual_stages <= max ||
           FAIL_INPUT(error,
                      "pipeline %lld x interleave %lld needs at least %lld layers and this model has %lld; use "
                      "interleave %lld%s",
                      (long long)shape.pipeline, (long long)shape.virtual_stages,
                      (long long)(shape.pipeline * shape.virtual_stages), layers, max, max > 1 ? " or less" : "");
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

/* A balanced split counts the head as so many layers, by its weights against the last layer's. */
static PipelineModel pipeline_model_of(const Model *model, LayerSplit split)
{
    PipelineModel divided = {model->unit_count, model->layers, model->layer_count};
    if (split == LAYER_SPLIT_BALANCED) {
        const Unit *last = &model->units[model->layers[model->layer_count - 1]];
        for (const Unit *unit = last + 1; unit < model->units + model->unit_count; unit++)
            divided.head_cost += unit_size(model, unit) / unit_size(model, last);
    }
    return divided;
}

bool placement_can_balance(const Model *model, MeshShape shape)
{
    int stages = (int)(shape.pipeline * shape.virtual_stages);
    return pp_stage_units(pipeline_model_of(model, LAYER_SPLIT_BALANCED), stages, stages - 1).first !=
           pp_stage_units(pipeline_model_of(model, LAYER_SPLIT_EVEN), stages, stages - 1).first;
}

Range placement_stage_units(const Model *model, const Mesh *mesh, int rank, int virtual_stage)
{
    int ranks = mesh->pipeline.size;
    return pp_stage_units(pipeline_model_of(model, mesh->split), ranks * mesh->virtual_stages,
                          virtual_stage * ranks + rank);
}

/* The first pipeline rank that holds a tied weight exchanges its gradient with all the others, and they with it alone.
 */
static const bool *tied_weight_peers_find(Pool *pool, const Placement *placement)
{
    Axis pipeline = placement->mesh.pipeline;
    bool *is_peer = POOL_NEW(pool, bool, pipeline.size);
    int *holders = POOL_NEW(pool, int, pipeline.size);
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(placement, parameter);
        if (spec->use_count == 1 || spec->frozen || !placement_holds(placement, parameter))
            continue;
        int holder_count = placement_pp_ranks(placement, parameter, holders);
        int peer_count = holders[0] == pipeline.index ? holder_count : 1;
        for (int i = 0; i < peer_count; i++)
            is_peer[holders[i]] = true;
    }
    return is_peer;
}

Placement placement_create(Pool *pool, const Model *model, Numerics numerics, Mesh mesh)
{
    Placement placement = {
        .model = model,
        .numerics = numerics,
        .mesh = mesh,
        .leaves = tp_leaves(model->leaves, mesh.tensor.size, mesh.tensor.index),
        .virtual_stages = POOL_NEW(pool, Range, mesh.virtual_stages),
        .units = POOL_NEW(pool, int, model->unit_count),
        .first_use = POOL_NEW(pool, int, model->parameter_count),
    };
    for (int virtual_stage = 0; virtual_stage < mesh.virtual_stages; virtual_stage++) {
        placement.virtual_stages[virtual_stage] =
            placement_stage_units(model, &mesh, mesh.pipeline.index, virtual_stage);
        for (int64_t unit = placement.virtual_stages[virtual_stage].first;
             unit < range_end(placement.virtual_stages[virtual_stage]); unit++)
            placement.units[placement.unit_count++] = (int)unit;
    }
    for (int i = 0; i < model->parameter_count; i++)
        placement.first_use[i] = -1;
    for (int at = placement.unit_count - 1; at >= 0; at--) {
        const Unit *unit = &model->units[placement.units[at]];
        for (int i = 0; i < unit->parameter_count; i++)
            placement.first_use[unit->parameters[i].index] = placement.units[at];
    }
    placement.mesh.sums_in_any_order = numerics.choice == NUMERICS_FAST;
    placement.mesh.has_tied_weights_with = tied_weight_peers_find(pool, &placement);
    return placement;
}

Tensor placement_local_shape(const Placement *placement, Parameter parameter, DType dtype)
{
    return parameter_local_shape(placement_spec(placement, parameter), placement->leaves, dtype);
}

Tensor placement_padded_shape(const Placement *placement, Parameter parameter, DType dtype)
{
    return dp_padded_shape(&placement->mesh, placement_local_shape(placement, parameter, dtype));
}

Range placement_shard(const Placement *placement, Parameter parameter)
{
    return dp_shard_rows(&placement->mesh, placement_local_shape(placement, parameter, DTYPE_F32).rows);
}

Tensor placement_shard_shape(const Placement *placement, Parameter parameter, DType dtype)
{
    return tensor_slice_rows(placement_local_shape(placement, parameter, dtype), placement_shard(placement, parameter));
}

int64_t placement_max_unit_bytes(const Placement *placement, Tensor (*shape_of)(const Placement *, Parameter, DType),
                                 DType dtype)
{
    Arena arena = arena_create_dry_run();
    for (int at = 0; at < placement->unit_count; at++) {
        const Unit *unit = &placement->model->units[placement->units[at]];
        arena.used = 0;
        for (int i = 0; i < unit->parameter_count; i++)
            arena_alloc_tensor(&arena, shape_of(placement, unit->parameters[i], dtype));
    }
    return arena.peak;
}

static bool pp_rank_holds(const Placement *placement, int rank, Parameter parameter)
{
    for (int virtual_stage = 0; virtual_stage < placement->mesh.virtual_stages; virtual_stage++) {
        Range units = placement_stage_units(placement->model, &placement->mesh, rank, virtual_stage);
        if (model_first_use(placement->model, units, parameter) >= 0)
            return true;
    }
    return false;
}

int placement_pp_ranks(const Placement *placement, Parameter parameter, int *ranks)
{
    int count = 0;
    for (int rank = 0; rank < placement->mesh.pipeline.size; rank++)
        if (pp_rank_holds(placement, rank, parameter))
            ranks[count++] = rank;
    return count;
}

bool placement_owns(const Placement *placement, Parameter parameter)
{
    const ParameterSpec *spec = placement_spec(placement, parameter);
    if (!placement_holds(placement, parameter))
        return false;
    if (spec->parallel_style == REPLICATED && placement->mesh.tensor.index != 0)
        return false;
    Range earlier_units = {0, placement->first_use[parameter.index]};
    return spec->use_count == 1 || model_first_use(placement->model, earlier_units, parameter) < 0;
}

void placement_slices(Pool *pool, const Placement *placement, Parameter parameter, const char *group, Tensor shard,
                      SliceList *slices)
{
    parameter_slices(pool, placement_spec(placement, parameter), placement->leaves, group, shard,
                     placement_shard(placement, parameter).first, slices);
}

SliceList placement_weight_slices(Pool *pool, const Placement *placement, const Tensor *shards)
{
    SliceList slices = {0};
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++)
        placement_slices(pool, placement, parameter, WEIGHTS_GROUP, shards[parameter.index], &slices);
    return slices;
}
