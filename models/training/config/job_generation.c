/* Builds a job's generation config from the tokenizer's, the pretrained model's and the recipe's token ids. */
#include "models/training/config/job_generation.h"

#include <string.h>

#include "core/config/json.h"
#include "models/weights/assets/generation_config.h"

/* A pretrained model's tokenizer that cannot be used counts as none, since the recipe has replaced it. */
static bool pretrained_config_inherit(Pool *pool, TrainJob *job, Error *error)
{
    ModelAssets pretrained;
    if (!model_assets_open(pool, &job->source, false, &pretrained, error))
        return false;
    generation_config_inherit(job->assets.generation_config, &job->assets.tokenizer, pretrained.generation_config,
                              pretrained.has_tokenizer ? &pretrained.tokenizer : NULL);
    return true;
}

/* Returns the recipe's value for a key, or NULL. A resolved recipe repeats the pretrained model's whole config, and a
 * value that is only repeated there overrides nothing. */
static const Node *override_find(Pool *pool, const TrainJob *job, const char *key)
{
    const Node *given = hf_config_get(job->recipe.config, key);
    bool is_whole_config = job->recipe.from && node_get(job->recipe.config, "model_type");
    const Node *pretrained = is_whole_config ? hf_config_get(job->source.config, key) : NULL;
    if (!given || !pretrained)
        return given;
    bool is_repeated = json_equal(json_own(pool, json_from_node(given)), json_own(pool, json_from_node(pretrained)));
    return is_repeated ? NULL : given;
}

/* A config that transformers saved has the ids of its own model's tokenizer, which may be ordinary text to this one. */
static bool token_id_applies(const TrainJob *job, int32_t id)
{
    const Node *config = job->recipe.config;
    bool is_borrowed =
        !job->recipe.from && (node_get(config, "architectures") || node_get(config, "transformers_version"));
    return id >= 0 && id < job->model.vocab_size && (!is_borrowed || tokenizer_is_special(&job->assets.tokenizer, id));
}

static bool token_id_override(Pool *pool, Log *log, TrainJob *job, const char *key, Error *error)
{
    const Node *given = override_find(pool, job, key);
    if (!given)
        return true;
    Tokens ids = {0};
    if (!token_ids_read(pool, given, &ids, error))
        return false;
    json_t *config = job->assets.generation_config;
    bool is_eos = strcmp(key, EOS_TOKEN_KEY) == 0;
    if (is_eos)
        json_object_del(config, EOS_TOKEN_KEY);
    for (int64_t i = 0; i < ids.count; i++) {
        int32_t id = ids.ids[i];
        bool applies = token_id_applies(job, id);
        if (applies && is_eos)
            generation_config_add_eos(config, id);
        else if (applies)
            json_object_set_new(config, key, json_integer(id));
        else if (is_eos)
            log_notice(log, "the config's " EOS_TOKEN_KEY " %d belongs to another tokenizer, so it ends no reply", id);
    }
    return true;
}

bool job_open_generation_config(Pool *pool, Log *log, TrainJob *job, Error *error)
{
    ModelAssets *assets = &job->assets;
    if (vision_is_classifier(job->model.vision))
        return true;
    bool replaces_tokenizer = node_get(job->recipe.root, "tokenizer") || tokenizer_is_bytes(&assets->tokenizer);
    if (job->recipe.from && replaces_tokenizer && !pretrained_config_inherit(pool, job, error))
        return false;
    if (!token_id_override(pool, log, job, "bos_token_id", error) ||
        !token_id_override(pool, log, job, "pad_token_id", error) ||
        !token_id_override(pool, log, job, EOS_TOKEN_KEY, error))
        return false;
    generation_config_add_eos(assets->generation_config, assets->tokenizer.eos_token_id);
    if (encoder_reads_prompts(&job->model.encoder))
        json_object_set_new(assets->generation_config, "decoder_start_token_id",
                            json_integer(job->model.encoder.decoder_start_token));
    return true;
}

void job_add_chat_eos_tokens(Pool *pool, TrainJob *job)
{
    if (dataset_has_conversations(&job->recipe.data))
        generation_config_add_chat_eos(pool, job->assets.generation_config, &job->assets.tokenizer);
}
