/* Calibrates the cost model, and prints a plan as text or as JSON. */
#include "launch/train/dry_run.h"

#include <math.h>

#include "core/config/json.h"
#include "launch/train/report.h"
#include "models/training/flops.h"

#define CALIBRATION_SECONDS 0.05

/* Makes the projections follow this machine's matmul. A peak that no profile gives is that matmul's, as in training. */
static bool plan_calibrate(const Session *session, const TrainJob *job, TrainPlan *plan, Error *error)
{
    double flops = 0.0;
    bool ok = matmul_flops_measure(session->backend, plan->numerics.activation, CALIBRATION_SECONDS, &flops, error);
    if (!world_all_ok(session->world, ok, error))
        return false;
    flops *= (double)plan->resources.backend.threads / session->backend->threads;
    ComputeRates *rates = &plan->resources.hardware.compute;
    if (!plan->resources.peak_is_known) {
        rates->exact_flops = flops;
        rates->fast_flops = flops;
    }
    double efficiency = flops / compute_peak_flops(rates, plan->numerics.choice);
    rates->attention_efficiency *= efficiency / rates->efficiency;
    rates->efficiency = efficiency;
    train_plan_estimate_times(plan, job);
    return true;
}

static double stage_mfu(const TrainJob *job, const TrainPlan *plan, int index)
{
    const CurriculumStagePlan *stage = &plan->stages[index];
    const TrainResources *resources = &plan->resources;
    ModelFlops flops = model_flops_count(&job->model, stage->layout.executor.shape, &resources->backend);
    return mfu_of(model_flops_total(flops, 1.0), step_time_total(&stage->time), resources->world_size,
                  compute_peak_flops(&resources->hardware.compute, plan->numerics.choice));
}

static int64_t max_idle_ranks(const TrainJob *job, const TrainPlan *plan)
{
    int64_t idle_ranks = 0;
    for (int i = 0; i < job->recipe.curriculum.count; i++)
        idle_ranks = max_i64(idle_ranks, plan->stages[i].idle_ranks);
    return idle_ranks;
}

/* A checkpoint holds in fp32 each weight that is not in LoRA's base, and Adam's two moments of each that is trained.
 * The largest are those of a stage with a reference model, which is a third copy of the latter. */
static int64_t checkpoint_bytes(const TrainJob *job)
{
    const Model *model = &job->model;
    const Curriculum *curriculum = &job->recipe.curriculum;
    bool has_reference = false;
    for (int i = 0; i < curriculum->count; i++)
        has_reference |= objective_needs_reference(&curriculum->stages[i].objective);
    int64_t elements = (has_reference ? 3 : 2) * model_trainable_element_count(model);
    for (int i = 0; i < model->parameter_count; i++)
        if (!model->parameters[i].in_base)
            elements += parameter_element_count(&model->parameters[i]);
    return elements * dtype_size(DTYPE_F32);
}

static double stage_tokens_per_second(const TrainJob *job, const TrainPlan *plan, int index)
{
    return (double)stage_max_tokens(&job->recipe.curriculum.stages[index]) / step_time_total(&plan->stages[index].time);
}

static json_t *dry_run_describe(const TrainJob *job, const TrainPlan *plan)
{
    json_t *result = train_plan_describe(job, plan);
    json_object_set_new(result, "ranks", json_integer(plan->resources.world_size));
    json_object_set_new(result, "profile",
                        job->model_only ? json_string_lossy(plan->resources.hardware.name) : json_null());
    json_object_set_new(result, "limit_bytes", json_integer(plan->resources.memory));
    json_object_set_new(result, "fits", json_boolean(train_plan_fits(plan)));
    json_object_set_new(result, "projected_tokens_per_second",
                        json_real_or_null(stage_tokens_per_second(job, plan, 0)));
    json_object_set_new(result, "mfu", json_real_or_null(stage_mfu(job, plan, 0)));
    json_object_set_new(result, "idle_ranks", json_integer(max_idle_ranks(job, plan)));
    json_object_set_new(result, "checkpoint_bytes", json_integer(checkpoint_bytes(job)));
    for (int i = 0; i < job->recipe.curriculum.count; i++) {
        json_t *stage = json_array_get(json_object_get(result, "stages"), (size_t)i);
        json_t *seconds = json_object();
        for (int kind = 0; kind < TIME_KIND_COUNT; kind++)
            json_object_set_new(seconds, time_names[kind], json_real_or_null(plan->stages[i].time.seconds[kind]));
        json_object_set_new(stage, "projected_tokens_per_second",
                            json_real_or_null(stage_tokens_per_second(job, plan, i)));
        json_object_set_new(stage, "projected_step_seconds", seconds);
        json_object_set_new(stage, "mfu", json_real_or_null(stage_mfu(job, plan, i)));
        json_object_set_new(stage, "idle_ranks", json_integer(plan->stages[i].idle_ranks));
    }
    return result;
}

