#include "models/training/planner/effort.h"

#include <string.h>

#include "data/sampler.h"
#include "parallel/tensor.h"

typedef struct EffortTrace {
    Slicing slicing;
    const UnitEffort *units;
} EffortTrace;

/* Experts outweigh the rest, and need not fall evenly on the leaves. */
static int64_t tensor_rank_burden(const Model *model, int ranks, int index)
{
    Leaves leaves = tensor_leaves(model->leaves, ranks, index);
    int64_t experts = 0;
    for (int i = 0; i < model->parameter_count; i++)
        experts += parameter_experts(&model->parameters[i], leaves).count;
    return experts * MOST_LEAVES + leaves.owned.count;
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
static Effort effort_take(Pass *pass)
{
    const Mesh *mesh = &pass->place->mesh;
    Effort effort = {pass->flops, pass->backend->traced, *mesh->tensor.traffic, *mesh->context.traffic};
    pass->flops = 0.0;
    pass->backend->traced = (Traced){0};
    *mesh->tensor.traffic = *mesh->context.traffic = (Traffic){0};
    return effort;
}

static UnitEffort unit_trace(Pass *pass, int index, Boundary *boundary)
{
    const Unit *unit = &pass->place->model->units[index];
    UnitEffort effort = {0};
    *boundary = unit_forward(pass, index, *boundary);
    effort.forward = effort_take(pass);
    if (index >= pass->place->model->frozen_units)
        unit_backward(pass, index, boundary);
    effort.backward = effort_take(pass);
    for (int i = 0; i < boundary->count; i++)
        effort.result_bytes += (double)tensor_bytes(boundary->tensors[i]);
    for (int i = 0; i < unit->parameter_count; i++) {
        double elements = (double)tensor_count(placement_shape(pass->place, unit->parameters[i], DTYPE_F32));
        effort.weights += elements;
        effort.learning += placement_spec(pass->place, unit->parameters[i])->frozen ? 0.0 : elements;
    }
    return effort;
}

static void units_trace(const Setting *setting, Slicing slicing, UnitEffort *units)
{
    Pool pool = {0};
    const Model *model = setting->model;
    Mesh mesh = mesh_create((MeshShape){.tensor = slicing.tensor, .context = slicing.context},
                            busiest_tensor_rank(model, (int)slicing.tensor), NULL);
    mesh.tensor.traffic = POOL_NEW(&pool, Traffic, 1);
    mesh.context.traffic = POOL_NEW(&pool, Traffic, 1);
    Placement place = placement_create(&pool, model, setting->numerics, mesh);
    Backend backend = backend_tracing(&setting->resources->backend);
    Arena arena = arena_measuring();
    Inputs inputs = inputs_upload((Upload){&backend, &arena, mesh.context, setting->numerics.activation},
                                  &(Batch){.shape = stage_shape(setting->stage, &setting->recipe->data)},
                                  (Range){0, slicing.sequences});
    Pass pass = {&inputs,
                 &place,
                 &backend,
                 PURPOSE_TRAIN,
                 .chunk_logits = slicing.chunk_logits,
                 .arena = &arena,
                 .tape = POOL_NEW(&pool, Tape, 1)};
    Boundary boundary = {0};
    for (int unit = 0; unit < model->unit_count; unit++)
        units[unit] = unit_trace(&pass, unit, &boundary);
    pool_free(&pool);
}

const UnitEffort *efforts_of(Efforts *efforts, Slicing slicing)
{
    for (int i = 0; i < efforts->count; i++)
        if (memcmp(&efforts->traces[i].slicing, &slicing, sizeof slicing) == 0)
            return efforts->traces[i].units;
    UnitEffort *units = POOL_NEW(efforts->pool, UnitEffort, efforts->setting->model->unit_count);
    units_trace(efforts->setting, slicing, units);
    POOL_APPEND(efforts->pool, efforts->traces, efforts->count, ((EffortTrace){slicing, units}));
    return units;
}
