/* What transformers reads from the files beside a tokenizer. */
#include "core/json.h"
#include "core/number.h"
#include "data/tokenizers/sources.h"

enum { MOST_EXTRA_IDS = 1 << 16 };

static int id_compare(const void *a, const void *b)
{
    json_int_t left = json_integer_value(member_get(*(json_t *const *)a, "id"));
    json_int_t right = json_integer_value(member_get(*(json_t *const *)b, "id"));
    return (left > right) - (left < right);
}

/* Appends the tokens of {id: token}, or of {content: id}, in the order of their ids. */
static void tokens_append(Reader *reader, json_t *map, json_t *list)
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

/* A special token is written as its text, or as an object with flags. Returns the text. */
static json_t *special_append(Reader *reader, json_t *value, const char *key, json_t *specials)
{
    json_t *token = json_is_object(value) ? json_copy(value) : json_pack("{s:O}", "content", value);
    if (!json_is_string(member_get(token, "content")))
        reader_fail(reader, "%s must be text, or an object with content", key);
    json_object_set_new(token, "special", json_true());
    json_array_append_new(specials, token);
    return member_get(token, "content");
}

static json_t *specials_read(Reader *reader, const Settings *settings)
{
    static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    static const char *const lists[] = {"additional_special_tokens", "extra_special_tokens"};
    json_t *specials = json_own(reader->pool, json_array());
    for (int i = 0; i < COUNT_OF(roles); i++) {
        json_t *value = member_get(settings->config, roles[i]);
        if (value)
            json_object_set(settings->special_tokens, roles[i], special_append(reader, value, roles[i], specials));
    }
    /* T5's sentinels count down from the last id. */
    double extra_ids = json_number_value(member_get(settings->config, "extra_ids"));
    if (extra_ids < 0 || extra_ids > MOST_EXTRA_IDS)
        reader_fail(reader, "extra_ids must be from 0 to %d", MOST_EXTRA_IDS);
    for (int i = reader->failed ? 0 : (int)extra_ids; i--;)
        json_array_append_new(specials,
                              json_pack("{s:o,s:b}", "content", json_sprintf("<extra_id_%d>", i), "special", true));
    for (int i = 0; i < COUNT_OF(lists); i++) {
        json_t *list = member_get(settings->config, lists[i]);
        size_t index = 0;
        const char *key = NULL;
        json_t *value = NULL;
        json_array_foreach (list, index, value)
            special_append(reader, value, lists[i], specials);
        json_object_foreach (list, key, value)
            special_append(reader, value, key, specials);
    }
    return specials;
}

/* added_tokens.json gives the order of its tokens, but only the other files say which are special. */
static void named_read(Reader *reader, const Sources *sources, Settings *settings, bool old_layout)
{
    json_t *specials = specials_read(reader, settings);
    json_t *by_content = json_own(reader->pool, json_object());
    size_t index = 0;
    json_t *token = NULL;
    json_array_foreach (specials, index, token)
        json_object_set(by_content, string_text(member_get(token, "content")).bytes, token);
    if (old_layout)
        tokens_append(reader, sources_parse(reader, sources, "added_tokens.json"), settings->named);
    json_array_foreach (settings->named, index, token)
        json_object_update(token, member_get(by_content, string_text(member_get(token, "content")).bytes));
    json_array_extend(settings->named, specials);
}

Settings settings_read(Reader *reader, const Sources *sources)
{
    Pool *pool = reader->pool;
    Settings settings = {.listed = json_own(pool, json_array()),
                         .named = json_own(pool, json_array()),
                         .special_tokens = json_own(pool, json_object())};
    settings.templates = templates_read(reader, sources);
    json_t *map = sources_parse(reader, sources, "special_tokens_map.json");
    settings.config = sources_parse(reader, sources, FILE_CONFIG);

    /* Since added_tokens_decoder came, tokenizer_config.json overrules the other files. */
    json_t *listed = member_get(settings.config, "added_tokens_decoder");
    (listed ? json_object_update_missing : json_object_update)(settings.config, map);
    tokens_append(reader, listed, settings.listed);
    named_read(reader, sources, &settings, !listed);
    return settings;
}
