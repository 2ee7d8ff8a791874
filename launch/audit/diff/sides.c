/* Opens the two sides of a comparison, and chooses the checkpoints to compare. */
#include "launch/audit/diff/diff.h"

#include "launch/audit/run_reader/manifest_checks.h"
#include "launch/common/open_model.h"
#include "models/weights/assets/processor_config.h"
#include "models/weights/checkpoint/best_checkpoint.h"
#include "models/weights/hub/hub.h"
#include "models/weights/sources/adapter.h"
#include "models/weights/sources/merged.h"

/* As in every other program, a folder that holds both a model and a run stands for the model. */
static bool path_names_export(Pool *pool, const char *path)
{
    bool is_run_or_checkpoint = path_is_run_or_checkpoint(path) || path_exists(path_join(pool, path, METRICS_FILE));
    return !path_is_folder(path) || path_is_container(path) ||
           (!is_run_or_checkpoint && path_exists(path_join(pool, path, ADAPTER_CONFIG_FILE))) ||
           (path_exists(path_join(pool, path, CONFIG_FILE)) &&
            (!is_run_or_checkpoint || hf_folder_find_weights(pool, path)));
}

static bool side_open(Diff *diff, const char *path, DiffSide *side, Error *error)
{
    Pool *pool = diff->pool;
    if (!path_resolve_best(pool, diff->session->log, &path, error))
        return false;
    *side = (DiffSide){.path = path, .is_export = path_names_export(pool, path)};
    side->is_weights_only = path_exists(path) && !path_is_folder(path) && !path_is_container(path) &&
                            path_is_absent(path_join(pool, path_parent(pool, path), CONFIG_FILE)) &&
                            path_is_absent(path_join(pool, path_parent(pool, path), ADAPTER_CONFIG_FILE));
    if (side->is_weights_only)
        return file_check_regular(path, error) &&
               source_locate(pool, diff->session->log, "", path, &side->source, error);
    if (side->is_export)
        return model_open(diff->session, (OpenModelOptions){.name = path, .needs_tokenizer = true}, &side->source,
                          &side->model, &side->assets, error);
    const RunReader *run = &side->run;
    if (!run_reader_open(pool, path, &side->run, error))
        return false;
    for (int i = 0; i < run->count; i++) {
        if (run->checkpoints[i].error && !run->is_run)
            return FAIL_INPUT(error, "%s", run->checkpoints[i].error);
        if (run->checkpoints[i].error)
            diff_note(diff, pool_format(pool, "passed over: %s", run->checkpoints[i].error));
    }
    side->is_trained = run->is_run || run->checkpoints->trained;
    return true;
}

/* Chooses the latest step that both sides have saved. Without one, two runs compare no tensors; but a checkpoint or an
 * export that was named directly is compared with the other side's latest. */
static void checkpoints_choose(DiffSide sides[2])
{
    const RunReader *a = &sides[0].run;
    const RunReader *b = &sides[1].run;
    for (int i = a->count - 1; i >= 0; i--) {
        sides[0].checkpoint = run_reader_at(a, a->checkpoints[i].step);
        sides[1].checkpoint = run_reader_at(b, a->checkpoints[i].step);
        if (sides[0].checkpoint && sides[1].checkpoint)
            return;
    }
    for (int i = 0; i < 2; i++)
        sides[i].checkpoint = a->is_run && b->is_run ? NULL : run_reader_latest(&sides[i].run);
}

static bool checkpoint_model_open(Diff *diff, DiffSide *side, Error *error)
{
    Pool *pool = diff->pool;
    const RunCheckpoint *checkpoint = run_checkpoint_load(pool, side->checkpoint);
    side->checkpoint = checkpoint;
    if (!checkpoint->manifest)
        return FAIL_RUN(error, "%s", checkpoint->error);
    return run_checkpoint_open_model(pool, checkpoint, &side->source, &side->assets, error) &&
           source_build_model(pool, &side->source, &side->model, error) &&
           processor_config_load(pool, &(Log){0}, &side->model, &side->source, NULL, &side->assets, error);
}

/* Beside a whole model that is no run, an adapter stands for its merge. */
static bool adapter_merge(Diff *diff, DiffSide *side, const DiffSide *other, Error *error)
{
    const Session *session = diff->session;
    ModelSource *source = &side->source;
    if (!source->lora || other->source.lora || other->is_trained)
        return true;
    BaseChoice recorded = {.option = "minx-convert --base, and compare the result"};
    return (source->base || source_open_base(diff->pool, session->log, recorded, source, error)) &&
           source_match_weights(diff->pool, session->log, &side->model, source, error) &&
           source_verify(diff->pool, session->log, &(World){.size = 1}, source, error) &&
           source_merge(diff->pool, session->world->threads, source, &side->model, error);
}

bool diff_open_sides(Diff *diff, const char *const paths[2], Error *error)
{
    DiffSide *sides = diff->sides;
    if (!side_open(diff, paths[0], &sides[0], error) || !side_open(diff, paths[1], &sides[1], error))
        return false;
    if (sides[0].is_weights_only && sides[1].is_weights_only)
        return FAIL_INPUT(error, "neither %s nor %s has a " CONFIG_FILE " beside it; put one there", paths[0],
                          paths[1]);
    checkpoints_choose(sides);
    for (int i = 0; i < 2; i++) {
        if (sides[i].is_export || sides[i].checkpoint)
            continue;
        diff_note(diff, "no step has a checkpoint in both, so no tensors are compared");
        return diff_has_recipes(diff) || FAIL_INPUT(error, "%s holds no complete checkpoint", paths[i]);
    }
    diff->has_models = true;
    for (int i = 0; i < 2; i++)
        diff->has_models =
            diff->has_models && (sides[i].is_export || checkpoint_model_open(diff, &sides[i], &diff->damage));
    for (int i = 0; i < 2; i++)
        diff->has_models = diff->has_models && adapter_merge(diff, &sides[i], &sides[1 - i], &diff->damage);
    for (int i = 0; i < 2; i++) {
        if (sides[i].is_weights_only) {
            sides[i].source.config = sides[1 - i].source.config;
            sides[i].model = model_without_adapter(&sides[1 - i].model);
        }
    }
    return true;
}
