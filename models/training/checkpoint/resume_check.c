#include "models/training/checkpoint/resume_check.h"

#include <string.h>

#include "core/config/json.h"
#include "data/packing/packed_rows.h"
#include "data/sources/legacy_mismatch.h"
#include "models/families/registry.h"
#include "models/training/config/freeze.h"
#include "models/training/config/job_model.h"
#include "models/training/preflight.h"

typedef struct {
    Pool pool;
    const TrainJob *job;
    const TrainCheckpoint *snapshot;
    Recipe before;
    Model model_before;
    Error *error;
    bool is_final; /* no change to the recipe would mend the difference */
} Comparison;

/* `detail` follows the key. Without one, the message quotes the checkpoint's value. */
static bool change_refuse(Comparison *comparison, const char *key, const char *detail)
{
    const TrainCheckpoint *snapshot = comparison->snapshot;
    const Node *old = node_find_nearest(snapshot->recipe, key);
    if (!detail)
        detail = old->text ? pool_format(&comparison->pool, "was %s", old->text) : "was different";
    error_set(comparison->error, ERROR_INPUT, "%s %s in the %lld steps already trained in %s", key, detail,
              (long long)snapshot->step, snapshot->stored.folder);
    recipe_locate_error(&comparison->job->recipe, key, comparison->error);
    return false;
}

static bool objects_compare(Comparison *comparison, const char *path, json_t *now, const json_t *before)
{
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (now, key, value)
        if (!json_equal(value, json_object_get(before, key)))
            return change_refuse(comparison, pool_format(&comparison->pool, "%s.%s", path, key), NULL);
    return true;
}

/* An earlier MINX took bytes for a starting model whose tokenizer it did not find. A fork may take the right one. */
static bool tokenizers_compare(Comparison *comparison, bool resumes)
{
    const TrainJob *job = comparison->job;
    const char *before = manifest_tokenizer(comparison->snapshot->stored.manifest);
    bool fell_back = before && strcmp(before, TOKENIZER_BYTES) == 0 && comparison->snapshot->started_from &&
                     !model_fits_byte_tokenizer(&job->model);
    if ((before && strcmp(before, model_assets_tokenizer_id(&job->assets)) == 0) || (fell_back && !resumes))
        return true;
    comparison->is_final = fell_back && !node_get(job->recipe.root, "tokenizer");
    change_refuse(comparison, "tokenizer", comparison->is_final ? "was bytes, and not the starting model's," : NULL);
    if (comparison->is_final)
        error_append(comparison->error, ": unless the recipe asked for bytes, an earlier MINX missed its vocab.json");
    return false;
}

static bool models_compare(Comparison *comparison, const Node *config, bool resumes)
{
    if (!model_from_config(&comparison->pool, config, &comparison->model_before, comparison->error))
        return false;
    json_t *now = json_own(&comparison->pool, json_copy(comparison->job->model.settings));
    if (!resumes)
        json_object_del(now, "initializer_range");
    if (!tokenizers_compare(comparison, resumes))
        return false;
    const Node *freeze = node_get(node_get(comparison->snapshot->recipe, "model"), "freeze");
    return objects_compare(comparison, "model.config", now, comparison->model_before.settings) &&
           model_freeze(&comparison->model_before, freeze, comparison->error) &&
           (model_freezes_same_tensors(&comparison->job->model, &comparison->model_before) ||
            change_refuse(comparison, "model.freeze", "froze other tensors"));
}

static bool text_is(const Node *node, const char *text)
{
    return node && node->text && strcmp(node->text, text) == 0;
}

/* A model that has moved is known by its weights. */
static bool origins_compare(Comparison *comparison)
{
    const TrainJob *job = comparison->job;
    const Node *before = comparison->snapshot->started_from;
    if (comparison->snapshot->forked_from)
        return true;
    if (!before || !job->recipe.from)
        return !before == !job->recipe.from || change_refuse(comparison, "model.from", before ? NULL : "was absent");
    if (text_is(node_get(before, "model"), job->source.name) &&
        (!job->source.revision || text_is(node_get(before, "revision"), job->source.revision)))
        return true;
    NumberText first;
    return preflight_initial_fingerprint(job, &first, comparison->error) &&
           (text_is(node_get(before, "fingerprint"), first.text) || change_refuse(comparison, "model.from", NULL));
}

