/* Compares a job with the recipe that a checkpoint saved. Each _compare function returns true if they agree. */
#include "models/training/checkpoint/resume_check.h"

#include <string.h>

#include "core/config/json.h"
#include "data/packing/packed_rows.h"
#include "data/sources/legacy_mismatch.h"
#include "models/families/lora_targets.h"
#include "models/families/registry.h"
#include "models/nn/lora_identity.h"
#include "models/training/config/freeze.h"
#include "models/training/config/job_model.h"
#include "models/training/preflight.h"
#include "models/weights/assets/generation_config.h"
#include "models/weights/sources/adapter.h"

typedef struct {
    Pool pool;
    const TrainJob *job;
    const TrainCheckpoint *checkpoint;
    Recipe saved_recipe;
    Model saved_model;
    Error *error;
    bool is_final; /* no change to the recipe would mend the difference */
} ResumeCheck;

/* Sets the error, and returns false. `detail` follows the key; without one, the message quotes the saved value. */
static bool key_differs(ResumeCheck *check, const char *key, const char *detail)
{
    const TrainCheckpoint *checkpoint = check->checkpoint;
    const Node *saved = node_find_nearest(checkpoint->recipe, key);
    if (!detail)
        detail = saved->text ? pool_format(&check->pool, "was %s", saved->text) : "was different";
    error_set(check->error, ERROR_INPUT, "%s %s in the %lld steps already trained in %s", key, detail,
              (long long)checkpoint->step, checkpoint->stored.folder);
    recipe_locate_error(&check->job->recipe, key, check->error);
    return false;
}

static bool node_text_is(const Node *node, const char *text)
{
    return node && node->text && strcmp(node->text, text) == 0;
}

static bool objects_compare(ResumeCheck *check, const char *path, json_t *current, const json_t *saved)
{
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (current, key, value)
        if (!json_equal(value, json_object_get(saved, key)))
            return key_differs(check, pool_format(&check->pool, "%s.%s", path, key), NULL);
    return true;
}

static bool added_tokens_agree(const ResumeCheck *check)
{
    StringList current = check->job->recipe.add_tokens;
    const Node *saved = node_get(node_get(check->checkpoint->recipe, "model"), "add_tokens");
    bool agree = current.count == (saved ? saved->count : 0);
    for (int i = 0; agree && i < current.count; i++)
        agree = node_text_is(saved->children[i], current.items[i]);
    return agree;
}

/* An earlier MINX fell back to the byte tokenizer for a pretrained model whose tokenizer it did not find. A fork of
 * such a run may use the right one. */
static bool tokenizers_compare(ResumeCheck *check, bool resumes)
{
    const TrainJob *job = check->job;
    const char *saved = manifest_tokenizer(check->checkpoint->stored.manifest);
    if (saved && strcmp(saved, model_assets_tokenizer_id(&job->assets)) == 0)
        return true;
    if (!added_tokens_agree(check))
        return key_differs(check, "model.add_tokens", "was different");
    bool fell_back_to_bytes = saved && strcmp(saved, TOKENIZER_BYTES) == 0 && check->checkpoint->started_from &&
                              !model_fits_byte_tokenizer(&job->model);
    if (fell_back_to_bytes && !resumes)
        return true;
    check->is_final = fell_back_to_bytes && !node_get(job->recipe.root, "tokenizer");
    if (!check->is_final)
        return key_differs(check, "tokenizer", NULL);
    key_differs(check, "tokenizer", "was bytes, and not the starting model's,");
    error_append(check->error, ": unless the recipe asked for bytes, an earlier MINX missed its vocab.json");
    return false;
}

/* A fork may change an adapter's dropout, which its weights do not depend on. */
static bool adapters_compare(ResumeCheck *check, const LoraConfig *saved, bool resumes)
{
    const Model *model = &check->job->model;
    if (!saved || !model->lora)
        return key_differs(check, "model.lora", saved ? "was set" : "was absent");
    if (!model_add_lora(&check->saved_model, saved, check->error))
        return false;
    const char *key = lora_first_difference(model, &check->saved_model);
    if (!key || (!resumes && strcmp(key, "dropout") == 0))
        return true;
    return key_differs(check, pool_format(&check->pool, "model.lora.%s", key), NULL);
}

