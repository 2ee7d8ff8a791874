/* Reads tokenizer_config.json, special_tokens_map.json and added_tokens.json, with transformers' order of precedence.
 */
#include "core/config/json.h"
#include "core/number.h"
#include "data/tokenizers/loading/sources.h"

enum { MAX_EXTRA_IDS = 1 << 16 };

static int id_compare(const void *a, const void *b)
{
    json_int_t left = json_integer_value(json_member(*(json_t *const *)a, "id"));
    json_int_t right = json_integer_value(json_member(*(json_t *const *)b, "id"));
    return (left > right) - (left < right);
}

/* Appends the tokens of {id: token}, or of {content: id}, in the order of their ids. */
static void tokens_append(TokenizerReader *reader, json_t *map, json_t *list)
{
    json_t **tokens = POOL_NEW(reader->pool, json_t *, (int64_t)json_object_size(map));
    size_t count = 0;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (map, key, value) {
        int64_t id = 0;
        if (!json_is_object(value))
            id = reader_id(reader, value, key);
        else if (!number_parse_integer(key, &id))
            reader_fail(reader, "the key '%.100s' must be an id", key);
        tokens[count] = json_is_object(value) ? json_copy(value) : json_pack("{s:s}", "content", key);
        json_object_set_new(tokens[count++], "id", json_integer(id));
    }
    qsort(tokens, count, sizeof(json_t *), id_compare);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, tokens[i]);
}

/* Appends a special token, which is written as its text or as an object with flags. Returns the text. */
static json_t *special_token_append(TokenizerReader *reader, json_t *value, const char *key, json_t *specials)
{
    json_t *token = json_is_object(value) ? json_copy(value) : json_pack("{s:O}", "content", value);
    if (!json_is_string(json_member(token, "content")))
        reader_fail(reader, "%s must be text, or an object with content", key);
    json_object_set_new(token, "special", json_true());
    json_array_append_new(specials, token);
    return json_member(token, "content");
}

static json_t *special_tokens_read(TokenizerReader *reader, const TokenizerConfig *config)
{
    static const char *const names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    static const char *const lists[] = {"additional_special_tokens", "extra_special_tokens"};
    json_t *specials = json_own(reader->pool, json_array());
    for (int i = 0; i < COUNT_OF(names); i++) {
        json_t *value = json_member(config->json, names[i]);
        if (value)
            json_object_set(config->special_tokens, names[i], special_token_append(reader, value, names[i], specials));
    }
    /* T5's sentinels count down from the last id. */
    double extra_ids = json_number_value(json_member(config->json, "extra_ids"));
    if (extra_ids < 0 || extra_ids > MAX_EXTRA_IDS)
        reader_fail(reader, "extra_ids must be from 0 to %d", MAX_EXTRA_IDS);
    int sentinel_count = reader->failed ? 0 : (int)extra_ids;
    for (int i = sentinel_count - 1; i >= 0; i--)
        json_array_append_new(specials,
                              json_pack("{s:o,s:b}", "content", json_sprintf("<extra_id_%d>", i), "special", true));
    for (int i = 0; i < COUNT_OF(lists); i++) {
        json_t *list = json_member(config->json, lists[i]);
        size_t index = 0;
        const char *key = NULL;
        json_t *value = NULL;
        json_array_foreach (list, index, value)
            special_token_append(reader, value, lists[i], specials);
        json_object_foreach (list, key, value)
            special_token_append(reader, value, key, specials);
    }
    return specials;
}

/* added_tokens.json gives the order of its tokens, but only the other files say which are special. */
static void extra_tokens_read(TokenizerReader *reader, const TokenizerSources *sources, TokenizerConfig *config,
                              bool old_layout)
{
    json_t *specials = special_tokens_read(reader, config);
    json_t *by_content = json_own(reader->pool, json_object());
    size_t index = 0;
    json_t *token = NULL;
    json_array_foreach (specials, index, token)
        json_object_set(by_content, json_string_text(json_member(token, "content")).bytes, token);
    if (old_layout)
        tokens_append(reader, sources_parse(reader, sources, ADDED_TOKENS_FILE), config->extra_tokens);
    json_array_foreach (config->extra_tokens, index, token)
        json_object_update(token, json_member(by_content, json_string_text(json_member(token, "content")).bytes));
    json_array_extend(config->extra_tokens, specials);
}

TokenizerConfig tokenizer_config_read(TokenizerReader *reader, const TokenizerSources *sources)
{
    Pool *pool = reader->pool;
    TokenizerConfig config = {.added_tokens_decoder = json_own(pool, json_array()),
                              .extra_tokens = json_own(pool, json_array()),
                              .special_tokens = json_own(pool, json_object())};
    config.templates = chat_templates_read(reader, sources);
    json_t *map = sources_parse(reader, sources, SPECIAL_TOKENS_MAP_FILE);
    config.json = sources_parse(reader, sources, TOKENIZER_CONFIG_FILE);

    /* If it has added_tokens_decoder, tokenizer_config.json overrules the older files. */
    json_t *decoder = json_member(config.json, "added_tokens_decoder");
    if (decoder)
        json_object_update_missing(config.json, map);
    else
        json_object_update(config.json, map);
    tokens_append(reader, decoder, config.added_tokens_decoder);
    extra_tokens_read(reader, sources, &config, !decoder);
    return config;
}
