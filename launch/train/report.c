/* Words minx-train's notices, and builds its JSON result. */
#include "launch/train/report.h"

#include <math.h>

#include "core/config/json.h"
#include "core/system/host.h"
#include "models/weights/checkpoint/provenance.h"
#include "models/weights/stores/panel_store.h"

static void stage_warn(Log *log, const CurriculumStage *stage, const Model *model)
{
    if (stage->sequence_length > model->context_length)
        log_notice(log, "the sequences of stage '%s' are longer than the model's max_position_embeddings, %lld",
                   stage->name, (long long)model->context_length);
    if (stage->lr_schedule.warmup_steps > stage->steps)
        log_notice(log, "stage '%s' ends within its warm-up and never reaches its peak rate", stage->name);
}

static void source_report(Log *log, const Dataset *dataset, const DataSource *source)
{
    Pool pool = {0};
    log_notice(log, "source '%s' reads %s", source->name, source_files_describe(&pool, source, false));
    if (source->validation_path)
        log_notice(log, "source '%s' holds out %s", source->name, source_files_describe(&pool, source, true));
    const char *trained_note =
        pool_format(&pool, "; %.3g%% count in the loss", 100.0 * source_trained_fraction(dataset, source));
    bool is_sft = source_objective(source) == OBJECTIVE_SFT;
    log_notice(log, "source '%s': %d file%s, %s %s to train on and %s held out%s", source->name, source->file_count,
               plural(source->file_count),
               number_format_count(is_sft ? source->train.token_count : source->train.records.count).text,
               is_sft ? throughput_unit(dataset->vision) : corpus_kind(&source->train),
               number_format_count(is_sft ? source->validation.token_count : source->validation.records.count).text,
               is_sft && !vision_is_classifier(dataset->vision) ? trained_note : "");
    int64_t repeated = source->train.token_cache->result_counts[RECORD_IN_VALIDATION];
    if (repeated)
        log_notice(log, "source '%s' leaves out %s record%s that its validation has too", source->name,
                   number_format_count(repeated).text, plural(repeated));
    pool_free(&pool);
}

void report_sources(Log *log, const TrainJob *job)
{
    for (int i = 0; !job->model_only && i < job->recipe.data.names.count; i++)
        source_report(log, &job->recipe.data, &job->recipe.data.sources[i]);
}

/* Returns a new array of the names of the dtypes in which the base's matrices are held. */
static json_t *base_dtypes_describe(const Model *model, Numerics numerics)
{
    uint32_t stored = model_base_dtypes(model);
    uint32_t held = 0;
    for (DType dtype = 0; dtype <= DTYPE_FP8; dtype++)
        held |= (stored >> dtype & 1) << panel_store_dtype(numerics, dtype);
    json_t *names = json_array();
    for (DType dtype = 0; dtype <= DTYPE_FP8; dtype++)
        if (held >> dtype & 1)
            json_array_append_new(names, json_string(container_type_name(dtype)));
    return names;
}

const char *lora_text(Pool *pool, const Model *model, Numerics numerics)
{
    int64_t trainable = model_trainable_element_count(model);
    const char *text =
        pool_format(pool, "%s trainable parameters, and %s frozen in", number_format_count(trainable).text,
                    number_format_count(model_element_count(model) - trainable).text);
    const json_t *names = json_own(pool, base_dtypes_describe(model, numerics));
    for (size_t i = 0; i < json_array_size(names); i++)
        text = pool_format(pool, "%s%s %s", text, i ? " and" : "", json_string_value(json_array_get(names, i)));
    return text;
}

void report_start(const TrainerConfig *config)
{
    Pool pool = {0};
    const TrainJob *job = config->job;
    const Backend *backend = config->backend;
    const World *world = config->world;
    const char *devices = pool_format(&pool, "of %d thread%s, %s kernels", backend->threads, plural(backend->threads),
                                      backend->kernels_name);
    if (backend_is_gpu(backend) && world->size == 1)
        devices = pool_format(&pool, "with %s", backend->gpu_model);
    else if (backend_is_gpu(backend))
        devices = pool_format(&pool, "with %s and %s", backend->gpu_model, world->uses_nccl ? "NCCL" : "MPI");
    log_notice(config->log, "%s parameters on %d rank%s %s, %s numerics, %s a rank",
               number_format_count(model_element_count(&job->model)).text, world->size, plural(world->size), devices,
               numerics_names[config->plan->numerics.choice],
               number_format_size(config->plan->peak_stage->peak_bytes).text);
    if (job->model.lora)
        log_notice(config->log, "LoRA has %s", lora_text(&pool, &job->model, config->plan->numerics));
    report_sources(config->log, job);
    for (int i = 0; i < job->recipe.curriculum.count; i++)
        stage_warn(config->log, &job->recipe.curriculum.stages[i], job->stage_models[i]);
    pool_free(&pool);
}

void report_stage(const TrainerConfig *config, int index)
{
    Pool pool = {0};
    const Curriculum *curriculum = &config->job->recipe.curriculum;
    const CurriculumStage *stage = &curriculum->stages[index];
    if (curriculum->count > 1)
        log_notice(config->log, "stage '%s': %lld steps of %s", stage->name, (long long)stage->steps,
                   batch_text(&pool, config->job->model.vision, stage));
    log_notice(config->log, "%s", layout_text(&pool, &config->plan->stages[index].layout.parallel));
    pool_free(&pool);
}

