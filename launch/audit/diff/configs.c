/* Recipes, data and surroundings; and what travels with a model's weights. */
#include "launch/audit/diff/diff.h"

#include <string.h>

#include "core/config/json.h"
#include "core/text.h"
#include "launch/audit/run_reader/recorded_job.h"

static bool training_describe(Pool *pool, const RunReader *dossier, json_t **facts, Error *error)
{
    const RunCheckpoint *newest = run_reader_latest(dossier);
    bool has_recipe = dossier->is_run && (!newest || path_exists(dossier->recipe_path));
    TrainJob job;
    if (has_recipe ? !recorded_job_from_run(pool, dossier, &job, error)
                   : !recorded_job_from_checkpoint(pool, newest, &job, error))
        return false;
    *facts = job_to_comparable_json(pool, &job, newest);
    return true;
}

static void keys_keep(json_t *object, const json_t *other)
{
    const char *key = NULL;
    json_t *value = NULL;
    void *next = NULL;
    json_object_foreach_safe (object, next, key, value)
        if (!json_object_get(other, key))
            json_object_del(object, key);
}

static bool trainings_describe(Diff *diff, json_t *facts[2], Error *error)
{
    const RunReader *dossiers[] = {&diff->sides[0].run, &diff->sides[1].run};
    if (!training_describe(diff->pool, dossiers[0], &facts[0], error) ||
        !training_describe(diff->pool, dossiers[1], &facts[1], error))
        return false;
    for (int side = 0; side < 2; side++) {
        if (run_reader_latest(dossiers[side]))
            continue;
        diff_note(diff, pool_format(diff->pool, "%s has no checkpoint, so only the recipes are compared",
                                    dossiers[side]->path));
        keys_keep(facts[!side], facts[side]);
    }
    for (int side = 0; side < 2 && dossiers[0]->lock && dossiers[1]->lock; side++)
        json_object_set_new(facts[side], "lock", lock_build_json(dossiers[side]->lock));
    return true;
}

/* An encoder's text gets the end token in any case, so minx-convert makes its tokenizer append it. */
static Digest tokenizer_describe(const DiffSide *side)
{
    Tokenizer tokenizer = side->assets.tokenizer;
    if (encoder_reads_prompts(&side->model.encoder) && (!side->is_export || tokenizer.suffix_token_id < 0))
        tokenizer.suffix_token_id = tokenizer.eos_token_id;
    return tokenizer_behavior_digest(&tokenizer);
}

static void model_describe(const DiffSide *side, json_t *facts)
{
    const Model *model = &side->model;
    const ModelAssets *companions = &side->assets;
    json_t *rest = json_copy(model->config);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (model->settings, key, value)
        json_object_del(rest, key);
    json_object_update_new(facts, json_pack("{s:O,s:I,s:o,s:O}", "model", model->settings, "context_length",
                                            (json_int_t)model->context_length, "config", rest, "generation",
                                            companions->generation_config));
    if (companions->vision)
        json_object_set_new(facts, "image_processor", image_processor_write(&companions->vision->processor));
    if (vision_is_classifier(companions->vision)) {
        json_object_del(facts, "generation");
    } else if (companions->has_tokenizer) {
        /* Two runs have their tokenizers' names already. */
        json_object_set_new(facts, json_object_get(facts, "tokenizer") ? "tokenizer_encoding" : "tokenizer",
                            json_string(tokenizer_describe(side).hex));
        json_object_set_new(facts, "chat_sha256", json_string(tokenizer_chat_digest(&companions->tokenizer).hex));
    }
}

static bool key_is_listed(ConfigDiff differences, const char *key)
{
    for (int i = 0; i < differences.count; i++)
        if (strcmp(differences.items[i].key, key) == 0)
            return true;
    return false;
}

/* A key of the model that the recipes already differ in is not listed twice. */
static ConfigDiff repeats_drop(Pool *pool, ConfigDiff all)
{
    ConfigDiff kept = {0};
    for (const ConfigDifference *item = all.items; item < all.items + all.count; item++) {
        bool repeats = text_starts_with(text_of(item->key), "model.") &&
                       key_is_listed(all, pool_format(pool, RECIPE_KEY ".model.config%s", strchr(item->key, '.')));
        if (!repeats)
            POOL_APPEND(pool, kept.items, kept.count, *item);
    }
    return kept;
}

bool diff_compare_configs(Diff *diff, Error *error)
{
    Pool *pool = diff->pool;
    const DiffSide *sides = diff->sides;
    json_t *facts[] = {json_own(pool, json_object()), json_own(pool, json_object())};
    if (diff_has_recipes(diff) && !trainings_describe(diff, facts, error))
        return false;
    for (int i = 0; i < 2 && diff->has_models && !sides[0].is_weights_only && !sides[1].is_weights_only; i++)
        model_describe(&sides[i], facts[i]);
    diff->configs = repeats_drop(pool, config_diff_find(pool, facts[0], facts[1]));
    return true;
}
