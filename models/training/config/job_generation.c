#include "models/training/config/job_generation.h"

#include <string.h>

#include "core/config/json.h"
#include "models/weights/assets/generation_config.h"

/* A starting model's tokenizer that cannot be used counts as none, since the recipe has replaced it. */
static bool settings_inherit(Pool *pool, TrainJob *job, Error *error)
{
    ModelAssets own;
    if (!model_assets_open(pool, &job->source, false, &own, error))
        return false;
    generation_config_inherit(job->assets.generation_config, &job->assets.tokenizer, own.generation_config,
                              own.has_tokenizer ? &own.tokenizer : NULL);
    return true;
}

/* The recipe's value for a key, unless that only repeats the starting model's whole config, as a resolved recipe does.
 */
static const Node *override_find(Pool *pool, const TrainJob *job, const char *key)
{
    const Node *given = hf_config_get(job->recipe.config, key);
    bool is_whole = job->recipe.from && node_get(job->recipe.config, "model_type");
    const Node *before = is_whole ? hf_config_get(job->source.config, key) : NULL;
    bool repeats =
        given && before && json_equal(json_own(pool, json_from_node(given)), json_own(pool, json_from_node(before)));
    return repeats ? NULL : given;
}

/* A config that transformers saved has the ids of its own model's tokenizer, which may be ordinary text to this one. */
static bool id_is_meant(const TrainJob *job, int32_t id)
{
    const Node *config = job->recipe.config;
    bool is_borrowed =
        !job->recipe.from && (node_get(config, "architectures") || node_get(config, "transformers_version"));
    return id >= 0 && id < job->model.vocab_size && (!is_borrowed || tokenizer_is_special(&job->assets.tokenizer, id));
}

static bool override_obey(Pool *pool, Log *log, TrainJob *job, const char *key, Error *error)
{
    json_t *generation = job->assets.generation_config;
    const Node *given = override_find(pool, job, key);
    bool is_end = strcmp(key, EOS_TOKEN_KEY) == 0;
    Tokens ids = {0};
    if (given && !token_ids_read(pool, given, &ids, error))
        return false;
    if (given && is_end)
        json_object_del(generation, EOS_TOKEN_KEY);
    for (const int32_t *id = ids.ids; ids.count && id < ids.ids + ids.count; id++) {
        if (id_is_meant(job, *id) && is_end)
            generation_config_add_eos(generation, *id);
        else if (id_is_meant(job, *id))
            json_object_set_new(generation, key, json_integer(*id));
        else if (is_end)
            log_notice(log, "the config's " EOS_TOKEN_KEY " %d belongs to another tokenizer, so it ends no reply", *id);
    }
    return true;
}

bool job_open_generation_config(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    ModelAssets *companions = &job->assets;
    if (vision_is_classifier(job->model.vision))
        return true;
    bool replaces = node_get(job->recipe.root, "tokenizer") || tokenizer_is_bytes(&companions->tokenizer);
    if ((job->recipe.from && replaces && !settings_inherit(pool, job, error)) ||
        !override_obey(pool, log, job, "bos_token_id", error) ||
        !override_obey(pool, log, job, "pad_token_id", error) || !override_obey(pool, log, job, EOS_TOKEN_KEY, error))
        return false;
    generation_config_add_eos(companions->generation_config, companions->tokenizer.eos_token_id);
    if (encoder_reads_prompts(&job->model.encoder))
        json_object_set_new(companions->generation_config, "decoder_start_token_id",
                            json_integer(job->model.encoder.decoder_start_token));
    return true;
}

void job_add_chat_eos_tokens(Pool *pool, TrainJob *job)
{
    if (dataset_has_conversations(&job->recipe.data))
        generation_config_add_chat_eos(pool, job->assets.generation_config, &job->assets.tokenizer);
}
