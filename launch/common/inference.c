#include "launch/common/inference.h"

#include "core/json.h"
#include "launch/common/opening.h"
#include "launch/common/outlook.h"
#include "launch/common/output_file.h"
#include "models/training/snapshot.h"
#include "parallel/links.h"

bool inference_choose_mesh(const Inference *inference, int ranks, MeshShape *shape, Error *error)
{
    const InferenceSettings *settings = &inference->settings;
    const Model *model = &inference->model;
    *shape = (MeshShape){1, settings->tensor, max_i64(1, settings->pipeline)};
    if (shape->tensor == AUTOMATIC)
        shape->tensor = placement_widest_tensor(model, max_i64(1, ranks / shape->pipeline));
    if (settings->fills_pipeline && settings->pipeline == AUTOMATIC)
        shape->pipeline = max_i64(1, ranks / shape->tensor);
    if (!placement_check_tensor(model, shape->tensor, error) ||
        !placement_check_pipeline(model, shape->pipeline, error))
        return false;
    long long group = mesh_shape_ranks(*shape);
    shape->data = ranks / group;
    return ranks % group == 0 ||
           FAIL_INPUT(error, "tensor %lld x pipeline %lld needs %lld ranks and this job has %d; use mpirun -n %lld",
                      (long long)shape->tensor, (long long)shape->pipeline, group, ranks, group);
}

Placement inference_place(const Inference *inference, Numerics numerics, Mesh mesh)
{
    Placement place = placement_create(inference->session->pool, &inference->model, numerics, mesh);
    /* No gradients travel. */
    place.mesh.shares_weights = NULL;
    return place;
}

static bool model_place(const InferenceSettings *settings, bool needs_tokenizer, Inference *inference, Error *error)
{
    const Session *session = inference->session;
    const World *world = session->world;
    Pool *pool = session->pool;
    Numerics numerics;
    MeshShape shape;
    const char *name = source_pin(pool, session->log, world, "", settings->model);
    if (!model_open(session, (Opening){name, .wants_tokenizer = needs_tokenizer}, &inference->source, &inference->model,
                    &inference->companions, error))
        return false;
    if (needs_tokenizer && vision_classifies(inference->model.vision))
        return FAIL_INPUT(
            error, "%s classifies images, and neither reads nor writes text; use it with minx-generate --image FILE",
            inference->name);
    if (needs_tokenizer && !inference->companions.has_tokenizer)
        return FAIL_INPUT(error, "%s holds no tokenizer; put the model's tokenizer.json %s, or give token ids",
                          inference->source.folder,
                          source_is_sealed(&inference->source) ? "beside the original and convert that again"
                                                               : "there");
    const Companions *companions = &inference->companions;
    if (needs_tokenizer && companions->vision &&
        !image_chat_open(pool, companions->vision, &companions->tokenizer, &inference->image_chat, error))
        return false;
    if (outlook_imagines(settings))
        return true;
    if (!inference_choose_mesh(inference, world->size, &shape, error) ||
        !numerics_choose(settings->numerics, world, session->backend, &numerics, error))
        return false;
    inference->place =
        inference_place(inference, numerics, mesh_reversed(mesh_create(shape, world->rank, world->transport)));
    return true;
}

static bool drift_check(const Inference *inference, const char *path, json_t *locked, Error *error)
{
    LockSite site = lock_site(inference->session);
    const ModelSource *source = json_object_get(locked, "weights") ? &inference->source : NULL;
    json_t *here = NULL;
    return lock_of_model(site, source, &inference->model, &inference->companions, &here, error) &&
           drift_refuse(site, path, locked, here, error);
}

/* Tiles would change which of cuBLAS's products are used, so only exact numerics are the same at every budget. */
static bool settings_settle(Inference *inference, Error *error)
{
    const Session *session = inference->session;
    InferenceSettings *settings = &inference->settings;
    if (outlook_imagines(settings) && !settings->dry_run)
        return FAIL_INPUT(error, "--hardware and --ranks go with --dry-run");
    if (settings->budget && settings->numerics == NUMERICS_FAST)
        return FAIL_INPUT(error, "--memory-budget needs exact numerics; drop one of the two");
    if (settings->budget)
        settings->numerics = NUMERICS_EXACT;
    if (!settings->events)
        return true;
    inference->journal = POOL_NEW(session->pool, Journal, 1);
    if (!output_file_check((OutputFile){"--events", settings->events, OUTPUT_EVENTS}, error) ||
        !journal_open(session->pool, session->log, settings->events, session->world->rank, inference->journal, error))
        return false;
    journal_note(inference->journal, "start", json_pack("{s:o}", "model", json_text(settings->model)));
    return true;
}

bool inference_open(const Session *session, const InferenceSettings *settings, bool needs_tokenizer,
                    Inference *inference, Error *error)
{
    *inference = (Inference){session, settings->model, .settings = *settings};
    if (!world_agree(session->world, settings_settle(inference, error), error))
        return false;
    settings = &inference->settings;
    json_t *locked = NULL;
    return locked_read(session, settings->locked, &locked, error) &&
           world_agree(session->world, model_place(settings, needs_tokenizer, inference, error), error) &&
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
    bool ok = world_agree(world, source_match_weights(pool, session->log, &inference->model, &inference->source, error),
                          error) &&
              mesh_connect(pool, world, session->backend, &inference->place.mesh, error) &&
              outlook_plan_here(inference, demand, outlook, error);
    if (ok)
        journal_note(inference->journal, "plan", outlook_describe(outlook));
    inference->unplanned = outlook->memory.unplanned;
    return ok && allotment_check(&outlook->memory, &outlook->plan, error);
}

static bool failure_note(const Inference *inference, const Error *error)
{
    journal_note(inference->journal, "failure", json_pack("{s:o}", "message", json_text(error->message)));
    return false;
}

bool inference_load(Inference *inference, DecoderPlan plan, Error *error)
{
    Outlook outlook = {0};
    return (inference_plan(inference, (Demand){.decoder = plan}, &outlook, error) &&
            (inference->settings.dry_run ||
             decoder_open(inference->session->pool, outlook.plan, &inference->decoder, error))) ||
           failure_note(inference, error);
}

bool inference_start_engine(Inference *inference, EngineLimits limits, Engine **engine, Error *error)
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
    return !model->context_is_fixed || length <= model->context_length ||
           FAIL_INPUT(error, "%s has %lld tokens and the model only %lld positions; shorten it", what,
                      (long long)length, (long long)model->context_length);
}

int64_t inference_trained_length(const Inference *inference)
{
    Pool pool = {0};
    Snapshot snapshot;
    Recipe recipe;
    Error converted;
    int64_t longest = 0;
    if (inference->source.checkpoint.manifest &&
        snapshot_open(&pool, inference->source.folder, &snapshot, &converted) && !snapshot.started_from &&
        recipe_read(&pool, snapshot.recipe, &recipe, &converted))
        for (int64_t i = 0, steps = snapshot.step; i < recipe.curriculum.count && steps > 0;
             steps -= recipe.curriculum.stages[i++].steps)
            longest = max_i64(longest, max_i64(recipe.curriculum.stages[i].sequence_length,
                                               recipe.curriculum.stages[i].encoder_length));
    pool_free(&pool);
    return longest;
}
