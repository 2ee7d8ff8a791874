/* Decides what `model.from` and `model.base` stand for once a run has begun, when either may have moved on or gone. */
#include "models/training/config/job_source.h"

#include <string.h>

#include "models/families/lora_targets.h"
#include "models/families/registry.h"
#include "models/nn/lora_identity.h"
#include "models/training/checkpoint/fork_parent.h"
#include "models/training/checkpoint/start_point.h"
#include "models/weights/sources/adapter.h"
#include "models/weights/sources/base_record.h"

/* Returns the checkpoint whose base the job must have, or NULL. */
static const Checkpoint *base_recorder_find(Pool *pool, const TrainJob *job)
{
    if (job->base_recorded_in)
        return job->base_recorded_in;
    TrainCheckpoint *checkpoint = POOL_NEW(pool, TrainCheckpoint, 1);
    bool found = start_point_peek(pool, &job->recipe, checkpoint) && node_get(checkpoint->stored.manifest, BASE_KEY);
    return found ? &checkpoint->stored : NULL;
}

/* Returns whether `path` is the recorded base, or the run of which that is a checkpoint. */
static bool path_names_recorded_base(Pool *pool, const char *path, const Checkpoint *recorder)
{
    const Node *record = recorder ? node_get(recorder->manifest, BASE_KEY) : NULL;
    return node_get(record, "index_sha256") && (path_is_absent(path) || path_is_run_or_checkpoint(path)) &&
           fork_names_checkpoint(pool, path, node_get_string(record, "name", ""));
}

/* Opens the base of an adapter. A run keeps the one that it began with, though a branch or a run has moved on. */
static bool base_open(Pool *pool, Log *log, const TrainJob *job, ModelSource *source, Error *error)
{
    const Node *given = node_get(job->recipe.model_node, "base");
    const Checkpoint *recorder = source->lora ? base_recorder_find(pool, job) : NULL;
    BaseChoice choice = {.option = "model.base", .recorded_in = recorder};
    if (given && !(source->lora &&
                   path_names_recorded_base(pool, path_expand_user(pool, given->folder, given->text), recorder))) {
        choice.folder = given->folder;
        choice.name = given->text;
    }
    return source_open_base(pool, log, choice, source, error);
}

static bool from_open(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    const Recipe *recipe = &job->recipe;
    const char *folder = node_get(recipe->model_node, "from")->folder;
    const Checkpoint *recorder = recipe->lora ? base_recorder_find(pool, job) : NULL;
    if (path_names_recorded_base(pool, path_expand_user(pool, folder, recipe->from), recorder))
        return base_record_open(pool, log, recorder, &job->source, error) &&
               base_open(pool, log, job, &job->source, error);
    if (!source_open(pool, log, folder, recipe->from, NULL, &job->source, error))
        return false;
    if (recipe->lora && !job->source.lora)
        base_pin_name(pool, &job->source);
    return base_open(pool, log, job, &job->source, error);
}

/* Opens the run's own newest checkpoint, and returns the name of the model that the run started from, or NULL. */
static const char *own_checkpoint_open(Pool *pool, Log *log, const TrainJob *job, ModelSource *source)
{
    const char *run = job->recipe.output;
    if (!path_is_folder(run) || !source_open(pool, log, "", run, NULL, source, &(Error){0}) ||
        !base_open(pool, log, job, source, &(Error){0}))
        return NULL;
    return node_get_string(node_get(source->checkpoint.manifest, "started_from"), "model", NULL);
}

/* Returns whether a LoRA run's `model.from` was its base, and not an adapter. */
static bool from_was_base(Pool *pool, const Checkpoint *recorder)
{
    const Node *record = node_get(recorder->manifest, BASE_KEY);
    ModelSource base = {.name = node_get_string(record, "name", ""),
                        .revision = node_get_string(record, "revision", NULL)};
    const Node *model = node_get(node_get(recorder->manifest, "recipe"), "model");
    return strcmp(node_get_string(model, "from", ""), source_pinned_name(pool, &base)) == 0;
}

/* Once it has a checkpoint, a run goes on without `model.from`, unless that is a LoRA base. */
static bool source_find(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    Recipe *recipe = &job->recipe;
    if (from_open(pool, log, job, error)) {
        recipe->from = source_pinned_name(pool, &job->source);
        return true;
    }
    ModelSource own;
    const char *started_from = own_checkpoint_open(pool, log, job, &own);
    if (!started_from) {
        node_prefix_path(node_get(recipe->model_node, "from"), error);
        const Checkpoint *recorder = base_recorder_find(pool, job);
        if (!job->source.lora && recorder && from_was_base(pool, recorder))
            error_append(error, ". A LoRA checkpoint does not hold its base, so the run cannot go on without it");
        return false;
    }
    log_notice(log, "going on without model.from: %s", error->message);
    job->source = own;
    job->source.name = started_from;
    recipe->from = started_from;
    return true;
}

bool job_open_source(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    if (!source_find(pool, log, job, error))
        return false;
    if (job->recipe.base)
        job->recipe.base = source_pinned_name(pool, job->source.base);
    return true;
}

static bool adapted_model_build(Pool *pool, const Node *config, const LoraConfig *lora, Model *model, Error *error)
{
    return model_from_config(pool, config, model, error) && model_add_lora(model, lora, error);
}

/* Only the keys that the recipe gives count, and only by their effect. */
static bool given_keys_check(Pool *pool, const TrainJob *job, const Node *config, Error *error)
{
    const Node *given = job->recipe.lora_node;
    LoraConfig wanted = *job->source.lora;
    for (const Field *field = lora_fields; field->key; field++)
        if (node_get(given, field->key) && !field_read(node_get(given, field->key), field, &wanted, error))
            return false;
    Model own, with_given;
    if (!adapted_model_build(pool, config, job->source.lora, &own, error) ||
        !adapted_model_build(pool, config, &wanted, &with_given, error))
        return false;
    const char *key = lora_first_difference(&own, &with_given);
    return !key || FAIL_NODE(given, error,
                             "differs in its %s from the adapter %s, which goes on training as it is; remove that, or "
                             "merge the adapter with minx-convert and start a new one on the result",
                             key, job->source.name);
}

bool job_adopt_adapter(Pool *pool, TrainJob *job, const Node *config, Error *error)
{
    Recipe *recipe = &job->recipe;
    const ModelSource *source = &job->source;
    if (!source->lora)
        return true;
    if (recipe->freeze)
        return FAIL_NODE(recipe->freeze, error, "cannot be used with the adapter %s, whose base is frozen already",
                         source->name);
    if (source->peft && source->peft->frozen_table)
        return FAIL_INPUT(error,
                          "%s holds a %s of its own, which MINX cannot keep frozen; to train that too, name it in "
                          "modules_to_save",
                          source->name, source->peft->frozen_table);
    if (recipe->lora_node && !given_keys_check(pool, job, config, error))
        return false;
    recipe->lora = source->lora;
    return true;
}