static void memory_print(const Session *session, const CurriculumStagePlan *stage)
{
    const char *name = NULL;
    const json_t *bytes = NULL;
    for (int64_t index = 0; index < stage->layout.parallel.mesh.pipeline; index++) {
        json_t *parts = json_own(session->pool, train_memory_describe(&stage->memory[index]));
        if (index == 0) {
            session_print(session, "%19s", "pipeline");
            json_object_foreach (parts, name, bytes)
                session_print(session, "%12s", name);
        }
        session_print(session, "\n%19lld", (long long)index);
        json_object_foreach (parts, name, bytes)
            session_print(session, "%12s", number_format_size(json_integer_value(bytes)).text);
    }
    session_print(session, "\n");
}

static void stage_print(const Session *session, const TrainJob *job, const TrainPlan *plan, int index)
{
    const CurriculumStage *stage = &job->recipe.curriculum.stages[index];
    const CurriculumStagePlan *stage_plan = &plan->stages[index];
    session_print(session, "\nstage      %s: %s a step\n", stage->name,
                  batch_text(session->pool, job->model.vision, stage));
    session_print(session, "layout     %s\n", layout_text(session->pool, &stage_plan->layout.parallel));
    for (int i = 0; i < stage_plan->reasons.count; i++)
        session_print(session, "%-11s%s\n", i ? "" : "why", stage_plan->reasons.items[i]);
    if (stage_plan->idle_ranks)
        session_print(
            session,
            "idle       %s of the ranks, which get no tokens; a larger batch_size or sequence_length would use them\n",
            number_format_count(stage_plan->idle_ranks).text);
    else
        session_print(session, "idle       no rank\n");
    session_print(session, "memory     %s a rank, of %s: %s\n", number_format_size(stage_plan->peak_bytes).text,
                  number_format_size(plan->resources.memory).text,
                  stage_plan->peak_bytes <= plan->resources.memory ? "fits" : "does not fit");
    memory_print(session, stage_plan);
    double seconds = step_time_total(&stage_plan->time);
    session_print(session, "projected  %s %s/s, MFU %.1f%%; a step of %s%.3g s",
                  number_format_count((int64_t)ceil(stage_tokens_per_second(job, plan, index))).text,
                  throughput_unit(job->model.vision), 100.0 * stage_mfu(job, plan, index),
                  stage->objective.kind == OBJECTIVE_SFT ? "" : "up to ", seconds);
    for (int kind = 0; kind < TIME_KIND_COUNT; kind++)
        if (kind == TIME_COMPUTE || stage_plan->time.seconds[kind] >= 0.005 * seconds)
            session_print(session, "%s %s %.0f%%", kind ? "," : " is", time_names[kind],
                          100.0 * stage_plan->time.seconds[kind] / seconds);
    session_print(session, "\n");
}

static void totals_print(const Session *session, const TrainJob *job, const TrainPlan *plan)
{
    const Curriculum *curriculum = &job->recipe.curriculum;
    int64_t tokens = 0;
    double seconds = 0.0;
    const char *bound = "";
    for (int i = 0; i < curriculum->count; i++) {
        const CurriculumStage *stage = &curriculum->stages[i];
        tokens += stage->steps * stage_max_tokens(stage);
        seconds += (double)stage->steps * step_time_total(&plan->stages[i].time);
        if (stage->objective.kind != OBJECTIVE_SFT)
            bound = "up to ";
    }
    session_print(session, "\ntraining   %s steps, %s%s %s, projected to take %s%s",
                  number_format_count(curriculum_steps(curriculum)).text, bound, number_format_count(tokens).text,
                  throughput_unit(job->model.vision), bound, number_format_duration(seconds).text);
}

static const char *ranks_text(const Session *session, const TrainJob *job, const TrainResources *resources)
{
    int64_t nodes = ceil_div(resources->world_size, resources->hardware.ranks_per_node);
    int threads = resources->backend.threads;
    if (job->model_only)
        return pool_format(session->pool, "on %lld %s node%s", (long long)nodes, resources->hardware.name,
                           plural(nodes));
    return backend_is_gpu(session->backend)
               ? pool_format(session->pool, "with %s", session->backend->gpu_model)
               : pool_format(session->pool, "of %d thread%s like this machine's", threads, plural(threads));
}

bool dry_run_report(const Session *session, const TrainJob *job, TrainPlan *plan, Error *error)
{
    if (!job->model_only && !plan_calibrate(session, job, plan, error))
        return false;
    if (session->json) {
        session_print_json(session, dry_run_describe(job, plan));
        return true;
    }
    session_print(session, "model      %s parameters, in %s numerics\n",
                  number_format_count(model_element_count(&job->model)).text, numerics_names[plan->numerics.choice]);
    if (job->model.lora)
        session_print(session, "LoRA       %s\n", lora_text(session->pool, &job->model, plan->numerics));
    session_print(session, "ranks      %d, %s\n", plan->resources.world_size,
                  ranks_text(session, job, &plan->resources));
    session_print(session, "checkpoint %s\n", number_format_size(checkpoint_bytes(job)).text);
    for (int i = 0; i < job->recipe.curriculum.count; i++)
        stage_print(session, job, plan, i);
    if (job_known_steps(job))
        totals_print(session, job, plan);
    session_print(session, "\nProjections come from a model of the hardware, and are not measurements.%s\n",
                  job->model_only ? " The data and the tokenizer were not read." : "");
    return true;
}
