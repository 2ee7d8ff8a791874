#include "launch/audit/diff/diff.h"

#include "launch/audit/dossier/records.h"
#include "launch/common/opening.h"
#include "models/families/families.h"
#include "models/weights/processors.h"

/* As in every other program, a folder that holds both a model and a run stands for the model. */
static bool path_names_export(Pool *pool, const char *path)
{
    bool is_ours = run_holds_checkpoints(path) || path_exists(path_join(pool, path, METRICS_FILE));
    return !path_is_folder(path) || container_lies_in(path) ||
           (path_exists(path_join(pool, path, CONFIG_FILE)) && (!is_ours || tensor_folder_find(pool, path)));
}

static bool side_open(Diff *diff, const char *path, Side *side, Error *error)
{
    Pool *pool = diff->pool;
    *side = (Side){path, .is_export = path_names_export(pool, path)};
    side->is_bare = path_exists(path) && !path_is_folder(path) && !container_lies_in(path) &&
                    path_is_absent(path_join(pool, path_parent(pool, path), CONFIG_FILE));
    if (side->is_bare)
        return file_check_plain(path, error) && source_locate(pool, diff->session->log, "", path, &side->source, error);
    if (side->is_export)
        return model_open(diff->session, (Opening){path, .wants_tokenizer = true}, &side->source, &side->model,
                          &side->companions, error);
    const Dossier *dossier = &side->dossier;
    if (!dossier_open(pool, path, &side->dossier, error))
        return false;
    for (int i = 0; i < dossier->count; i++) {
        if (dossier->saved[i].fault && !dossier->is_run)
            return FAIL_INPUT(error, "%s", dossier->saved[i].fault);
        if (dossier->saved[i].fault)
            diff_note(diff, pool_format(pool, "passed over: %s", dossier->saved[i].fault));
    }
    side->is_trained = dossier->is_run || dossier->saved->trained;
    return true;
}

/* The newest step that both have saved. What was asked for by name is compared in any case. */
static void checkpoints_choose(Side sides[2])
{
    const Dossier *a = &sides[0].dossier;
    const Dossier *b = &sides[1].dossier;
    for (int i = a->count - 1; i >= 0; i--) {
        sides[0].saved = dossier_at(a, a->saved[i].step);
        sides[1].saved = dossier_at(b, a->saved[i].step);
        if (sides[0].saved && sides[1].saved)
            return;
    }
    for (int i = 0; i < 2; i++)
        sides[i].saved = a->is_run && b->is_run ? NULL : dossier_newest(&sides[i].dossier);
}

static bool saved_model_open(Diff *diff, Side *side, Error *error)
{
    Pool *pool = diff->pool;
    const Saved *saved = side->saved = saved_load(pool, side->saved);
    if (!saved->manifest)
        return FAIL_RUN(error, "%s", saved->fault);
    return saved_open_model(pool, saved, &side->source, &side->companions, error) &&
           model_from_config(pool, side->source.config, &side->model, error) &&
           processor_adopt(pool, &(Log){0}, &side->model, &side->source, NULL, &side->companions, error);
}

bool sides_open(Diff *diff, const char *const paths[2], Error *error)
{
    Side *sides = diff->sides;
    if (!side_open(diff, paths[0], &sides[0], error) || !side_open(diff, paths[1], &sides[1], error))
        return false;
    if (sides[0].is_bare && sides[1].is_bare)
        return FAIL_INPUT(error, "neither %s nor %s has a " CONFIG_FILE " beside it; put one there", paths[0],
                          paths[1]);
    checkpoints_choose(sides);
    for (int i = 0; i < 2; i++) {
        if (sides[i].is_export || sides[i].saved)
            continue;
        diff_note(diff, "no step has a checkpoint in both, so no tensors are compared");
        return diff_has_recipes(diff) || FAIL_INPUT(error, "%s holds no complete checkpoint", paths[i]);
    }
    diff->has_models = true;
    for (int i = 0; i < 2; i++)
        diff->has_models = diff->has_models && (sides[i].is_export || saved_model_open(diff, &sides[i], &diff->damage));
    for (int i = 0; i < 2; i++) {
        if (sides[i].is_bare) {
            sides[i].source.config = sides[!i].source.config;
            sides[i].model = sides[!i].model;
        }
    }
    return true;
}
