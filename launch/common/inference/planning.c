/* The tensor- and pipeline-parallel sizes for inference, and plans for real and for simulated ranks. */
#include "launch/common/inference/planning.h"

#include "launch/common/kernel_check.h"
#include "launch/common/resources.h"

static bool mesh_shape_choose(const Inference *inference, int ranks, MeshShape *shape, Error *error)
{
    const InferenceSettings *settings = &inference->settings;
    const Model *model = &inference->model;
    *shape = (MeshShape){.data = 1, .tensor = settings->tensor, .pipeline = max_i64(1, settings->pipeline)};
    if (shape->tensor == AUTOMATIC)
        shape->tensor = placement_max_tp_size(model, max_i64(1, ranks / shape->pipeline));
    if (settings->pipeline_uses_all_ranks && settings->pipeline == AUTOMATIC)
        shape->pipeline = max_i64(1, ranks / shape->tensor);
    if (!placement_check_tensor(model, shape->tensor, error) ||
        !placement_check_pipeline(model, shape->pipeline, error))
        return false;

    long long replica_ranks = mesh_shape_world_size(*shape);
    if (ranks % replica_ranks)
        return FAIL_INPUT(error, "tensor %lld x pipeline %lld needs %lld ranks and this job has %d; use mpirun -n %lld",
                          (long long)shape->tensor, (long long)shape->pipeline, replica_ranks, ranks, replica_ranks);
    shape->data = ranks / replica_ranks;
    return true;
}

static Placement placement_for_inference(const Inference *inference, Numerics numerics, Mesh mesh)
{
    Placement placement = placement_create(inference->session->pool, &inference->model, numerics, mesh);
    /* Stages with tied weights exchange only their gradients, so here they need no connection. */
    placement.mesh.has_tied_weights_with = NULL;
    return placement;
}

bool inference_place(Inference *inference, Error *error)
{
    const World *world = inference->session->world;
    MeshShape shape;
    Numerics numerics;
    if (!mesh_shape_choose(inference, world->size, &shape, error) ||
        !numerics_choose(inference->settings.numerics, world, inference->session->backend, &numerics, error))
        return false;
    Mesh mesh = mesh_reverse_pipeline(mesh_create(shape, world->rank, world->transport));
    inference->placement = placement_for_inference(inference, numerics, mesh);
    return true;
}

/* Adds where the model runs, and the memory budget, to the caller's config. */
static EngineConfig config_complete(const Inference *inference, EngineConfig config)
{
    config.world = inference->session->world;
    config.placement = &inference->placement;
    config.backend = inference->session->backend;
    config.log = inference->session->log;
    config.event_log = inference->event_log;
    config.source = &inference->source;
    config.memory_budget = inference->settings.memory_budget;
    return config;
}

bool inference_plan_here(Inference *inference, EngineConfig config, Error *error)
{
    Pool *pool = inference->session->pool;
    config = config_complete(inference, config);
    if (!inference_plan_create(pool, config, &inference->plan, error) ||
        !inference_check_kernels(&inference->plan, error))
        return false;
    /* Only once a GPU has run the kernels is it known how much of a budget they take. */
    bool must_plan_again = config.memory_budget && world_max(config.world, backend_is_gpu(config.backend));
    return !must_plan_again || inference_plan_create(pool, config, &inference->plan, error);
}

static bool plan_is_tighter(const InferencePlan *plan, const InferencePlan *other)
{
    if (plan->kv_blocks != other->kv_blocks)
        return plan->kv_blocks < other->kv_blocks;
    return plan->memory.min_budget > other->memory.min_budget;
}

/* Each rank of one replica plans as if it were alone in its world. The result is the plan with the least to spare. */
static bool plan_for_resources(const Inference *inference, EngineConfig config, TrainResources *resources,
                               InferencePlan *tightest, Error *error)
{
    Pool *pool = inference->session->pool;
    World *world = POOL_NEW(pool, World, 1);
    *world = (World){
        .size = 1,
        .local_size = 1,
        .threads = resources->backend.threads,
        .device_memory = resources->memory,
        .on_gpus = backend_is_gpu(&resources->backend),
    };
    MeshShape shape;
    Numerics numerics;
    if (!mesh_shape_choose(inference, resources->world_size, &shape, error) ||
        !numerics_choose(inference->settings.numerics, world, &resources->backend, &numerics, error))
        return false;

    config = config_complete(inference, config);
    config.world = world;
    config.backend = &resources->backend;
    config.log = POOL_NEW(pool, Log, 1); /* a silent one, or every rank's plan would repeat the notices */
    *tightest = (InferencePlan){.kv_blocks = INT64_MAX};
    for (int rank = 0; rank < resources->world_size; rank++) {
        Mesh mesh = mesh_create(shape, rank, NULL);
        if (mesh.data.index > 0)
            continue;
        Placement *placement = POOL_NEW(pool, Placement, 1);
        *placement = placement_for_inference(inference, numerics, mesh);
        config.placement = placement;
        InferencePlan plan;
        if (!inference_plan_create(pool, config, &plan, error))
            return false;
        if (plan_is_tighter(&plan, tightest))
            *tightest = plan;
    }
    ASSERT(tightest->config.placement);
    return true;
}

bool inference_plan_simulated(Inference *inference, EngineConfig config, Error *error)
{
    const InferenceSettings *settings = &inference->settings;
    TrainResources *resources = POOL_NEW(inference->session->pool, TrainResources, 1);
    int64_t min_ranks = max_i64(1, settings->tensor) * max_i64(1, settings->pipeline);
    ResourceOverrides overrides = {.ranks = settings->ranks ? settings->ranks : min_ranks};
    if (!resources_simulate(inference->session, settings->hardware, overrides, resources, error) ||
        !plan_for_resources(inference, config, resources, &inference->plan, error))
        return false;

    while (!settings->ranks && !inference->plan.memory.fits) {
        resources->world_size *= 2;
        InferencePlan larger;
        Error ignored;
        /* Further ranks that only form replicas would not help. */
        if (!plan_for_resources(inference, config, resources, &larger, &ignored) ||
            larger.config.placement->mesh.data.size > 1)
            break;
        inference->plan = larger;
    }
    return true;
}
