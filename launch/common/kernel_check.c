#include "launch/common/kernel_check.h"

#include "kernels/check/check.h"
#include "models/inference/model_loader.h"

static bool usage_check(const World *world, Backend *backend, Numerics numerics, const KernelUsage *usage, Error *error)
{
    bool fast = numerics.choice == NUMERICS_FAST;
    return world_all_ok(world, !backend_is_gpu(backend) || kernels_check_at_startup(backend, fast, usage, error),
                        error);
}

static Backend backend_collecting(const Backend *backend, KernelUsage *usage)
{
    Backend tracing = backend_tracing(backend);
    tracing.usage = usage;
    return tracing;
}

bool training_check_kernels(const Session *session, const TrainJob *job, const TrainPlan *plan, Error *error)
{
    static const KernelId outside_passes[] = {KERNEL_copy,
                                              KERNEL_clear,
                                              KERNEL_add,
                                              KERNEL_init_normal,
                                              KERNEL_fingerprint,
                                              KERNEL_sum_squares,
                                              KERNEL_clip_gradient_norm,
                                              KERNEL_adamw};
    KernelUsage usage = {0};
    Backend tracing = backend_collecting(session->backend, &usage);
    for (int i = 0; i < COUNT_OF(outside_passes); i++)
        kernel_usage_include(&usage, outside_passes[i]);
    for (int stage = 0; backend_is_gpu(&tracing) && stage < job->recipe.curriculum.count; stage++) {
        Pool pool = {0};
        const TrainLayout *arrangement = &plan->stages[stage].layout;
        Mesh mesh = mesh_create(arrangement->parallel.mesh, session->world->rank, NULL);
        Placement place = placement_create(&pool, job->stage_models[stage], plan->numerics, mesh);
        executor_measure(&place, &tracing, arrangement->executor);
        pool_free(&pool);
    }
    return usage_check(session->world, session->backend, plan->numerics, &usage, error);
}

static uint32_t panel_types_find(RunnerPlan plan)
{
    Pool pool = {0};
    Site site = plan.site;
    Arena arena = arena_create_dry_run();
    StreamingConfig streaming = {.placement = site.place, .backend = site.backend, .plan = plan.division};
    const Tensor *weights = model_loader_alloc(&pool, streaming, site.source, &arena)->shards;
    uint32_t types = 0;
    for (int i = 0; i < site.place->model->parameter_count; i++)
        types |= (uint32_t)weights[i].in_panels << weights[i].dtype;
    pool_free(&pool);
    return types;
}

bool inference_check_kernels(RunnerPlan plan, Error *error)
{
    Backend *backend = plan.site.backend;
    KernelUsage usage = {0};
    Backend tracing = backend_collecting(backend, &usage);
    plan.site.backend = &tracing;
    if (backend_is_gpu(backend)) {
        model_runner_measure(plan, NULL);
        usage.panel_types = panel_types_find(plan);
    }
    if (plan.purpose == PASS_INFERENCE)
        kernel_usage_include(&usage, KERNEL_sample);
    /* A trace has no weights, and so does not multiply by the scales of streamed ones. */
    if (plan.division)
        kernel_usage_include(&usage, KERNEL_bias_or_scale);
    return usage_check(plan.site.world, backend, plan.site.place->numerics, &usage, error);
}
