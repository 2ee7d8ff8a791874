#include "launch/common/inference/inference.h"

#include "core/config/json.h"
#include "launch/common/inference/dry_run.h"
#include "launch/common/open_model.h"
#include "launch/common/output_file.h"
#include "models/training/checkpoint/train_checkpoint.h"
#include "parallel/communicators.h"

bool inference_choose_mesh(const Inference *inference, int ranks, MeshShape *shape, Error *error)
{
    const InferenceSettings *settings = &inference->settings;
    const Model *model = &inference->model;
    *shape = (MeshShape){1, settings->tensor, max_i64(1, settings->pipeline)};
    if (shape->tensor == AUTOMATIC)
        shape->tensor = placement_max_tp_size(model, max_i64(1, ranks / shape->pipeline));
    if (settings->pipeline_uses_all_ranks && settings->pipeline == AUTOMATIC)
        shape->pipeline = max_i64(1, ranks / shape->tensor);
    if (!placement_check_tensor(model, shape->tensor, error) ||
        !placement_check_pipeline(model, shape->pipeline, error))
        return false;
    long long group = mesh_shape_world_size(*shape);
    shape->data = ranks / group;
    return ranks % group == 0 ||
           FAIL_INPUT(error, "tensor %lld x pipeline %lld needs %lld ranks and this job has %d; use mpirun -n %lld",
                      (long long)shape->tensor, (long long)shape->pipeline, group, ranks, group);
}

Placement inference_placement(const Inference *inference, Numerics numerics, Mesh mesh)
{
    Placement place = placement_create(inference->session->pool, &inference->model, numerics, mesh);
    /* No gradients travel. */
    place.mesh.has_tied_weights_with = NULL;
    return place;
}

static bool model_place(const InferenceSettings *settings, bool needs_tokenizer, Inference *inference, Error *error)
{
    const Session *session = inference->session;
    const World *world = session->world;
    Pool *pool = session->pool;
    Numerics numerics;
    MeshShape shape;
    const char *name = source_pin_revision(pool, session->log, world, "", settings->model);
    if (!model_open(session, (OpenModelOptions){.name = name, .needs_tokenizer = needs_tokenizer}, &inference->source,
                    &inference->model, &inference->assets, error))
        return false;
    if (needs_tokenizer && vision_is_classifier(inference->model.vision))
        return FAIL_INPUT(
            error, "%s classifies images, and neither reads nor writes text; use it with minx-generate --image FILE",
            inference->name);
    if (needs_tokenizer && !inference->assets.has_tokenizer)
        return FAIL_INPUT(error, "%s holds no tokenizer; put the model's tokenizer.json %s, or give token ids",
                          inference->source.folder,
                          source_has_digests(&inference->source) ? "beside the original and convert that again"
                                                                 : "there");
    const ModelAssets *companions = &inference->assets;
    if (needs_tokenizer && companions->vision &&
        !image_chat_open(pool, companions->vision, &companions->tokenizer, &inference->image_chat, error))
        return false;
    if (outlook_imagines(settings))
        return true;
    if (!inference_choose_mesh(inference, world->size, &shape, error) ||
        !numerics_choose(settings->numerics, world, session->backend, &numerics, error))
        return false;
    inference->placement = inference_placement(
        inference, numerics, mesh_reverse_pipeline(mesh_create(shape, world->rank, world->transport)));
    return true;
}

static bool drift_check(const Inference *inference, const char *path, json_t *locked, Error *error)
{
    LockContext site = session_lock_site(inference->session);
    const ModelSource *source = json_object_get(locked, "weights") ? &inference->source : NULL;
    json_t *here = NULL;
    return lock_of_model(site, source, &inference->model, &inference->assets, &here, error) &&
           lock_drift_check(site, path, locked, here, error);
}

