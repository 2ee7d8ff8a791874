/* minx-audit lock: prints the lock file of this build, of a recipe or of a model. */
#include "launch/audit/commands.h"

#include <string.h>

#include "core/config/json.h"
#include "launch/common/lock_option.h"
#include "launch/common/open_model.h"
#include "launch/common/recipe_options.h"
#include "models/lock/run_lock.h"

typedef struct {
    const char *subject, *fork, *base;
    StringList overrides;
} LockSettings;

/* Recipes and models are both named by paths, and only a model is a folder, a file of weights or a name on the hub. */
static bool names_a_recipe(const char *subject)
{
    const char *extension = strrchr(subject, '.');
    return extension && !path_is_folder(subject) &&
           (strcasecmp(extension, ".yaml") == 0 || strcasecmp(extension, ".yml") == 0 ||
            (strcasecmp(extension, ".json") == 0 && !strstr(subject, ".index.json")));
}

static bool recipe_lock(const Session *session, const LockSettings *settings, json_t **lock, Error *error)
{
    TrainJob *job = POOL_NEW(session->pool, TrainJob, 1);
    bool read = recipe_load(session->pool, settings->subject, settings->overrides, &job->recipe, error);
    if (!world_all_ok(session->world, read, error))
        return false;
    if (settings->fork)
        job->recipe.fork = settings->fork;
    return job_resolve(session->pool, session->log, session->world, job, error) &&
           lock_of_run(session_lock_context(session), job, NULL, lock, error);
}

static bool model_lock(const Session *session, const LockSettings *settings, json_t **lock, Error *error)
{
    ModelSource source;
    Model model;
    ModelAssets *assets = POOL_NEW(session->pool, ModelAssets, 1);
    bool opened =
        model_open(session, (OpenModelOptions){settings->subject, settings->base}, &source, &model, assets, error);
    return world_all_ok(session->world, opened, error) &&
           lock_of_model(session_lock_context(session), &source, &model, assets, lock, error);
}

static bool lock_run(const Session *session, const void *raw_settings, Error *error)
{
    const LockSettings *settings = raw_settings;
    bool is_recipe = settings->subject && names_a_recipe(settings->subject);
    if (!is_recipe && (settings->fork || settings->overrides.count))
        return FAIL_INPUT(error, "--set and --fork go with a recipe, whose name ends in .yaml, .yml or .json");
    if (settings->base && (is_recipe || !settings->subject))
        return FAIL_INPUT(error, "--base goes with an adapter; a recipe has model.base");
    json_t *lock = NULL;
    bool ok = true;
    if (is_recipe)
        ok = recipe_lock(session, settings, &lock, error);
    else if (settings->subject)
        ok = model_lock(session, settings, &lock, error);
    else
        lock = lock_of_build(session_lock_context(session));
    if (!ok)
        return false;
    session_print_json_as(session, lock, JSON_INDENT(2));
    return true;
}

static const Field options[] = {
    {FIELD("RECIPE|MODEL", FIELD_STRING, offsetof(LockSettings, subject)),
     .help = "a recipe (*.yaml), or a model as minx-generate takes it; with neither, the build alone is locked"},
    SET_OPTION(LockSettings),
    {FIELD("--fork", FIELD_STRING, offsetof(LockSettings, fork)), .metavar = "CHECKPOINT", .help = "as for minx-train"},
    BASE_OPTION(LockSettings, base),
    {0},
};

const Program lock_command = {
    .name = "lock",
    .usage = "[RECIPE|MODEL] [OPTION]...",
    .summary = "Prints a lock of this build, and of a recipe's or a model's inputs.\n"
               "It has the versions of the source, compiler, libraries and operators, and digests of data, tokenizer "
               "and\nweights. Given it with --locked, the other programs refuse to run if any of them differs.",
    .examples = "  minx-audit lock >build.lock\n"
                "  minx-audit lock recipe.yaml >recipe.lock && minx-train recipe.yaml --locked recipe.lock\n"
                "  minx-audit lock runs/demo >model.lock && minx-serve runs/demo --locked model.lock\n",
    .options = options,
    .settings_size = sizeof(LockSettings),
    .needs_device = true,
    .run = lock_run,
};
