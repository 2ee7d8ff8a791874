/* From the command line to a running engine or scorer: open the model, plan, load the weights. */
#include "launch/common/inference/inference.h"

#include "core/config/json.h"
#include "launch/common/inference/plan_report.h"
#include "launch/common/inference/planning.h"
#include "launch/common/open_model.h"
#include "launch/common/output_file.h"
#include "models/inference/events.h"
#include "models/inference/model_loader.h"
#include "models/training/checkpoint/train_checkpoint.h"
#include "parallel/communicators.h"

static bool settings_resolve(InferenceSettings *settings, Error *error)
{
    if (inference_settings_simulate_ranks(settings) && !settings->dry_run)
        return FAIL_INPUT(error, "--hardware and --ranks go with --dry-run");
    /* Streaming in tiles would change which of cuBLAS's matmuls are used. So only exact numerics give the same result
     * at every budget. */
    if (settings->memory_budget && settings->numerics == NUMERICS_FAST)
        return FAIL_INPUT(error, "--memory-budget needs exact numerics; drop one of the two");
    if (settings->memory_budget)
        settings->numerics = NUMERICS_EXACT;
    return true;
}

static bool events_open(Inference *inference, Error *error)
{
    const Session *session = inference->session;
    const char *path = inference->settings.events;
    if (!path)
        return true;
    inference->event_log = POOL_NEW(session->pool, EventLog, 1);
    if (!output_file_check((OutputFile){.option = "--events", .path = path, .kind = OUTPUT_EVENTS}, error) ||
        !event_log_open(session->pool, session->log, path, session->world->rank, inference->event_log, error))
        return false;
    event_log_write(inference->event_log, "start", json_pack("{s:o}", "model", json_string_lossy(inference->name)));
    return true;
}

/* Makes sure that the model can read text. */
static bool text_input_open(Inference *inference, Error *error)
{
    const ModelAssets *assets = &inference->assets;
    if (vision_is_classifier(inference->model.vision))
        return FAIL_INPUT(
            error, "%s classifies images, and neither reads nor writes text; use it with minx-generate --image FILE",
            inference->name);
    if (!assets->has_tokenizer) {
        const char *where =
            source_has_digests(&inference->source) ? "beside the original and convert that again" : "there";
        return FAIL_INPUT(error, "%s holds no tokenizer; put the model's tokenizer.json %s, or give token ids",
                          inference->source.folder, where);
    }
    if (!assets->vision)
        return true;
    return image_chat_open(inference->session->pool, assets->vision, &assets->tokenizer, &inference->image_chat, error);
}

static bool model_open_and_place(Inference *inference, bool needs_tokenizer, Error *error)
{
    const Session *session = inference->session;
    OpenModelOptions options = {
        .name = source_pin_revision(session->pool, session->log, session->world, "", inference->settings.model),
        .base = inference->settings.base,
        .needs_tokenizer = needs_tokenizer,
    };
    if (!model_open(session, options, &inference->source, &inference->model, &inference->assets, error))
        return false;
    if (needs_tokenizer && !text_input_open(inference, error))
        return false;
    return inference_settings_simulate_ranks(&inference->settings) || inference_place(inference, error);
}

static bool lock_check(const Inference *inference, json_t *lock, Error *error)
{
    LockContext context = session_lock_context(inference->session);
    const ModelSource *weights = json_object_get(lock, "weights") ? &inference->source : NULL;
    json_t *actual = NULL;
    return lock_of_model(context, weights, &inference->model, &inference->assets, &actual, error) &&
           lock_drift_check(context, inference->settings.locked, lock, actual, error);
}

bool inference_open(const Session *session, const InferenceSettings *settings, bool needs_tokenizer,
                    Inference *inference, Error *error)
{
    *inference = (Inference){.session = session, .settings = *settings, .name = settings->model};
    bool ok = settings_resolve(&inference->settings, error) && events_open(inference, error);
    json_t *lock = NULL;
    if (!world_all_ok(session->world, ok, error) || !lock_option_read(session, settings->locked, &lock, error))
        return false;
    if (!world_all_ok(session->world, model_open_and_place(inference, needs_tokenizer, error), error))
        return false;
    return !lock || lock_check(inference, lock, error);
}

static bool plan_check_fits(const Inference *inference, EngineConfig config, Error *error)
{
    if (inference_plan_check_fits(&inference->plan, error))
        return true;
    inference_suggest_expert(inference, config, error);
    return false;
}