static bool models_compare(ResumeCheck *check, const Node *saved_config, bool resumes)
{
    if (!model_from_config(&check->pool, saved_config, &check->saved_model, check->error))
        return false;
    json_t *settings = json_own(&check->pool, json_copy(check->job->model.settings));
    /* A fork initializes no weights. */
    if (!resumes)
        json_object_del(settings, "initializer_range");
    if (!tokenizers_compare(check, resumes) ||
        !objects_compare(check, "model.config", settings, check->saved_model.settings))
        return false;
    const LoraConfig *saved_lora = NULL;
    if (!manifest_read_lora(&check->pool, check->checkpoint->stored.manifest, &saved_lora, check->error))
        return false;
    if (saved_lora || check->job->model.lora)
        return adapters_compare(check, saved_lora, resumes);
    const Node *saved_freeze = node_get(node_get(check->checkpoint->recipe, "model"), "freeze");
    if (!model_freeze(&check->saved_model, saved_freeze, check->error))
        return false;
    if (!model_freezes_same_tensors(&check->job->model, &check->saved_model))
        return key_differs(check, "model.freeze", "froze other tensors");
    return true;
}

/* Compares with the saved recipe's model, which unlike the checkpoint's own config has no stage's overrides. */
static bool base_models_compare(ResumeCheck *check, bool resumes)
{
    const Node *recipe = check->checkpoint->recipe;
    const Node *config = node_get(node_get(recipe, "model"), "config");
    if (!config)
        return FAIL_NODE(recipe, check->error, "needs the key 'model.config'");
    return models_compare(check, config, resumes);
}

bool resume_check_model_has_moved(const TrainJob *job, const TrainCheckpoint *checkpoint)
{
    const Node *saved = checkpoint->started_from;
    if (checkpoint->forked_from || !saved || !job->recipe.from)
        return false;
    bool same_name = node_text_is(node_get(saved, "model"), job->source.name);
    bool same_revision = !job->source.revision || node_text_is(node_get(saved, "revision"), job->source.revision);
    return !same_name || !same_revision;
}

static bool pretrained_models_compare(ResumeCheck *check)
{
    const TrainJob *job = check->job;
    const Node *saved = check->checkpoint->started_from;
    if (check->checkpoint->forked_from || (!saved && !job->recipe.from))
        return true;
    if (!saved)
        return key_differs(check, "model.from", "was absent");
    if (!job->recipe.from)
        return key_differs(check, "model.from", NULL);
    if (!resume_check_model_has_moved(job, check->checkpoint))
        return true;
    NumberText fingerprint = job->initial_fingerprint;
    if (!fingerprint.text[0] && !preflight_initial_fingerprint(&(World){.size = 1}, job, &fingerprint, check->error))
        return false;
    return node_text_is(node_get(saved, "fingerprint"), fingerprint.text) || key_differs(check, "model.from", NULL);
}

static bool global_settings_compare(ResumeCheck *check)
{
    const Recipe *current = &check->job->recipe;
    const Recipe *saved = &check->saved_recipe;
    if (current->seed != saved->seed)
        return key_differs(check, "seed", NULL);
    if (current->data.packing != saved->data.packing)
        return key_differs(check, "data.packing", NULL);
    json_t *current_optimizer = json_own(&check->pool, optimizer_write(&current->optimizer));
    json_t *saved_optimizer = json_own(&check->pool, optimizer_write(&saved->optimizer));
    return objects_compare(check, "optimizer", current_optimizer, saved_optimizer);
}

/* For a source whose tokens differ though its settings do not. Returns false. */
static bool source_content_differs(ResumeCheck *check, const char *key, const DataSource *source)
{
    RecordedData recorded = {&check->saved_recipe.data, check->checkpoint->data};
    LegacyMismatch legacy = legacy_mismatch_find(&check->pool, &check->job->assets.tokenizer, source, false, recorded);
    check->is_final = legacy.is_certain;
    if (legacy.is_certain) {
        key_differs(check, key, "was misread");
        error_append(check->error, pool_format(&check->pool, ": an earlier MINX %s", legacy.cause));
        return false;
    }
    if (check->job->recipe.data.vision)
        key_differs(check, key, "had other text, images or processor settings, or another share held out,");
    else
        key_differs(check, key, "had other text, or another share held out,");
    if (legacy.cause)
        error_append(check->error,
                     pool_format(&check->pool, " (if its files are the same, an earlier MINX %s)", legacy.cause));
    return false;
}

