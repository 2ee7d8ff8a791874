#include "launch/train/report.h"

#include <math.h>

#include "core/host.h"
#include "core/json.h"
#include "models/training/provenance.h"

static const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

static const char *layout_text(Pool *pool, const Parallel *parallel)
{
    MeshShape ranks = parallel->ranks;
    return pool_format(pool, "data %lld x tensor %lld x pipeline %lld, micro_batch %lld, shard %s, recompute %s",
                       (long long)ranks.data, (long long)ranks.tensor, (long long)ranks.pipeline,
                       (long long)parallel->micro_batch, shard_names[parallel->shard],
                       recompute_names[parallel->recompute]);
}

static void stage_warn(Log *log, const Stage *stage, const Model *model)
{
    if (stage->sequence_length > model->context_length)
        log_notice(log, "the sequences of stage '%s' are longer than the model's max_position_embeddings, %lld",
                   stage->name, (long long)model->context_length);
    if (stage->learning_rate.warmup_steps > stage->steps)
        log_notice(log, "stage '%s' ends within its warm-up and never reaches its peak rate", stage->name);
}

void report_start(const Training *training)
{
    Pool pool = {0};
    const Job *job = training->job;
    const Backend *backend = training->backend;
    const World *world = training->world;
    const char *workers = pool_format(&pool, "of %d thread%s, %s kernels", backend->threads, plural(backend->threads),
                                      backend->kernels_name);
    if (backend_is_gpu(backend))
        workers = pool_format(&pool, "with %s%s", backend->model,
                              world->size == 1 ? ""
                              : world->linked  ? " and NCCL"
                                               : " and MPI");
    log_notice(training->log, "%s parameters on %d rank%s %s, %s numerics, %s a rank",
               number_as_count(model_size(&job->model)).text, world->size, plural(world->size), workers,
               numerics_names[training->plan->numerics.choice], number_as_size(training->plan->peak).text);
    log_notice(training->log, "%s", layout_text(&pool, &training->plan->parallel));
    for (int i = 0; i < job->recipe.data.names.count; i++) {
        const Source *source = &job->recipe.data.sources[i];
        log_notice(training->log, "source '%s': %d file%s, %s tokens to train on and %s held out", source->name,
                   source->file_count, plural(source->file_count), number_as_count(source->training.count).text,
                   number_as_count(source->held_out.count).text);
    }
    for (int i = 0; i < job->recipe.curriculum.count; i++)
        stage_warn(training->log, &job->recipe.curriculum.stages[i], &job->model);
    pool_free(&pool);
}

static json_t *memory_describe(const MemoryPlan *memory)
{
    const struct {
        const char *name;
        int64_t bytes;
    } parts[] = {
        {"weights", memory->state.weights},   {"gradients", memory->state.gradients},
        {"optimizer", memory->state.moments}, {"buffers", memory->state.buffers},
        {"activations", memory->activations}, {"data", memory->data},
        {"process", memory->process},         {"total", memory_plan_total(memory)},
    };
    json_t *object = json_object();
    for (int i = 0; i < COUNT_OF(parts); i++)
        json_object_set_new(object, parts[i].name, json_integer(parts[i].bytes));
    return object;
}

static json_t *plan_describe(const Job *job, const Plan *plan)
{
    json_t *memory = json_array();
    for (int64_t stage = 0; stage < plan->parallel.ranks.pipeline; stage++)
        json_array_append_new(memory, memory_describe(&plan->memory[stage]));
    json_t *object = json_object();
    json_object_set_new(object, "parallel", fields_write(parallel_fields, &plan->parallel));
    json_object_set_new(object, "numerics", json_string(numerics_names[plan->numerics.choice]));
    json_object_set_new(object, "parameters", json_integer(model_size(&job->model)));
    json_object_set_new(object, "steps", json_integer(curriculum_steps(&job->recipe.curriculum)));
    json_object_set_new(object, "curriculum_hash", json_string(job->curriculum_hash.hex));
    json_object_set_new(object, "memory", memory);
    json_object_set_new(object, "peak_bytes", json_integer(plan->peak));
    return object;
}

void report_outcome(const Session *session, const Job *job, const Plan *plan, const Outcome *outcome)
{
    const Backend *backend = session->backend;
    int64_t measured_peak =
        world_max(session->world, backend_is_gpu(backend) ? backend->memory_peak : host_memory_peak());
    int64_t steps = curriculum_steps(&job->recipe.curriculum);
    if (!session->json) {
        session_print(session, "%s at step %lld of %lld", outcome->step == steps ? "finished" : "stopped",
                      (long long)outcome->step, (long long)steps);
        if (isfinite(outcome->loss))
            session_print(session, ", loss %.4f", outcome->loss);
        if (isfinite(outcome->validation_loss))
            session_print(session, ", val_loss %.4f", outcome->validation_loss);
        if (outcome->diverged_steps)
            session_print(session, ", %lld step%s diverged", (long long)outcome->diverged_steps,
                          plural(outcome->diverged_steps));
        session_print(session, "\nfingerprint %s\ncheckpoint %s\n", outcome->fingerprint.text, outcome->checkpoint);
        return;
    }
    json_t *result = plan_describe(job, plan);
    json_object_set_new(result, "hardware", provenance_hardware(session->world, backend));
    json_object_set_new(result, "step", json_integer(outcome->step));
    json_object_set_new(result, "finished", json_boolean(outcome->step == steps));
    json_object_set_new(result, "diverged_steps", json_integer(outcome->diverged_steps));
    json_object_set_new(result, "loss", json_measured(outcome->loss));
    json_object_set_new(result, "val_loss", json_measured(outcome->validation_loss));
    json_object_set_new(result, "fingerprint", json_text(outcome->fingerprint.text));
    json_object_set_new(result, "output", json_text(job->recipe.output));
    json_object_set_new(result, "checkpoint", json_text(outcome->checkpoint));
    json_object_set_new(result, "tokens_per_second", json_measured(outcome->tokens_per_second));
    json_object_set_new(result, "data_wait_share", json_measured(outcome->data_wait_share));
    json_object_set_new(result, "measured_peak_bytes",
                        isnan(outcome->tokens_per_second) ? json_null() : json_integer(measured_peak));
    session_print_json(session, result);
}

