/* Recipes, data and surroundings; and what travels with a model's weights. */
#include "launch/audit/diff/diff.h"

#include <string.h>

#include "core/json.h"
#include "core/text.h"
#include "launch/audit/dossier/jobs.h"

static bool training_describe(Pool *pool, const Dossier *dossier, json_t **facts, Error *error)
{
    const Saved *newest = dossier_newest(dossier);
    bool has_recipe = dossier->is_run && (!newest || path_exists(dossier->recipe));
    Job job;
    if (has_recipe ? !dossier_job(pool, dossier, &job, error) : !saved_job(pool, newest, &job, error))
        return false;
    *facts = facts_describe(pool, &job, newest);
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
    const Dossier *dossiers[] = {&diff->sides[0].dossier, &diff->sides[1].dossier};
    if (!training_describe(diff->pool, dossiers[0], &facts[0], error) ||
        !training_describe(diff->pool, dossiers[1], &facts[1], error))
        return false;
    for (int side = 0; side < 2; side++) {
        if (dossier_newest(dossiers[side]))
            continue;
        diff_note(diff, pool_format(diff->pool, "%s has no checkpoint, so only the recipes are compared",
                                    dossiers[side]->path));
        keys_keep(facts[!side], facts[side]);
    }
    for (int side = 0; side < 2 && dossiers[0]->lock && dossiers[1]->lock; side++)
        json_object_set_new(facts[side], "lock", build_describe(dossiers[side]->lock));
    return true;
}

/* An encoder's text gets the end token in any case, so minx-convert makes its tokenizer append it. */
static Digest tokenizer_describe(const Side *side)
{
    Tokenizer tokenizer = side->companions.tokenizer;
    if (encoder_reads_prompts(&side->model.encoder) && (!side->is_export || tokenizer.suffix_token < 0))
        tokenizer.suffix_token = tokenizer.end_token;
    return tokenizer_meaning(&tokenizer);
}

static void model_describe(const Side *side, json_t *facts)
{
    const Model *model = &side->model;
    const Companions *companions = &side->companions;
    json_t *rest = json_copy(model->config);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (model->settings, key, value)
        json_object_del(rest, key);
    json_object_update_new(facts, json_pack("{s:O,s:I,s:o,s:O}", "model", model->settings, "context_length",
                                            (json_int_t)model->context_length, "config", rest, "generation",
                                            companions->generation));
    if (companions->vision)
        json_object_set_new(facts, "image_processor", image_processor_write(&companions->vision->processor));
    if (vision_classifies(companions->vision)) {
        json_object_del(facts, "generation");
    } else if (companions->has_tokenizer) {
        /* Two runs have their tokenizers' names already. */
        json_object_set_new(facts, json_object_get(facts, "tokenizer") ? "tokenizer_encoding" : "tokenizer",
                            json_string(tokenizer_describe(side).hex));
        json_object_set_new(facts, "chat_sha256", json_string(tokenizer_chat_digest(&companions->tokenizer).hex));
    }
}

static bool key_is_listed(Differences differences, const char *key)
{
    for (int i = 0; i < differences.count; i++)
        if (strcmp(differences.items[i].key, key) == 0)
            return true;
    return false;
}

/* A key of the model that the recipes already differ in is not listed twice. */
static Differences repeats_drop(Pool *pool, Differences all)
{
    Differences kept = {0};
    for (const Difference *item = all.items; item < all.items + all.count; item++) {
        bool repeats = text_starts_with(text_of(item->key), "model.") &&
                       key_is_listed(all, pool_format(pool, RECIPE_FACTS ".model.config%s", strchr(item->key, '.')));
        if (!repeats)
            POOL_APPEND(pool, kept.items, kept.count, *item);
    }
    return kept;
}

bool settings_compare(Diff *diff, Error *error)
{
    Pool *pool = diff->pool;
    const Side *sides = diff->sides;
    json_t *facts[] = {json_own(pool, json_object()), json_own(pool, json_object())};
    if (diff_has_recipes(diff) && !trainings_describe(diff, facts, error))
        return false;
    for (int i = 0; i < 2 && diff->has_models && !sides[0].is_bare && !sides[1].is_bare; i++)
        model_describe(&sides[i], facts[i]);
    diff->differences = repeats_drop(pool, differences_find(pool, facts[0], facts[1]));
    return true;
}