static bool source_tokens_compare(ResumeCheck *check, const char *name)
{
    const Dataset *data = &check->job->recipe.data;
    const Node *recorded = check->checkpoint->data;
    const char *key = pool_format(&check->pool, "data.sources.%s", name);
    int index = dataset_find_source(data, name);
    if (index < 0)
        return key_differs(check, key, "is missing, but was used");
    const Node *saved_digest = node_get(node_get(node_get(recorded, "sources"), name), "sha256");
    if (node_text_is(saved_digest, data->sources[index].train.digest.hex))
        return true;
    const char *changed_key = dataset_changed_key(&check->pool, data, name, &check->saved_recipe.data, recorded);
    if (changed_key)
        return key_differs(check, changed_key, "was different");
    return source_content_differs(check, key, &data->sources[index]);
}

/* Dropping and truncating differ only where a record is too long. */
static bool overlong_compare(ResumeCheck *check, int stage, const DataSource *saved)
{
    const Recipe *recipe = &check->job->recipe;
    const DataSource *source = &recipe->data.sources[dataset_find_source(&recipe->data, saved->name)];
    bool truncates = source->overlong == OVERLONG_TRUNCATE;
    bool truncated = saved->overlong == OVERLONG_TRUNCATE;
    const PackedRows *rows = packed_rows_find(&source->train, stage_row_shape(&recipe->curriculum.stages[stage]));
    bool has_overlong_records = rows && rows->dropped + rows->truncated > 0;
    if (truncates == truncated || !has_overlong_records)
        return true;
    const char *key = pool_format(&check->pool, "data.sources.%s.overlong", source->name);
    return key_differs(check, key, truncated ? "was truncate" : "did not truncate");
}

static const char *stage_key(ResumeCheck *check, int stage, const char *key)
{
    return pool_format(&check->pool, "curriculum[%d].%s", stage, key);
}

static int64_t saved_mixture_share(const ResumeCheck *check, int stage, int source)
{
    const double *mixture = check->saved_recipe.curriculum.stages[stage].mixture;
    return mixture ? mixture_share(mixture, check->saved_recipe.data.names.count, source) : 0;
}

/* A mixture's shares have a fixed total, so a source that is new to it shows in the shares of the others. So may a
 * source whose size has changed, which is why the tokens are compared first. */
static bool stage_sources_compare(ResumeCheck *check, int stage)
{
    const Recipe *recipe = &check->job->recipe;
    const Dataset *saved = &check->saved_recipe.data;
    for (int i = 0; i < saved->names.count; i++) {
        if (!saved_mixture_share(check, stage, i))
            continue;
        if (!source_tokens_compare(check, saved->names.items[i]) || !overlong_compare(check, stage, &saved->sources[i]))
            return false;
    }
    for (int i = 0; i < saved->names.count; i++) {
        int index = dataset_find_source(&recipe->data, saved->names.items[i]);
        if (index < 0)
            continue;
        int64_t share = mixture_share(recipe->curriculum.stages[stage].mixture, recipe->data.names.count, index);
        if (share != saved_mixture_share(check, stage, i))
            return key_differs(check, stage_key(check, stage, "mixture"), NULL);
    }
    return true;
}

/* Two lr schedules may differ, as long as they agree on the steps that have been trained. */
static bool trained_lrs_agree(const CurriculumStage *current, const CurriculumStage *saved, int64_t trained_steps)
{
    if (current->steps == saved->steps && current->batch_size == saved->batch_size &&
        !fields_first_difference(lr_schedule_fields, &current->lr_schedule, &saved->lr_schedule))
        return true;
    for (int64_t step = 1; step <= trained_steps; step++)
        if (curriculum_stage_lr(current, step) != curriculum_stage_lr(saved, step))
            return false;
    return true;
}

/* Returns the key of a stage that would have changed its trained steps, or NULL. The stage in which the checkpoint lies
 * may get more steps, but a stage that the run has left may not. */