static bool settings_compare(Comparison *comparison)
{
    const Recipe *now = &comparison->job->recipe;
    const Recipe *before = &comparison->before;
    const char *key = now->seed != before->seed ? "seed"

                      : now->data.packing != before->data.packing ? "data.packing"
                                                                  : NULL;
    if (key)
        return change_refuse(comparison, key, NULL);
    return objects_compare(comparison, "optimizer", json_own(&comparison->pool, optimizer_write(&now->optimizer)),
                           json_own(&comparison->pool, optimizer_write(&before->optimizer)));
}

static const char *stage_key(Comparison *comparison, int stage, const char *key)
{
    return pool_format(&comparison->pool, "curriculum[%d].%s", stage, key);
}

static bool tokens_compare(Comparison *comparison, const char *name)
{
    const Dataset *now = &comparison->job->recipe.data;
    const Node *recorded = comparison->snapshot->data;
    const char *key = pool_format(&comparison->pool, "data.sources.%s", name);
    int index = dataset_find_source(now, name);
    if (index < 0)
        return change_refuse(comparison, key, "is missing, but was used");
    if (text_is(node_get(node_get(node_get(recorded, "sources"), name), "sha256"),
                now->sources[index].train.digest.hex))
        return true;
    const char *changed = dataset_changed_key(&comparison->pool, now, name, &comparison->before.data, recorded);
    if (changed)
        return change_refuse(comparison, changed, "was different");
    LegacyMismatch misreading =
        legacy_mismatch_find(&comparison->pool, &comparison->job->assets.tokenizer, &now->sources[index], false,
                             (RecordedData){&comparison->before.data, recorded});
    const char *other = now->vision ? "had other text, images or processor settings, or another share held out,"
                                    : "had other text, or another share held out,";
    change_refuse(comparison, key, misreading.is_certain ? "was misread" : other);
    comparison->is_final = misreading.is_certain;
    if (misreading.is_certain)
        error_append(comparison->error, pool_format(&comparison->pool, ": an earlier MINX %s", misreading.cause));
    else if (misreading.cause)
        error_append(
            comparison->error,
            pool_format(&comparison->pool, " (if its files are the same, an earlier MINX %s)", misreading.cause));
    return false;
}

static int64_t share_before(const Comparison *comparison, int stage, int source)
{
    const double *mixture = comparison->before.curriculum.stages[stage].mixture;
    return mixture ? mixture_share(mixture, comparison->before.data.names.count, source) : 0;
}

/* Dropping and truncating differ only where a record is too long. */
static bool overlong_compare(Comparison *comparison, int stage, const DataSource *before)
{
    const Recipe *now = &comparison->job->recipe;
    const DataSource *source = &now->data.sources[dataset_find_source(&now->data, before->name)];
    const PackedRows *pack = packed_rows_find(&source->train, stage_row_shape(&now->curriculum.stages[stage]));
    return (source->overlong == OVERLONG_TRUNCATE) == (before->overlong == OVERLONG_TRUNCATE) || !pack ||
           pack->dropped + pack->truncated == 0 ||
           change_refuse(comparison, pool_format(&comparison->pool, "data.sources.%s.overlong", source->name),
                         before->overlong == OVERLONG_TRUNCATE ? "was truncate" : "did not truncate");
}

/* Shares add up to the same total, so a source that is new to the mixture shows in those of the others. So may one
 * whose size has changed, which is why the tokens come first. */
static bool sources_compare(Comparison *comparison, int stage)
{
    const Recipe *now = &comparison->job->recipe;
    StringList names = comparison->before.data.names;
    for (int i = 0; i < names.count; i++)
        if (share_before(comparison, stage, i) &&
            !(tokens_compare(comparison, names.items[i]) &&
              overlong_compare(comparison, stage, &comparison->before.data.sources[i])))
            return false;
    for (int i = 0; i < names.count; i++) {
        int index = dataset_find_source(&now->data, names.items[i]);
        if (index >= 0 && share_before(comparison, stage, i) !=
                              mixture_share(now->curriculum.stages[stage].mixture, now->data.names.count, index))
            return change_refuse(comparison, stage_key(comparison, stage, "mixture"), NULL);
    }
    return true;
}

