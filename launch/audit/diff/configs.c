/* Compares everything but metrics and tensors: recipes, data, environments, model configs and assets. */
#include "launch/audit/diff/diff.h"

#include <string.h>

#include "core/config/json.h"
#include "core/text.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "models/lock/lock.h"
#include "models/nn/lora_identity.h"

static bool training_describe(Pool *pool, const RunReader *run, json_t **description, Error *error)
{
    const RunCheckpoint *latest = run_reader_latest(run);
    bool has_recipe = run->is_run && (!latest || path_exists(run->recipe_path));
    TrainJob job;
    if (has_recipe ? !recorded_job_from_run(pool, run, &job, error)
                   : !recorded_job_from_checkpoint(pool, latest, &job, error))
        return false;
    *description = job_to_comparable_json(pool, &job, latest);
    return true;
}

/* Removes from `object` the keys that `other` lacks. */
static void keys_intersect(json_t *object, const json_t *other)
{
    const char *key = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe (object, next, key, value)
        if (!json_object_get(other, key))
            json_object_del(object, key);
}

/* A source's digests are compared only with those of their own kind. */
static void incomparable_sources_drop(Diff *diff, json_t *description[2])
{
    json_t *sources[2];
    for (int side = 0; side < 2; side++) {
        json_t *data = json_deep_copy(json_object_get(description[side], "data"));
        json_object_set_new(description[side], "data", data);
        sources[side] = json_object_get(data, "sources");
    }
    const char *name = NULL;
    json_t *source = NULL;
    json_object_foreach (sources[0], name, source) {
        json_t *pair[] = {source, json_object_get(sources[1], name)};
        if (!pair[1] || json_values_agree(json_object_get(pair[0], "chunked"), json_object_get(pair[1], "chunked")))
            continue;
        diff->incomparable_sources++;
        for (int side = 0; side < 2; side++) {
            json_object_del(pair[side], "chunked");
            json_object_del(pair[side], "sha256");
            json_object_del(pair[side], "validation_sha256");
        }
    }
}

static bool both_trainings_describe(Diff *diff, json_t *description[2], Error *error)
{
    const RunReader *runs[] = {&diff->sides[0].run, &diff->sides[1].run};
    if (!training_describe(diff->pool, runs[0], &description[0], error) ||
        !training_describe(diff->pool, runs[1], &description[1], error))
        return false;
    for (int side = 0; side < 2; side++) {
        if (run_reader_latest(runs[side]))
            continue;
        diff_note(diff,
                  pool_format(diff->pool, "%s has no checkpoint, so only the recipes are compared", runs[side]->path));
        keys_intersect(description[1 - side], description[side]);
    }
    incomparable_sources_drop(diff, description);
    for (int side = 0; side < 2 && runs[0]->lock && runs[1]->lock; side++)
        json_object_set_new(description[side], "lock", lock_build_json(runs[side]->lock));
    return true;
}

/* An encoder's input always ends with EOS, so minx-convert makes an exported tokenizer append it. That is no
 * difference. */
static Digest tokenizer_describe(const DiffSide *side)
{
    Tokenizer tokenizer = side->assets.tokenizer;
    if (encoder_reads_prompts(&side->model.encoder) && (!side->is_export || tokenizer.suffix_token_id < 0))
        tokenizer.suffix_token_id = tokenizer.eos_token_id;
    return tokenizer_behavior_digest(&tokenizer);
}

static void model_describe(const DiffSide *side, json_t *description)
{
    const Model *model = &side->model;
    const ModelAssets *assets = &side->assets;
    json_t *rest = json_copy(model->config);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (model->settings, key, value)
        json_object_del(rest, key);
    json_object_update_new(description, json_pack("{s:O,s:I,s:o,s:O}", "model", model->settings, "context_length",
                                                  (json_int_t)model->context_length, "config", rest, "generation",
                                                  assets->generation_config));
    if (assets->vision)
        json_object_set_new(description, "image_processor", image_processor_write(&assets->vision->processor));
    if (vision_is_classifier(assets->vision)) {
        json_object_del(description, "generation");
    } else if (assets->has_tokenizer) {
        /* Two runs have their tokenizers' ids under "tokenizer" already. */
        json_object_set_new(description, json_object_get(description, "tokenizer") ? "tokenizer_encoding" : "tokenizer",
                            json_string(tokenizer_describe(side).hex));
        json_object_set_new(description, "chat_sha256", json_string(tokenizer_chat_digest(&assets->tokenizer).hex));
    }
}

/* A checkpoint records its base's digest, and PEFT's folder does not. */
static bool adapter_describe(const Diff *diff, const DiffSide *side, json_t *description, Error *error)
{
    const Session *session = diff->session;
    if (!side->source.lora)
        return true;
    json_t *base = NULL;
    LockContext context = {.pool = diff->pool, .log = session->log, .world = &(World){.size = 1}};
    if (side->source.peft && !lock_hash_base(context, &side->source, &side->model, &base, error))
        return false;
    const char *digest = base ? text_at(base, "sha256") : run_checkpoint_base_digest(side->checkpoint);
    json_object_set_new(description, "base_sha256", json_string(digest));
    json_object_set_new(description, "lora_sha256", json_string(lora_digest(&side->model).hex));
    return true;
}

static bool key_is_listed(ConfigDiff differences, const char *key)
{
    for (int i = 0; i < differences.count; i++)
        if (strcmp(differences.items[i].key, key) == 0)
            return true;
    return false;
}

/* A key of the model that the recipes already differ in is not listed twice. */
static ConfigDiff duplicates_drop(Pool *pool, ConfigDiff all)
{
    ConfigDiff kept = {0};
    for (const ConfigDifference *item = all.items; item < all.items + all.count; item++) {
        bool is_duplicate = text_starts_with(text_of(item->key), "model.") &&
                            key_is_listed(all, pool_format(pool, RECIPE_KEY ".model.config%s", strchr(item->key, '.')));
        if (!is_duplicate)
            POOL_APPEND(pool, kept.items, kept.count, *item);
    }
    return kept;
}

bool diff_compare_configs(Diff *diff, Error *error)
{
    Pool *pool = diff->pool;
    const DiffSide *sides = diff->sides;
    json_t *description[] = {json_own(pool, json_object()), json_own(pool, json_object())};
    if (diff_has_recipes(diff) && !both_trainings_describe(diff, description, error))
        return false;
    for (int i = 0; i < 2 && diff->has_models && !sides[0].is_weights_only && !sides[1].is_weights_only; i++) {
        model_describe(&sides[i], description[i]);
        if (!adapter_describe(diff, &sides[i], description[i], error))
            return false;
    }
    diff->configs = duplicates_drop(pool, config_diff_find(pool, description[0], description[1]));
    return true;
}
