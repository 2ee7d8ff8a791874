/* Runs every unit forward and backward on a backend that launches nothing, and reads the counters in between. */
#include "models/training/planner/unit_cost.h"

#include <string.h>

#include "data/batch_sampler.h"
#include "parallel/axes/tensor_parallel.h"

typedef struct UnitCostTrace {
    TraceShape shape;
    const UnitCost *units;
} UnitCostTrace;

/* Returns a number that orders the ranks by their work. Experts outweigh all else, and may be spread unevenly. */
static int64_t tp_rank_load(const Model *model, int ranks, int index)
{
    Leaves leaves = tp_leaves(model->leaves, ranks, index);
    int64_t experts = 0;
    for (int i = 0; i < model->parameter_count; i++)
        experts += parameter_local_experts(&model->parameters[i], leaves).count;
    return experts * MAX_LEAVES + leaves.owned.count;
}

static int busiest_tp_rank(const Model *model, int ranks)
{
    int busiest = 0;
    for (int index = 1; index < ranks; index++)
        if (tp_rank_load(model, ranks, index) > tp_rank_load(model, ranks, busiest))
            busiest = index;
    return busiest;
}

static PassCost counters_read_and_reset(Pass *pass)
{
    const Mesh *mesh = &pass->placement->mesh;
    PassCost cost = {.flops = pass->flops,
                     .kernels = pass->backend->traced,
                     .tensor = *mesh->tensor.traffic,
                     .context = *mesh->context.traffic};
    pass->flops = 0.0;
    pass->backend->traced = (TracedWork){0};
    *mesh->tensor.traffic = (Traffic){0};
    *mesh->context.traffic = (Traffic){0};
    return cost;
}

static UnitCost unit_trace(Pass *pass, int index, HiddenStates *hidden_states)
{
    const Unit *unit = &pass->placement->model->units[index];
    UnitCost cost = {0};
    *hidden_states = unit_forward(pass, index, *hidden_states);
    cost.forward = counters_read_and_reset(pass);
    if (index >= pass->placement->model->frozen_units)
        unit_backward(pass, index, hidden_states);
    cost.backward = counters_read_and_reset(pass);
    for (int i = 0; i < hidden_states->count; i++)
        cost.output_bytes += (double)tensor_bytes(hidden_states->tensors[i]);
    for (int i = 0; i < unit->parameter_count; i++) {
        double elements = (double)tensor_numel(placement_local_shape(pass->placement, unit->parameters[i], DTYPE_F32));
        cost.weight_count += elements;
        if (!placement_spec(pass->placement, unit->parameters[i])->frozen)
            cost.trainable_count += elements;
    }
    return cost;
}

static void units_trace(const PlannerInput *input, TraceShape shape, UnitCost *units)
{
    Pool pool = {0};
    const Model *model = input->model;
    Mesh mesh = mesh_create((MeshShape){.tensor = shape.tensor, .context = shape.context},
                            busiest_tp_rank(model, (int)shape.tensor), NULL);
    mesh.tensor.traffic = POOL_NEW(&pool, Traffic, 1);
    mesh.context.traffic = POOL_NEW(&pool, Traffic, 1);
    Placement placement = placement_create(&pool, model, input->numerics, mesh);
    Backend backend = backend_tracing(&input->resources->backend);
    Arena arena = arena_create_dry_run();
    InputUploader uploader = {
        .backend = &backend,
        .arena = &arena,
        .context = mesh.context,
        .activation_dtype = input->numerics.activation,
    };
    Batch batch = {.shape = stage_batch_shape(input->stage, &input->recipe->data)};
    Inputs inputs = inputs_upload(uploader, &batch, (Range){0, shape.sequences});
    Pass pass = {.inputs = &inputs,
                 .placement = &placement,
                 .backend = &backend,
                 .mode = PASS_TRAIN,
                 .max_chunk_logits = shape.chunk_logits,
                 .arena = &arena,
                 .tape = POOL_NEW(&pool, Tape, 1)};
    HiddenStates hidden_states = {0};
    for (int unit = 0; unit < model->unit_count; unit++)
        units[unit] = unit_trace(&pass, unit, &hidden_states);
    pool_free(&pool);
}

const UnitCost *unit_costs_get(UnitCostCache *cache, TraceShape shape)
{
    for (int i = 0; i < cache->count; i++)
        if (memcmp(&cache->traces[i].shape, &shape, sizeof shape) == 0)
            return cache->traces[i].units;
    UnitCost *units = POOL_NEW(cache->pool, UnitCost, cache->input->model->unit_count);
    units_trace(cache->input, shape, units);
    POOL_APPEND(cache->pool, cache->traces, cache->count, ((UnitCostTrace){shape, units}));
    return units;
}