static bool rates_agree(const CurriculumStage *now, const CurriculumStage *before, int64_t trained)
{
    if (now->steps == before->steps && now->batch_size == before->batch_size &&
        !fields_first_difference(lr_schedule_fields, &now->lr_schedule, &before->lr_schedule))
        return true;
    for (int64_t step = 1; step <= trained; step++)
        if (curriculum_stage_lr(now, step) != curriculum_stage_lr(before, step))
            return false;
    return true;
}

static bool stage_compare(Comparison *comparison, int index, int64_t trained, bool left_behind)
{
    if (index >= comparison->job->recipe.curriculum.count)
        return change_refuse(comparison, "curriculum", "had more stages");
    const CurriculumStage *now = &comparison->job->recipe.curriculum.stages[index];
    const CurriculumStage *before = &comparison->before.curriculum.stages[index];
    const char *key = now->sequence_length != before->sequence_length                 ? "sequence_length"
                      : now->encoder_length != before->encoder_length                 ? "encoder_length"
                      : now->batch_size != before->batch_size                         ? "batch_size"
                      : now->steps < trained || (left_behind && now->steps > trained) ? "steps"
                                                                                      : NULL;
    if (!key && !rates_agree(now, before, trained)) {
        key = fields_first_difference(lr_schedule_fields, &now->lr_schedule, &before->lr_schedule);
        key = key ? pool_format(&comparison->pool, "learning_rate.%s", key) : "steps";
    }
    const Model *model = NULL;
    if (!stage_model_build(&comparison->pool, &comparison->model_before, before, &model, comparison->error))
        return false;
    if (!key && !json_equal(model->settings, comparison->job->stage_models[index]->settings))
        key = "model.rope_parameters";
    return key ? change_refuse(comparison, stage_key(comparison, index, key), NULL)
               : sources_compare(comparison, index);
}

static bool stages_compare(Comparison *comparison)
{
    const Curriculum *before = &comparison->before.curriculum;
    if (comparison->snapshot->step > curriculum_steps(before))
        return FAIL_NODE(comparison->snapshot->recipe, comparison->error, "ends before the checkpoint's step");
    CurriculumPosition last = curriculum_locate(before, comparison->snapshot->step);
    for (int i = 0; i <= last.stage; i++)
        if (!stage_compare(comparison, i, i < last.stage ? before->stages[i].steps : last.step, i < last.stage))
            return false;
    return true;
}

/* Before any stage's overrides, which the checkpoint's own config includes. */
static bool base_models_compare(Comparison *comparison, bool resumes)
{
    const Node *recipe = comparison->snapshot->recipe;
    const Node *config = node_get(node_get(recipe, "model"), "config");
    return config ? models_compare(comparison, config, resumes)
                  : FAIL_NODE(recipe, comparison->error, "needs the key 'model.config'");
}

bool resume_check_model(const TrainJob *job, const TrainCheckpoint *snapshot, Error *error)
{
    Comparison comparison = {.job = job, .snapshot = snapshot, .error = error};
    bool ok = base_models_compare(&comparison, false) || models_compare(&comparison, snapshot->config, false);
    pool_free(&comparison.pool);
    return ok;
}

bool resume_check(const TrainJob *job, const TrainCheckpoint *snapshot, bool *is_final, Error *error)
{
    Comparison comparison = {.job = job, .snapshot = snapshot, .error = error};
    bool ok = recipe_read(&comparison.pool, snapshot->recipe, &comparison.before, error) &&
              origins_compare(&comparison) && base_models_compare(&comparison, true) && settings_compare(&comparison) &&
              stages_compare(&comparison);
    *is_final = comparison.is_final;
    pool_free(&comparison.pool);
    return ok;
}