static const char *stage_differing_key(Pool *pool, const CurriculumStage *current, const CurriculumStage *saved,
                                       int64_t trained_steps, bool was_left)
{
    const char *objective_key = objective_differing_key(&current->objective, &saved->objective);
    if (objective_key)
        return pool_format(pool, "objective.%s", objective_key);
    if (current->sequence_length != saved->sequence_length)
        return "sequence_length";
    if (current->encoder_length != saved->encoder_length)
        return "encoder_length";
    if (current->batch_size != saved->batch_size)
        return "batch_size";
    if (current->steps < trained_steps || (was_left && current->steps > trained_steps))
        return "steps";
    if (trained_lrs_agree(current, saved, trained_steps))
        return NULL;
    const char *lr_key = fields_first_difference(lr_schedule_fields, &current->lr_schedule, &saved->lr_schedule);
    return lr_key ? pool_format(pool, "learning_rate.%s", lr_key) : "steps";
}

/* They end GRPO's samples. A job that an audit has made from a manifest does not know its own. */
static bool eos_tokens_compare(ResumeCheck *check)
{
    const json_t *current = check->job->assets.generation_config;
    const char *path = path_join(&check->pool, check->checkpoint->stored.folder, GENERATION_CONFIG_FILE);
    Node *stored = NULL;
    if (!current || !json_read(&check->pool, path, &stored, &(Error){0}))
        return true;
    const json_t *saved = json_own(&check->pool, json_from_node(stored));
    const json_t *ours = json_object_get(current, EOS_TOKEN_KEY), *theirs = json_object_get(saved, EOS_TOKEN_KEY);
    return (!ours && !theirs) || json_equal(ours, theirs) ||
           key_differs(check, "model.config." EOS_TOKEN_KEY, "or the chat template gave GRPO other EOS tokens");
}

static bool stage_compare(ResumeCheck *check, int stage, int64_t trained_steps, bool was_left)
{
    const Curriculum *curriculum = &check->job->recipe.curriculum;
    if (stage >= curriculum->count)
        return key_differs(check, "curriculum", "had more stages");
    const CurriculumStage *saved = &check->saved_recipe.curriculum.stages[stage];
    const Model *saved_model = NULL;
    if (!stage_model_build(&check->pool, &check->saved_model, saved, &saved_model, check->error))
        return false;
    const char *key = stage_differing_key(&check->pool, &curriculum->stages[stage], saved, trained_steps, was_left);
    if (!key && !json_equal(saved_model->settings, check->job->stage_models[stage]->settings))
        key = "model.rope_parameters";
    if (key)
        return key_differs(check, stage_key(check, stage, key), NULL);
    return stage_sources_compare(check, stage) &&
           (saved->objective.kind != OBJECTIVE_GRPO || eos_tokens_compare(check));
}

static bool curricula_compare(ResumeCheck *check)
{
    const Curriculum *saved = &check->saved_recipe.curriculum;
    if (check->checkpoint->step > curriculum_steps(saved))
        return FAIL_NODE(check->checkpoint->recipe, check->error, "ends before the checkpoint's step");
    CurriculumPosition last = curriculum_locate(saved, check->checkpoint->step);
    for (int stage = 0; stage <= last.stage; stage++) {
        bool was_left = stage < last.stage;
        int64_t trained_steps = was_left ? saved->stages[stage].steps : last.step;
        if (!stage_compare(check, stage, trained_steps, was_left))
            return false;
    }
    return true;
}

bool resume_check_model(const TrainJob *job, const TrainCheckpoint *checkpoint, Error *error)
{
    ResumeCheck check = {.job = job, .checkpoint = checkpoint, .error = error};
    /* A fork's model may be the parent's with or without the overrides of the stage that the checkpoint lies in. */
    bool ok = base_models_compare(&check, false) || models_compare(&check, checkpoint->config, false);
    pool_free(&check.pool);
    return ok;
}

bool resume_check(const TrainJob *job, const TrainCheckpoint *checkpoint, bool *is_final, Error *error)
{
    ResumeCheck check = {.job = job, .checkpoint = checkpoint, .error = error};
    bool ok = recipe_read(&check.pool, checkpoint->recipe, &check.saved_recipe, error) &&
              pretrained_models_compare(&check) && base_models_compare(&check, true) &&
              global_settings_compare(&check) && curricula_compare(&check);
    *is_final = check.is_final;
    pool_free(&check.pool);
    return ok;
}