static bool dry_run(Inference *inference, EngineConfig config, Error *error)
{
    const Session *session = inference->session;
    bool ok = source_assume_weights(session->pool, session->log, &inference->model, &inference->source, error);
    if (!world_all_ok(session->world, ok, error))
        return false;
    if (inference_settings_simulate_ranks(&inference->settings))
        ok = inference_plan_simulated(inference, config, error);
    else
        ok = inference_place_to_fit(inference, config, error) && inference_plan_here(inference, config, error);
    if (!ok)
        return false;
    inference_plan_print(session, &inference->plan);
    return plan_check_fits(inference, config, error);
}

static bool plan_and_load(Inference *inference, EngineConfig config, Weights **weights, Error *error)
{
    const Session *session = inference->session;
    bool ok = source_match_weights(session->pool, session->log, &inference->model, &inference->source, error);
    if (!world_all_ok(session->world, ok, error) || !inference_place_to_fit(inference, config, error) ||
        !communicators_open(session->pool, session->world, session->backend, &inference->placement.mesh, error) ||
        !inference_plan_here(inference, config, error))
        return false;
    event_log_write(inference->event_log, "plan", inference_plan_to_json(&inference->plan));
    return plan_check_fits(inference, config, error) &&
           model_loader_load(session->pool, &inference->plan, weights, error);
}

/* Opens `*engine` for TASK_GENERATE, and `*scorer` for any other task. */
static bool task_start(Inference *inference, EngineConfig config, Engine **engine, Scorer *scorer, Error *error)
{
    Pool *pool = inference->session->pool;
    const InferencePlan *plan = &inference->plan;
    if (inference->settings.dry_run)
        return dry_run(inference, config, error);
    Weights *weights = NULL;
    if (!plan_and_load(inference, config, &weights, error))
        return false;
    bool ok = config.task == TASK_GENERATE ? engine_open(pool, plan, weights, engine, error)
                                           : scorer_open(pool, plan, weights, scorer, error);
    if (ok)
        run_events_begin(pool, plan, weights);
    return ok;
}

static bool failure_event_write(const Inference *inference, const Error *error)
{
    event_log_write(inference->event_log, "failure", json_pack("{s:o}", "message", json_string_lossy(error->message)));
    return false;
}

bool inference_start_engine(Inference *inference, EngineConfig config, Engine **engine, Error *error)
{
    ASSERT(config.task == TASK_GENERATE);
    return task_start(inference, config, engine, NULL, error) || failure_event_write(inference, error);
}

bool inference_start_scorer(Inference *inference, EngineConfig config, Scorer *scorer, Error *error)
{
    ASSERT(config.task != TASK_GENERATE);
    return task_start(inference, config, NULL, scorer, error) || failure_event_write(inference, error);
}

bool inference_check_length(const Inference *inference, const char *what, int64_t length, Error *error)
{
    const Model *model = &inference->model;
    if (model->has_learned_positions && length > model->context_length)
        return FAIL_INPUT(error, "%s has %lld tokens and the model only %lld positions; shorten it", what,
                          (long long)length, (long long)model->context_length);
    return true;
}

/* Returns the longest sequence of the curriculum stages that the first `steps` have reached. */
static int64_t curriculum_max_length(const Curriculum *curriculum, int64_t steps)
{
    int64_t max_length = 0;
    for (int i = 0; i < curriculum->count && steps > 0; i++) {
        const CurriculumStage *stage = &curriculum->stages[i];
        max_length = max_i64(max_length, max_i64(stage->sequence_length, stage->encoder_length));
        steps -= stage->steps;
    }
    return max_length;
}

int64_t inference_trained_length(const Inference *inference)
{
    if (!inference->source.checkpoint.manifest)
        return 0;
    Pool pool = {0};
    TrainCheckpoint checkpoint;
    Recipe recipe;
    Error ignored; /* a converted checkpoint has no recipe */
    bool is_from_scratch = train_checkpoint_open(&pool, inference->source.folder, &checkpoint, &ignored) &&
                           !checkpoint.started_from && recipe_read(&pool, checkpoint.recipe, &recipe, &ignored);
    int64_t length = is_from_scratch ? curriculum_max_length(&recipe.curriculum, checkpoint.step) : 0;
    pool_free(&pool);
    return length;
}
