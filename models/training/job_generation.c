#include "models/training/job_generation.h"

#include <string.h>

#include "core/json.h"
#include "models/weights/generation.h"

/* A starting model's tokenizer that cannot be used counts as none, since the recipe has replaced it. */
static bool settings_inherit(Pool *pool, Job *job, Error *error)
{
    Companions own;
    if (!companions_open(pool, &job->source, false, &own, error))
        return false;
    generation_inherit(job->companions.generation, &job->companions.tokenizer, own.generation,
                       own.has_tokenizer ? &own.tokenizer : NULL);
    return true;
}

/* The recipe's value for a key, unless that only repeats the starting model's whole config, as a resolved recipe does.
 */
static const Node *override_find(Pool *pool, const Job *job, const char *key)
{
    const Node *given = config_get(job->recipe.config, key);
    bool is_whole = job->recipe.from && node_get(job->recipe.config, "model_type");
    const Node *before = is_whole ? config_get(job->source.config, key) : NULL;
    bool repeats =
        given && before && json_equal(json_own(pool, json_from_node(given)), json_own(pool, json_from_node(before)));
    return repeats ? NULL : given;
}

/* A config that transformers saved has the ids of its own model's tokenizer, which may be ordinary text to this one. */
static bool id_is_meant(const Job *job, int32_t id)
{
    const Node *config = job->recipe.config;
    bool is_borrowed =
        !job->recipe.from && (node_get(config, "architectures") || node_get(config, "transformers_version"));
    return id >= 0 && id < job->model.vocabulary &&
           (!is_borrowed || tokenizer_is_special(&job->companions.tokenizer, id));
}

static bool override_obey(Pool *pool, Log *log, Job *job, const char *key, Error *error)
{
    json_t *generation = job->companions.generation;
    const Node *given = override_find(pool, job, key);
    bool is_end = strcmp(key, END_KEY) == 0;
    Tokens ids = {0};
    if (given && !token_ids_read(pool, given, &ids, error))
        return false;
    if (given && is_end)
        json_object_del(generation, END_KEY);
    for (const int32_t *id = ids.ids; ids.count && id < ids.ids + ids.count; id++) {
        if (id_is_meant(job, *id) && is_end)
            generation_add_end(generation, *id);
        else if (id_is_meant(job, *id))
            json_object_set_new(generation, key, json_integer(*id));
        else if (is_end)
            log_notice(log, "the config's " END_KEY " %d belongs to another tokenizer, so it ends no reply", *id);
    }
    return true;
}

bool job_open_generation(Pool *pool, Log *log, Job *job, Error *error)
{
    Companions *companions = &job->companions;
    if (vision_classifies(job->model.vision))
        return true;
    bool replaces = node_get(job->recipe.root, "tokenizer") || tokenizer_is_bytes(&companions->tokenizer);
    if ((job->recipe.from && replaces && !settings_inherit(pool, job, error)) ||
        !override_obey(pool, log, job, "bos_token_id", error) ||
        !override_obey(pool, log, job, "pad_token_id", error) || !override_obey(pool, log, job, END_KEY, error))
        return false;
    generation_add_end(companions->generation, companions->tokenizer.end_token);
    if (encoder_reads_prompts(&job->model.encoder))
        json_object_set_new(companions->generation, "decoder_start_token_id",
                            json_integer(job->model.encoder.start_token));
    return true;
}

void job_end_replies_as_turns(Pool *pool, Job *job)
{
    if (dataset_has_conversations(&job->recipe.data))
        generation_add_turn_ends(pool, job->companions.generation, &job->companions.tokenizer);
}
