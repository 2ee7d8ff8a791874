/* Reads generation_config.json as transformers does, and edits its list of EOS tokens. */
#include "models/weights/assets/generation_config.h"

#include "core/buffer.h"
#include "core/config/fields.h"
#include "core/config/json.h"
#include "data/loss_mask/sft.h"

#define DECODER_START_KEY "decoder_start_token_id"

/* Older models keep these keys in config.json, where transformers still looks for them. */
static const char *const legacy_keys[] = {
    "max_length",
    "max_new_tokens",
    "min_length",
    "min_new_tokens",
    "stop_strings",
    "do_sample",
    "num_beams",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "typical_p",
    "epsilon_cutoff",
    "eta_cutoff",
    "repetition_penalty",
    "encoder_repetition_penalty",
    "no_repeat_ngram_size",
    "encoder_no_repeat_ngram_size",
    "bad_words_ids",
    "sequence_bias",
    "suppress_tokens",
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "exponential_decay_length_penalty",
    "penalty_alpha",
    "guidance_scale",
};

bool token_ids_read(Pool *pool, const Node *node, Tokens *ids, Error *error)
{
    static const Field id = {.key = EOS_TOKEN_KEY, .type = FIELD_INTEGER, .min = -1, .max = INT32_MAX};
    bool is_list = node->kind == NODE_LIST;
    int count = is_list ? node->count : 1;
    *ids = (Tokens){POOL_NEW(pool, int32_t, count), count};
    for (int i = 0; i < count; i++) {
        int64_t value = 0;
        if (!field_read(is_list ? node->children[i] : node, &id, &value, error))
            return false;
        ids->ids[i] = (int32_t)value;
    }
    return true;
}

bool generation_config_has_eos(const json_t *generation, int32_t id)
{
    const json_t *ids = json_object_get(generation, EOS_TOKEN_KEY);
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (json_integer_value(json_array_get(ids, i)) == id)
            return true;
    return json_is_integer(ids) && json_integer_value(ids) == id;
}

void generation_config_add_eos(json_t *generation, int32_t id)
{
    json_t *ids = json_object_get(generation, EOS_TOKEN_KEY);
    if (id < 0 || generation_config_has_eos(generation, id))
        return;
    if (json_is_array(ids))
        json_array_append_new(ids, json_integer(id));
    else
        json_object_set_new(generation, EOS_TOKEN_KEY,
                            json_is_integer(ids) ? json_pack("[O,i]", ids, id) : json_integer(id));
}

void generation_config_add_chat_eos(Pool *pool, json_t *generation, const Tokenizer *tokenizer)
{
    Tokens eos = sft_stop_tokens(pool, tokenizer);
    for (int64_t i = 0; i < eos.count; i++)
        generation_config_add_eos(generation, eos.ids[i]);
}

const Node *hf_config_get(const Node *config, const char *key)
{
    return node_get(config, key) ? node_get(config, key) : node_get(node_get(config, "text_config"), key);
}

/* Stores the EOS tokens as integers, however they were spelt. A list stays a list, even of one token. */
static bool eos_tokens_read(Pool *pool, const Node *node, json_t *generation, Error *error)
{
    Tokens ids;
    if (!token_ids_read(pool, node, &ids, error))
        return false;
    json_object_del(generation, EOS_TOKEN_KEY);
    if (node->kind == NODE_LIST)
        json_object_set_new(generation, EOS_TOKEN_KEY, json_array());
    for (int64_t i = 0; i < ids.count; i++)
        generation_config_add_eos(generation, ids.ids[i]);
    return true;
}

bool generation_config_load(Pool *pool, const ModelSource *source, json_t **generation, Error *error)
{
    const Node *config = source->config;
    const char *path = path_join(pool, source->folder, GENERATION_CONFIG_FILE);
    if (source->peft && source->base && path_is_absent(path))
        return generation_config_load(pool, source->base, generation, error);
    Node *root = NULL;
    if (!path_is_absent(path) && !json_read(pool, path, &root, error))
        return false;
    if (root && root->kind != NODE_MAP)
        return FAIL_INPUT(error, "%s must hold an object", path);
    if (root)
        *generation = json_own(pool, json_from_node(root));
    for (int i = 0; !root && i < COUNT_OF(legacy_keys); i++)
        if (hf_config_get(config, legacy_keys[i]))
            json_object_set_new(*generation, legacy_keys[i], json_from_node(hf_config_get(config, legacy_keys[i])));
    /* If generation_config.json exists, transformers looks for T5's start token nowhere else. */
    const Node *type = node_get(config, "model_type");
    const Node *start = node_get(config, DECODER_START_KEY);
    if (type && type->text && strcmp(type->text, "t5") == 0 && !node_get(root, DECODER_START_KEY))
        json_object_set_new(*generation, DECODER_START_KEY, start ? json_from_node(start) : json_integer(0));
    /* A run with the byte tokenizer omits the file if it has only the default EOS token, whatever config.json says. */
    const Node *eos = node_get(root, EOS_TOKEN_KEY);
    if (!eos && !source_uses_byte_tokenizer(source))
        eos = hf_config_get(config, EOS_TOKEN_KEY);
    return !eos || eos_tokens_read(pool, eos, *generation, error);
}

/* Returns whether every id in `value` names the same token in both tokenizers. A model without a tokenizer is assumed
 * to be given the one that it was trained with, unless it is given the byte tokenizer. */
static bool ids_keep_meaning(const json_t *value, const Tokenizer *own, const Tokenizer *other)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!ids_keep_meaning(json_array_get(value, i), own, other))
            return false;
    if (!json_is_integer(value))
        return true;
    int32_t id = (int32_t)json_integer_value(value);
    return own ? text_equal(tokenizer_id_to_token(own, id), tokenizer_id_to_token(other, id))
               : !tokenizer_is_bytes(other);
}

static bool key_holds_ids(const char *key)
{
    return strstr(key, "_id") || strstr(key, "suppress_tokens") || strcmp(key, "sequence_bias") == 0;
}

void generation_config_inherit(json_t *generation, const Tokenizer *tokenizer, json_t *inherited, const Tokenizer *own)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (inherited, key, value)
        if (strcmp(key, EOS_TOKEN_KEY) != 0 && (!key_holds_ids(key) || ids_keep_meaning(value, own, tokenizer)))
            json_object_set(generation, key, value);
    json_t *eos = json_object_get(inherited, EOS_TOKEN_KEY);
    size_t count = json_is_integer(eos) ? 1 : json_array_size(eos);
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(eos) ? json_array_get(eos, i) : eos;
        if (ids_keep_meaning(id, own, tokenizer))
            generation_config_add_eos(generation, (int32_t)json_integer_value(id));
    }
}
