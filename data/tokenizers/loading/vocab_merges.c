/* Converts GPT-2's older pair of files, vocab.json and merges.txt, to the tokenizer.json that their class builds. */
#include "core/config/json.h"
#include "data/tokenizers/components/components.h"
#include "data/tokenizers/loading/classes.h"

static json_t *merges_split(Text lines)
{
    json_t *merges = json_array();
    while (lines.bytes) {
        const char *line = strsep(&lines.bytes, "\n");
        if (*line && !text_starts_with(text_of(line), "#version"))
            json_array_append_new(merges, json_string(line));
    }
    return merges;
}

/* Returns the id of the token `name` if the config's `flag`, such as add_bos_token, is set. Otherwise returns NO_TOKEN.
 */
static int32_t affix_find(TokenizerReader *reader, const TokenizerConfig *config, const json_t *vocabulary,
                          const char *flag, Text name)
{
    if (!reader_bool(reader, config->json, flag, false) || !name.size)
        return NO_TOKEN;
    const json_t *id = json_member(vocabulary, name.bytes);
    const json_t *lists[] = {config->added_tokens_decoder, config->extra_tokens};
    for (int i = 0; i < COUNT_OF(lists); i++)
        for (size_t at = 0; !id && at < json_array_size(lists[i]); at++)
            if (text_equal(json_string_text(json_member(json_array_get(lists[i], at), "content")), name))
                id = json_member(json_array_get(lists[i], at), "id");
    if (!id)
        reader_fail(reader, "%s asks for '%.100s', to which no file gives an id", flag, name.bytes);
    return id ? reader_id(reader, id, flag) : NO_TOKEN;
}

static json_t *post_processor_create(TokenizerReader *reader, const TokenizerConfig *config, const json_t *vocabulary)
{
    Text bos = json_string_text(json_member(config->special_tokens, "bos_token"));
    Text eos = json_string_text(json_member(config->special_tokens, "eos_token"));
    Affixes affixes = {affix_find(reader, config, vocabulary, "add_bos_token", bos),
                       affix_find(reader, config, vocabulary, "add_eos_token", eos)};
    return post_processor_write(affixes, bos, eos);
}

/* Adds the keys that MINX ignores, since the tokenizers library takes no component without all of its keys. */
static void component_complete(json_t *component)
{
    Text type = json_string_text(json_member(component, "type"));
    if (text_equal(type, text_of("ByteLevel")))
        json_object_update_missing_new(component,
                                       json_pack("{s:b,s:b}", "add_prefix_space", false, "trim_offsets", true));
    if (text_equal(type, text_of("Split")))
        json_object_set_new(component, "invert", json_false());
    for (size_t i = 0; i < json_array_size(json_member(component, "pretokenizers")); i++)
        component_complete(json_array_get(json_member(component, "pretokenizers"), i));
}

/* Writes the class and its special tokens into the files, which then keep them beside any model. */
static TokenizerClass class_record(TokenizerReader *reader, TokenizerSources *sources, const json_t *vocabulary)
{
    TokenizerConfig config = tokenizer_config_read(reader, sources);
    TokenizerClass class = class_resolve_for_merges(reader, sources, &config);
    const char *name = NULL;
    json_t *token = NULL;
    json_t *special_tokens = class_special_tokens(reader->pool, class, &config);
    json_object_foreach (special_tokens, name, token)
        if (json_member(vocabulary, json_string_value(token)))
            sources_set_config_key(reader->pool, sources, name, json_incref(token));
    return class;
}

bool vocab_merges_convert(Pool *pool, TokenizerSources *sources, Error *error)
{
    TokenizerReader reader = {.pool = pool, .error = error, .path = sources->path};
    json_t *vocabulary = reader_parse(&reader, sources_find(sources, VOCAB_JSON_FILE)->text, 0);
    if (!vocabulary)
        return false;
    TokenizerClass class = class_record(&reader, sources, json_own(pool, vocabulary));
    TokenizerConfig config = tokenizer_config_read(&reader, sources);
    if (reader.failed)
        return false;
    json_t *definition = class_components(&reader, class, &config, NULL);
    component_complete(json_member(definition, "pre_tokenizer"));
    component_complete(json_member(definition, "decoder"));
    json_object_update_new(json_member(definition, "model"),
                           json_pack("{s:s,s:O,s:o}", "type", "BPE", "vocab", vocabulary, "merges",
                                     merges_split(sources_find(sources, MERGES_TXT_FILE)->text)));
    json_object_update_new(definition, json_pack("{s:s,s:[],s:o}", "version", "1.0", "added_tokens", "post_processor",
                                                 post_processor_create(&reader, &config, vocabulary)));
    sources_remove(sources, MERGES_TXT_FILE);
    sources->files.items[0] =
        (TokenizerFile){TOKENIZER_JSON_FILE, text_of(json_format(pool, definition, JSON_COMPACT))};
    return !reader.failed;
}