/* Tiles would change which of cuBLAS's products are used, so only exact numerics are the same at every budget. */
static bool settings_settle(Inference *inference, Error *error)
{
    const Session *session = inference->session;
    InferenceSettings *settings = &inference->settings;
    if (outlook_imagines(settings) && !settings->dry_run)
        return FAIL_INPUT(error, "--hardware and --ranks go with --dry-run");
    if (settings->memory_budget && settings->numerics == NUMERICS_FAST)
        return FAIL_INPUT(error, "--memory-budget needs exact numerics; drop one of the two");
    if (settings->memory_budget)
        settings->numerics = NUMERICS_EXACT;
    if (!settings->events)
        return true;
    inference->event_log = POOL_NEW(session->pool, EventLog, 1);
    if (!output_file_check((OutputFile){"--events", settings->events, OUTPUT_EVENTS}, error) ||
        !event_log_open(session->pool, session->log, settings->events, session->world->rank, inference->event_log,
                        error))
        return false;
    event_log_write(inference->event_log, "start", json_pack("{s:o}", "model", json_string_lossy(settings->model)));
    return true;
}

bool inference_open(const Session *session, const InferenceSettings *settings, bool needs_tokenizer,
                    Inference *inference, Error *error)
{
    *inference = (Inference){.session = session, .name = settings->model, .settings = *settings};
    if (!world_all_ok(session->world, settings_settle(inference, error), error))
        return false;
    settings = &inference->settings;
    json_t *locked = NULL;
    return lock_option_read(session, settings->locked, &locked, error) &&
           world_all_ok(session->world, model_place(settings, needs_tokenizer, inference, error), error) &&
           (!locked || drift_check(inference, settings->locked, locked, error));
}

/* Plans, and unless this is a dry run, makes sure that the plan can be carried out. */
static bool inference_plan(Inference *inference, Demand demand, Outlook *outlook, Error *error)
{
    const Session *session = inference->session;
    const World *world = session->world;
    Pool *pool = session->pool;
    if (inference->settings.dry_run)
        return outlook_report(inference, demand, error);
    bool ok =
        world_all_ok(world, source_match_weights(pool, session->log, &inference->model, &inference->source, error),
                     error) &&
        communicators_open(pool, world, session->backend, &inference->placement.mesh, error) &&
        outlook_plan_here(inference, demand, outlook, error);
    if (ok)
        event_log_write(inference->event_log, "plan", outlook_describe(outlook));
    inference->spare_memory = outlook->memory.unplanned;
    return ok && allotment_check(&outlook->memory, &outlook->plan, error);
}

static bool failure_note(const Inference *inference, const Error *error)
{
    event_log_write(inference->event_log, "failure", json_pack("{s:o}", "message", json_string_lossy(error->message)));
    return false;
}

bool inference_load(Inference *inference, DecoderPlan plan, Error *error)
{
    Outlook outlook = {0};
    return (inference_plan(inference, (Demand){.decoder = plan}, &outlook, error) &&
            (inference->settings.dry_run ||
             scorer_open(inference->session->pool, outlook.plan, &inference->scorer, error))) ||
           failure_note(inference, error);
}

bool inference_start_engine(Inference *inference, EngineConfig limits, Engine **engine, Error *error)
{
    Outlook outlook = {0};
    return (inference_plan(inference, (Demand){limits}, &outlook, error) &&
            (inference->settings.dry_run ||
             engine_open(inference->session->pool, outlook.plan, outlook.limits, engine, error))) ||
           failure_note(inference, error);
}

bool inference_check_length(const Inference *inference, const char *what, int64_t length, Error *error)
{
    const Model *model = &inference->model;
    return !model->has_learned_positions || length <= model->context_length ||
           FAIL_INPUT(error, "%s has %lld tokens and the model only %lld positions; shorten it", what,
                      (long long)length, (long long)model->context_length);
}

int64_t inference_trained_length(const Inference *inference)
{
    Pool pool = {0};
    TrainCheckpoint snapshot;
    Recipe recipe;
    Error converted;
    int64_t longest = 0;
    if (inference->source.checkpoint.manifest &&
        train_checkpoint_open(&pool, inference->source.folder, &snapshot, &converted) && !snapshot.started_from &&
        recipe_read(&pool, snapshot.recipe, &recipe, &converted))
        for (int64_t i = 0, steps = snapshot.step; i < recipe.curriculum.count && steps > 0;
             steps -= recipe.curriculum.stages[i++].steps)
            longest = max_i64(longest, max_i64(recipe.curriculum.stages[i].sequence_length,
                                               recipe.curriculum.stages[i].encoder_length));
    pool_free(&pool);
    return longest;
}
