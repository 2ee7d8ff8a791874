/* Traces a plan to find the kernels that it uses, and has them checked. */
#include "launch/common/kernel_check.h"

#include "kernels/check/check.h"
#include "models/inference/engine/model_runner.h"
#include "models/inference/model_loader.h"

static bool usage_check(const World *world, Backend *backend, Numerics numerics, const KernelUsage *usage, Error *error)
{
    bool is_fast = numerics.choice == NUMERICS_FAST;
    bool ok = !backend_is_gpu(backend) || kernels_check_at_startup(backend, is_fast, usage, error);
    return world_all_ok(world, ok, error);
}

/* Returns a backend that launches nothing, and records in `usage` what it is asked to launch. */
static Backend backend_recording_usage(const Backend *backend, KernelUsage *usage)
{
    Backend tracing = backend_tracing(backend);
    tracing.usage = usage;
    return tracing;
}

static void curriculum_stage_trace(const TrainJob *job, const TrainPlan *plan, int stage, int rank, Backend *tracing)
{
    Pool pool = {0};
    const TrainLayout *layout = &plan->stages[stage].layout;
    Mesh mesh = mesh_create(layout->parallel.mesh, rank, NULL);
    Placement placement = placement_create(&pool, job->stage_models[stage], plan->numerics, mesh);
    executor_measure(&placement, tracing, layout->executor);
    if (train_memory_generators(&placement, tracing, layout).workspace_bytes)
        kernel_usage_include(tracing->usage, KERNEL_sample);
    pool_free(&pool);
}

/* A trace has no weights, and so cannot see in which types LoRA's base lies in panels. */
static void base_usage_include(KernelUsage *usage, const Model *model, Numerics numerics)
{
    usage->panel_types = model_base_dtypes(model);
    usage->panel_input_gradients = true;
    if (numerics.choice == NUMERICS_FAST)
        usage->panel_types &= 1u << DTYPE_I8 | 1u << DTYPE_FP8;
    else if (usage->panel_types >> DTYPE_I8 & 1)
        kernel_usage_include(usage, KERNEL_bias_or_scale);
}

bool training_check_kernels(const Session *session, const TrainJob *job, const TrainPlan *plan, Error *error)
{
    /* These run outside the forward and backward passes, where no trace sees them. */
    static const KernelId untraced[] = {KERNEL_copy,
                                        KERNEL_clear,
                                        KERNEL_add,
                                        KERNEL_init_normal,
                                        KERNEL_fingerprint,
                                        KERNEL_sum_squares,
                                        KERNEL_clip_gradient_norm,
                                        KERNEL_adamw};
    KernelUsage usage = {0};
    for (int i = 0; i < COUNT_OF(untraced); i++)
        kernel_usage_include(&usage, untraced[i]);
    base_usage_include(&usage, &job->model, plan->numerics);
    Backend tracing = backend_recording_usage(session->backend, &usage);
    if (backend_is_gpu(session->backend))
        for (int stage = 0; stage < job->recipe.curriculum.count; stage++)
            curriculum_stage_trace(job, plan, stage, session->world->rank, &tracing);
    return usage_check(session->world, session->backend, plan->numerics, &usage, error);
}

/* Returns a bit for each DType in which this rank will hold a matrix in panels. */
static uint32_t panel_dtypes_find(const InferencePlan *plan)
{
    Pool pool = {0};
    Arena arena = arena_create_dry_run();
    const Tensor *weights = model_loader_alloc(&pool, plan, &arena)->shards;
    uint32_t dtypes = 0;
    for (int i = 0; i < plan->config.placement->model->parameter_count; i++)
        if (weights[i].in_panels)
            dtypes |= 1u << weights[i].dtype;
    pool_free(&pool);
    return dtypes;
}

bool inference_check_kernels(const InferencePlan *plan, Error *error)
{
    const EngineConfig *config = &plan->config;
    KernelUsage usage = {0};
    if (backend_is_gpu(config->backend)) {
        Backend tracing = backend_recording_usage(config->backend, &usage);
        InferencePlan traced = *plan;
        traced.config.backend = &tracing;
        model_runner_measure(&traced, NULL);
        usage.panel_types = panel_dtypes_find(&traced);
    }
    if (config->task != TASK_LOSS)
        kernel_usage_include(&usage, KERNEL_sample);
    /* A trace has no weights, and so does not multiply by the scales of streamed ones. */
    if (plan->offload)
        kernel_usage_include(&usage, KERNEL_bias_or_scale);
    return usage_check(config->world, config->backend, config->placement->numerics, &usage, error);
}
