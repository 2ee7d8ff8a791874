/* Walks two JSON documents together, and classifies each key that differs. */
#include "launch/audit/run_reader/config_diff.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "core/config/json.h"
#include "core/text.h"

enum { MAX_VALUE_BYTES = 200 };

/* Patterns (for fnmatch) of the keys that change no result. Paths are among them, since digests stand for their
 * content. */
static const char *const neutral_keys[] = {
    "recipe.@(output|tokenizer|numerics|hardware|model.from|model.base|data.cache|data.from_cache|data.chat_template)",
    "recipe.@(checkpoint|eval|parallel).*",
    "recipe.curriculum?+([0-9])?.@(name|parallel|parallel.*)",
    "recipe.curriculum?+([0-9])?.objective.reward.@(directory|timeout)",
    "recipe.data.sources.*.?(validation_)path*",
    "data.sources.*.?(validation_)version",
    "data.@(chat_sha256|rules)",
    "forked_from.checkpoint",
    "started_from.@(model|revision|sample_sha256)",
    "@(config|environment|lock|layout|hardware)?(.*)",
    "generation.@(transformers_version|_from_model_config|use_cache)",
    /* This matters only in training, where the recipe has it too, and exports turn it off. */
    "model.?(text_config.)output_router_logits",
};

/* These of the neutral keys do change results in fast numerics. */
#define FAST_KEYS "@(layout.*|hardware.@(device|gpu|libraries|collectives))"

bool json_values_agree(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b) && (json_is_real(a) || json_is_real(b)))
        return json_number_value(a) == json_number_value(b);
    return json_equal(a ? a : json_null(), b ? b : json_null());
}

const char *json_value_text(Pool *pool, const json_t *value)
{
    if (!value)
        return "absent";
    char *text = json_format(pool, value, JSON_ENCODE_ANY);
    if (strlen(text) <= MAX_VALUE_BYTES)
        return text;
    return pool_format(pool, "%.*s...", (int)text_complete_utf8_size((Text){text, MAX_VALUE_BYTES}), text);
}

static void mixture_normalize(json_t *mixture)
{
    double total = 0.0;
    const char *name = NULL;
    json_t *weight = NULL;
    json_object_foreach (mixture, name, weight)
        total += json_real_value(weight);
    json_object_foreach (mixture, name, weight)
        json_real_set(weight, round(json_real_value(weight) / total * 1e10) / 1e10);
}

static json_t *recipe_describe(const TrainJob *job)
{
    json_t *recipe = recipe_write(&job->recipe, job->model.settings, NULL);
    size_t index = 0;
    const char *name = NULL;
    json_t *item = NULL;
    json_array_foreach (json_object_get(recipe, "curriculum"), index, item)
        mixture_normalize(json_object_get(item, "mixture"));
    json_object_foreach (json_object_get(json_object_get(recipe, "data"), "sources"), name, item) {
        json_t *validation = json_object_get(item, "validation");
        if (json_is_number(validation))
            continue;
        json_object_set(item, "validation_path", validation);
        json_object_del(item, "validation");
    }
    return recipe;
}

json_t *job_to_comparable_json(Pool *pool, const TrainJob *job, const RunCheckpoint *checkpoint)
{
    static const char *const keys[] = {"numerics",     "data",   "origin",   "forked_from",
                                       "started_from", "layout", "hardware", "operator_versions",
                                       "environment"};
    json_t *description = json_own(pool, json_object());
    json_object_set_new(description, RECIPE_KEY, recipe_describe(job));
    if (!checkpoint)
        return description;
    json_object_set_new(description, "tokenizer",
                        json_pack("s?", manifest_tokenizer(checkpoint->train.stored.manifest)));
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (json_object_get(checkpoint->manifest, keys[i]))
            json_object_set(description, keys[i], json_object_get(checkpoint->manifest, keys[i]));
    return description;
}

json_t *lock_build_json(const json_t *lock)
{
    return json_pack("{s:O*,s:O*,s:O*,s:O*}", "source", json_object_get(lock, "source"), "compiler",
                     json_object_get(lock, "compiler"), "libraries", json_object_get(lock, "libraries"),
                     "gpu_libraries", json_object_get(lock, "gpu_libraries"));
}

typedef struct {
    Pool *pool;
    bool fast; /* whether either side used fast numerics */
    ConfigDiff found;
} DiffWalk;

static bool key_matches(const char *key, const char *pattern)
{
    return fnmatch(pattern, key, FNM_EXTMATCH) == 0;
}

/* An operator that only one side's MINX has changes nothing, since the other cannot have used it. */
static bool key_changes_results(const DiffWalk *walk, const char *key, bool both_have_it)
{
    for (int i = 0; i < COUNT_OF(neutral_keys); i++)
        if (key_matches(key, neutral_keys[i]))
            return walk->fast && key_matches(key, FAST_KEYS);
    return both_have_it || !key_matches(key, "operator_versions.*");
}

static void values_compare(DiffWalk *walk, const char *path, json_t *a, json_t *b)
{
    Pool *pool = walk->pool;
    if (json_is_object(a) && json_is_object(b)) {
        json_t *both = json_own(pool, json_copy(a));
        json_object_update_missing(both, b);
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach (both, key, value)
            values_compare(walk, pool_format(pool, "%s%s%s", path, path[0] ? "." : "", key), json_object_get(a, key),
                           json_object_get(b, key));
    } else if (json_is_array(a) && json_is_array(b)) {
        for (size_t i = 0; i < json_array_size(a) || i < json_array_size(b); i++)
            values_compare(walk, pool_format(pool, "%s[%zu]", path, i), json_array_get(a, i), json_array_get(b, i));
    } else if (!json_values_agree(a, b)) {
        ConfigDifference difference = {
            .key = path, .a = a, .b = b, .changes_results = key_changes_results(walk, path, a && b)};
        POOL_APPEND(pool, walk->found.items, walk->found.count, difference);
    }
}

ConfigDiff config_diff_find(Pool *pool, json_t *a, json_t *b)
{
    const char *fast = numerics_names[NUMERICS_FAST];
    DiffWalk walk = {pool, strcmp(text_at(a, "numerics"), fast) == 0 || strcmp(text_at(b, "numerics"), fast) == 0};
    values_compare(&walk, "", a, b);
    return walk.found;
}
