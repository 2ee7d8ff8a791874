#include "models/nn/placement.h"

#include "models/nn/weights.h"
#include "parallel/axes/data_parallel.h"
#include "parallel/axes/expert_parallel.h"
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
    return shape.context == 1 || model->encoder.mode != ENCODER_SPLICED ||
           FAIL_INPUT(error, "context %lld is not supported for a model that reads images; use context 1",
                      (long long)shape.context);
}

/* Returns the largest divisor of `number` that is at most `limit`. */
static int64_t divisor_at_most(int64_t number, int64_t limit)
{
    int64_t divisor = min_i64(number, limit);
    while (number % divisor)
        divisor--;
    return divisor;
}

bool placement_check_replicate(MeshShape shape, Error *error)
{
    return shape.data % shape.replicate == 0 ||
           FAIL_INPUT(error, "replicate %lld does not divide data %lld into equal groups; use replicate %lld",
                      (long long)shape.replicate, (long long)shape.data,
                      (long long)divisor_at_most(shape.data, shape.replicate));
}

bool placement_check_expert(const Model *model, MeshShape shape, Error *error)
{
    long long asked = shape.expert;
    long long experts = model_expert_count(model);
    long long ranks = mesh_shape_shard_ranks(shape);
    if (asked == 1)
        return true;
    if (!experts)
        return FAIL_INPUT(error, "expert %lld needs a mixture of experts, and this model is dense; use expert 1",
                          asked);
    long long nearest = divisor_at_most(ranks, min_i64(asked, experts));
    if (asked > experts)
        return FAIL_INPUT(error, "expert %lld needs at least %lld experts and this model has %lld; use expert %lld",
                          asked, asked, experts, nearest);
    if (ranks % asked)
        return FAIL_INPUT(error,
                          "expert %lld does not divide the %lld ranks of data x context / replicate; use expert %lld",
                          asked, ranks, nearest);
    return true;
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
    return divisor_at_most(ranks, model->leaves);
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

/* Each peer of an all-to-all costs NCCL's buffers. Beyond the KV heads it pays only for a few, and only in exact
 * numerics, where the other method must gather the queries too. */
static bool context_has_all_to_all(const Model *model, Numerics numerics, const Mesh *mesh)
{
    enum { MAX_RANKS_BEYOND_KV_HEADS = 8 };
    return (int64_t)mesh->tensor.size * mesh->context.size <= model->leaves ||
           (numerics.choice != NUMERICS_FAST && mesh->context.size <= MAX_RANKS_BEYOND_KV_HEADS);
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
    placement.mesh.context_has_all_to_all = context_has_all_to_all(model, numerics, &mesh);
    placement.mesh.has_tied_weights_with = tied_weight_peers_find(pool, &placement);
    return placement;
}

Leaves placement_leaves(const Placement *placement, Parameter parameter)
{
    int64_t experts = placement_spec(placement, parameter)->experts;
    if (!experts)
        return placement->leaves;
    Axis axis = placement->mesh.expert;
    Range of_tp_rank = leaves_range(placement->leaves, experts);
    Range own = ep_experts(axis, axis.index, of_tp_rank.count);
    return (Leaves){experts, {of_tp_rank.first + own.first, own.count}};
}

Tensor placement_local_shape(const Placement *placement, Parameter parameter, DType dtype)
{
    return parameter_local_shape(placement_spec(placement, parameter), placement_leaves(placement, parameter), dtype);
}

Range placement_shard(const Placement *placement, Parameter parameter)
{
    return dp_shard_rows(placement_shard_axis(placement, parameter),
                         placement_local_shape(placement, parameter, DTYPE_F32).rows);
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
    /* HSDP's groups take the units in turn, so that all of them help to write a checkpoint. */
    Axis replicate = placement->mesh.replicate;
    if (placement->first_use[parameter.index] % replicate.size != replicate.index)
        return false;
    Range earlier_units = {0, placement->first_use[parameter.index]};
    return spec->use_count == 1 || model_first_use(placement->model, earlier_units, parameter) < 0;
}

void placement_slices(Pool *pool, const Placement *placement, Parameter parameter, const char *group, Tensor shard,
                      SliceList *slices)
{
    parameter_slices(pool, placement_spec(placement, parameter), placement_leaves(placement, parameter), group, shard,
                     placement_shard(placement, parameter).first, slices);
}

SliceList placement_weight_slices(Pool *pool, const Placement *placement, const Tensor *shards)
{
    SliceList slices = {0};
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++)
        placement_slices(pool, placement, parameter, WEIGHTS_GROUP, shards[parameter.index], &slices);
    return slices;
}
