#include "models/training/planner/unit_cost.h"

#include <string.h>

#include "data/batch_sampler.h"
#include "parallel/axes/tensor_parallel.h"

typedef struct UnitCostTrace {
    TraceShape slicing;
    const UnitCost *units;
} UnitCostTrace;

/* Experts outweigh the rest, and need not fall evenly on the leaves. */
static int64_t tensor_rank_burden(const Model *model, int ranks, int index)
{
    Leaves leaves = tp_leaves(model->leaves, ranks, index);
    int64_t experts = 0;
    for (int i = 0; i < model->parameter_count; i++)
        experts += parameter_local_experts(&model->parameters[i], leaves).count;
    return experts * MAX_LEAVES + leaves.owned.count;
}

static int busiest_tensor_rank(const Model *model, int ranks)
{
    int busiest = 0;
    for (int index = 1; index < ranks; index++)
        if (tensor_rank_burden(model, ranks, index) > tensor_rank_burden(model, ranks, busiest))
            busiest = index;
    return busiest;
}

/* What has been counted since the last call. */
static PassCost effort_take(Pass *pass)
{
    const Mesh *mesh = &pass->placement->mesh;
    PassCost effort = {.flops = pass->flops,
                       .kernels = pass->backend->traced,
                       .tensor = *mesh->tensor.traffic,
                       .context = *mesh->context.traffic};
    pass->flops = 0.0;
    pass->backend->traced = (TracedWork){0};
    *mesh->tensor.traffic = *mesh->context.traffic = (Traffic){0};
    return effort;
}

static UnitCost unit_trace(Pass *pass, int index, HiddenStates *boundary)
{
    const Unit *unit = &pass->placement->model->units[index];
    UnitCost effort = {0};
    *boundary = unit_forward(pass, index, *boundary);
    effort.forward = effort_take(pass);
    if (index >= pass->placement->model->frozen_units)
        unit_backward(pass, index, boundary);
    effort.backward = effort_take(pass);
    for (int i = 0; i < boundary->count; i++)
        effort.output_bytes += (double)tensor_bytes(boundary->tensors[i]);
    for (int i = 0; i < unit->parameter_count; i++) {
        double elements = (double)tensor_numel(placement_local_shape(pass->placement, unit->parameters[i], DTYPE_F32));
        effort.weight_count += elements;
        effort.trainable_count += placement_spec(pass->placement, unit->parameters[i])->frozen ? 0.0 : elements;
    }
    return effort;
}

static void units_trace(const PlannerInput *setting, TraceShape slicing, UnitCost *units)
{
    Pool pool = {0};
    const Model *model = setting->model;
    Mesh mesh = mesh_create((MeshShape){.tensor = slicing.tensor, .context = slicing.context},
                            busiest_tensor_rank(model, (int)slicing.tensor), NULL);
    mesh.tensor.traffic = POOL_NEW(&pool, Traffic, 1);
    mesh.context.traffic = POOL_NEW(&pool, Traffic, 1);
    Placement place = placement_create(&pool, model, setting->numerics, mesh);
    Backend backend = backend_tracing(&setting->resources->backend);
    Arena arena = arena_create_dry_run();
    Inputs inputs = inputs_upload((InputUploader){.backend = &backend,
                                                  .arena = &arena,
                                                  .context = mesh.context,
                                                  .activation_dtype = setting->numerics.activation},
                                  &(Batch){.shape = stage_batch_shape(setting->stage, &setting->recipe->data)},
                                  (Range){0, slicing.sequences});
    Pass pass = {.inputs = &inputs,
                 .placement = &place,
                 .backend = &backend,
                 .mode = PASS_TRAIN,
                 .max_chunk_logits = slicing.chunk_logits,
                 .arena = &arena,
                 .tape = POOL_NEW(&pool, Tape, 1)};
    HiddenStates boundary = {0};
    for (int unit = 0; unit < model->unit_count; unit++)
        units[unit] = unit_trace(&pass, unit, &boundary);
    pool_free(&pool);
}

const UnitCost *unit_costs_get(UnitCostCache *efforts, TraceShape slicing)
{
    for (int i = 0; i < efforts->count; i++)
        if (memcmp(&efforts->traces[i].slicing, &slicing, sizeof slicing) == 0)
            return efforts->traces[i].units;
    UnitCost *units = POOL_NEW(efforts->pool, UnitCost, efforts->input->model->unit_count);
    units_trace(efforts->input, slicing, units);
    POOL_APPEND(efforts->pool, efforts->traces, efforts->count, ((UnitCostTrace){slicing, units}));
    return units;
}