json_t *train_memory_describe(const TrainMemory *memory)
{
    const struct {
        const char *name;
        int64_t bytes;
    } parts[] = {
        {"weights", memory->state.weights + memory->state.reference},
        {"gradients", memory->state.gradients},
        {"optimizer", memory->state.moments},
        {"buffers", memory->state.buffers},
        {"activations", memory->activations},
        {"generation", memory->generation},
        {"data", memory->data},
        {"process", memory->process},
        {"total", train_memory_total(memory)},
    };
    json_t *object = json_object();
    for (int i = 0; i < COUNT_OF(parts); i++)
        json_object_set_new(object, parts[i].name, json_integer(parts[i].bytes));
    if (!memory->generation)
        json_object_del(object, "generation");
    return object;
}

int64_t job_known_steps(const TrainJob *job)
{
    const Curriculum *curriculum = &job->recipe.curriculum;
    for (int i = 0; i < curriculum->count; i++)
        if (!curriculum->stages[i].steps)
            return 0;
    return curriculum_steps(curriculum);
}

static json_t *stages_describe(const TrainJob *job, const TrainPlan *plan)
{
    json_t *stages = json_array();
    for (int i = 0; i < job->recipe.curriculum.count; i++) {
        const CurriculumStagePlan *stage = &plan->stages[i];
        json_t *reasons = json_array();
        for (int j = 0; j < stage->reasons.count; j++)
            json_array_append_new(reasons, json_string(stage->reasons.items[j]));
        json_array_append_new(stages, json_pack("{s:o,s:o,s:I,s:o}", "name",
                                                json_string_lossy(job->recipe.curriculum.stages[i].name), "parallel",
                                                fields_to_json(parallel_fields, &stage->layout.parallel), "peak_bytes",
                                                (json_int_t)stage->peak_bytes, "reasons", reasons));
    }
    return stages;
}

json_t *train_plan_describe(const TrainJob *job, const TrainPlan *plan)
{
    json_t *memory = json_array();
    for (int64_t index = 0; index < plan->peak_stage->layout.parallel.mesh.pipeline; index++)
        json_array_append_new(memory, train_memory_describe(&plan->peak_stage->memory[index]));
    json_t *object = json_object();
    json_object_set_new(object, "parallel", fields_to_json(parallel_fields, &plan->stages[0].layout.parallel));
    json_object_set_new(object, "numerics", json_string(numerics_names[plan->numerics.choice]));
    json_object_set_new(object, "parameters", json_integer(model_element_count(&job->model)));
    json_object_set_new(object, "trainable_parameters", json_integer(model_trainable_element_count(&job->model)));
    if (job->model.lora)
        json_object_set_new(object, "base_dtypes", base_dtypes_describe(&job->model, plan->numerics));
    json_object_set_new(object, "steps", job_known_steps(job) ? json_integer(job_known_steps(job)) : json_null());
    json_object_set_new(object, "curriculum_hash",
                        job->model_only ? json_null() : json_string(job->curriculum_hash.hex));
    json_object_set_new(object, "memory", memory);
    json_object_set_new(object, "peak_bytes", json_integer(plan->peak_stage->peak_bytes));
    json_object_set_new(object, "stages", stages_describe(job, plan));
    return object;
}

static void outcome_print(const Session *session, const TrainOutcome *outcome, int64_t steps)
{
    session_print(session, "%s%s at step %lld of %lld", outcome->step == steps ? "finished" : "stopped",
                  outcome->stopped_early ? " early" : "", (long long)outcome->step, (long long)steps);
    if (isfinite(outcome->loss))
        session_print(session, ", loss %.4f", outcome->loss);
    if (isfinite(outcome->validation_loss))
        session_print(session, ", val_loss %.4f", outcome->validation_loss);
    if (outcome->diverged_steps)
        session_print(session, ", %lld step%s diverged", (long long)outcome->diverged_steps,
                      plural(outcome->diverged_steps));
    session_print(session, "\nfingerprint %s\ncheckpoint %s\n", outcome->fingerprint.text, outcome->checkpoint);
}

void report_outcome(const Session *session, const TrainJob *job, const TrainPlan *plan, const TrainOutcome *outcome)
{
    const Backend *backend = session->backend;
    int64_t measured_peak =
        world_max(session->world, backend_is_gpu(backend) ? backend->memory_peak : host_memory_peak());
    int64_t steps = curriculum_steps(&job->recipe.curriculum);
    if (!session->json) {
        outcome_print(session, outcome, steps);
        return;
    }
    json_t *result = train_plan_describe(job, plan);
    json_object_set_new(result, "hardware", provenance_hardware(session->world, backend));
    json_object_set_new(result, "step", json_integer(outcome->step));
    json_object_set_new(result, "finished", json_boolean(outcome->step == steps || outcome->stopped_early));
    json_object_set_new(result, "stopped_early", json_boolean(outcome->stopped_early));
    json_object_set_new(result, "diverged_steps", json_integer(outcome->diverged_steps));
    json_object_set_new(result, "loss", json_real_or_null(outcome->loss));
    json_object_set_new(result, "val_loss", json_real_or_null(outcome->validation_loss));
    json_object_set_new(result, "fingerprint", json_string_lossy(outcome->fingerprint.text));
    json_object_set_new(result, "output", json_string_lossy(job->recipe.output));
    json_object_set_new(result, "checkpoint", json_string_lossy(outcome->checkpoint));
    json_object_set_new(result, "tokens_per_second", json_real_or_null(outcome->tokens_per_second));
    json_object_set_new(result, "mfu", json_real_or_null(outcome->mfu));
    json_object_set_new(result, "peak_flops_per_second", json_real_or_null(outcome->peak_flops));
    json_object_set_new(result, "data_wait_share", json_real_or_null(outcome->data_wait_fraction));
    json_object_set_new(result, "measured_peak_bytes",
                        isnan(outcome->tokens_per_second) ? json_null() : json_integer(measured_peak));
    session_print_json(session, result);
}