/* The time of the quickest of a few square products. */
static bool product_time(Backend *backend, DType dtype, int64_t side, double *seconds, Error *error)
{
    Pool pool = {0};
    Arena arena;
    Tensor shape = tensor_shape(dtype, side, side);
    bool ok = backend_reserve(&pool, backend, 2 * tensor_bytes(shape), &arena, error);
    *seconds = INFINITY;
    if (ok) {
        Tensor zeros = arena_tensor(&arena, shape);
        MatmulArgs args = {arena_tensor(&arena, shape), zeros, zeros, .depth = cut_axis_whole(side)};
        for (double start = clock_seconds(), before = start; before - start < 0.05; before = clock_seconds()) {
            kernel_matmul(backend, &args);
            backend_finish(backend, STREAM_COMPUTE);
            *seconds = fmin(*seconds, clock_seconds() - before);
        }
    }
    pool_free(&pool);
    return ok;
}

/* In FLOP/s for each thread, from a product that is large enough to occupy the device. */
static bool thread_rate_measure(Backend *backend, DType dtype, double *rate, Error *error)
{
    double seconds = 0.0;
    for (int64_t side = 384; seconds < 4e-4 && side < 8192; side *= 2) {
        if (!product_time(backend, dtype, side, &seconds, error))
            return false;
        *rate = 2.0 * (double)(side * side * side) / seconds / backend->threads;
    }
    return true;
}

static void memory_print(const Session *session, const Plan *plan)
{
    const char *name = NULL;
    const json_t *bytes = NULL;
    for (int64_t stage = 0; stage < plan->parallel.ranks.pipeline; stage++) {
        json_t *parts = json_own(session->pool, memory_describe(&plan->memory[stage]));
        if (stage == 0) {
            session_print(session, "\nstage");
            json_object_foreach (parts, name, bytes)
                session_print(session, "%12s", name);
        }
        session_print(session, "\n%5lld", (long long)stage);
        json_object_foreach (parts, name, bytes)
            session_print(session, "%12s", number_as_size(json_integer_value(bytes)).text);
    }
    session_print(session, "\n\n");
}

bool report_plan(const Session *session, const Job *job, const Plan *plan, Error *error)
{
    Resources resources = plan->resources;
    double rate = 0.0;
    if (!world_agree(session->world, thread_rate_measure(session->backend, plan->numerics.activation, &rate, error),
                     error))
        return false;
    const Curriculum *curriculum = &job->recipe.curriculum;
    double speed = (double)curriculum_tokens(curriculum, 1) / plan->step_flops * rate * resources.threads;
    int64_t tokens = curriculum_tokens(curriculum, curriculum_steps(curriculum));
    if (session->json) {
        json_t *result = plan_describe(job, plan);
        json_object_set_new(result, "limit_bytes", json_integer(resources.memory));
        json_object_set_new(result, "fits", json_boolean(plan_fits(plan)));
        json_object_set_new(result, "projected_tokens_per_second", json_measured(speed));
        session_print_json(session, result);
        return true;
    }
    session_print(session, "model      %s parameters\n", number_as_count(model_size(&job->model)).text);
    session_print(session, "training   %s steps, %s tokens\n", number_as_count(curriculum_steps(curriculum)).text,
                  number_as_count(tokens).text);
    session_print(session, "layout     %s\n", layout_text(session->pool, &plan->parallel));
    session_print(session, "memory     %s a rank, of %s: %s\n", number_as_size(plan->peak).text,
                  number_as_size(resources.memory).text, plan_fits(plan) ? "fits" : "does not fit");
    memory_print(session, plan);
    session_print(session, "projected  at most %s tokens/s, so at least %s\n",
                  number_as_count((int64_t)ceil(speed)).text, number_as_duration((double)tokens / speed).text);
    const char *each = backend_is_gpu(session->backend)
                           ? pool_format(session->pool, "with %s", session->backend->model)
                           : pool_format(session->pool, "of %d thread%s like this machine's", resources.threads,
                                         plural(resources.threads));
    session_print(session, "           (matrix products alone, in %s numerics on %d rank%s %s)\n",
                  numerics_names[plan->numerics.choice], resources.ranks, plural(resources.ranks), each);
    return true;
}
