/* Finds a tokenizer's chat templates, which several of its files may hold. */
#include "core/config/json.h"
#include "core/text.h"
#include "data/tokenizers/loading/sources.h"

#define TEMPLATE_KEY "chat_template"
#define TEMPLATE_EXTENSION ".jinja"

enum { MAX_TEMPLATES = 64 };

/* Reads a file's chat_template, which is one template, a list of {name, template}, or a map from names to templates. */
static void template_key_read(TokenizerReader *reader, const json_t *file, json_t *templates)
{
    json_t *value = json_member(file, TEMPLATE_KEY);
    size_t index = 0;
    const char *name = NULL;
    json_t *item = NULL;
    json_array_foreach (value, index, item)
        if (reader_text(reader, item, "template", NULL).size)
            json_object_set(templates, reader_text(reader, item, "name", NULL).bytes, json_member(item, "template"));
    json_object_foreach (value, name, item)
        if (reader_text(reader, value, name, NULL).size)
            json_object_set(templates, name, item);
    if (value && !json_is_array(value) && !json_is_object(value) && reader_text(reader, file, TEMPLATE_KEY, NULL).size)
        json_object_set(templates, TEMPLATE_DEFAULT, value);
}

json_t *chat_templates_read(TokenizerReader *reader, const TokenizerSources *sources)
{
    json_t *templates = json_own(reader->pool, json_object());
    const TokenizerFile *jinja = sources_find(sources, CHAT_TEMPLATE_FILE);
    if (jinja)
        json_object_set_new(templates, TEMPLATE_DEFAULT, json_string_lossy(jinja->text.bytes));
    if (!json_object_size(templates))
        template_key_read(reader, sources_parse(reader, sources, LEGACY_TEMPLATE_FILE), templates);
    if (!json_object_size(templates))
        template_key_read(reader, sources_parse(reader, sources, TOKENIZER_CONFIG_FILE), templates);
    return templates;
}

void chat_templates_replace(Pool *pool, TokenizerSources *sources, const char *source)
{
    sources_remove(sources, LEGACY_TEMPLATE_FILE);
    sources_set_config_key(pool, sources, TEMPLATE_KEY, NULL);
    sources_put(pool, sources, CHAT_TEMPLATE_FILE, text_copy(pool, text_of(source)));
}

static void template_append(json_t *list, const char *name, Text source)
{
    json_array_append_new(
        list, json_pack("{s:o,s:o}", "name", json_string_lossy(name), "template", json_string_lossy(source.bytes)));
}

bool chat_templates_gather(Pool *pool, TokenizerSources *sources, Error *error)
{
    const TokenizerFile *jinja = sources_find(sources, CHAT_TEMPLATE_FILE);
    const char *folder = path_join(pool, sources->folder, "additional_chat_templates");
    StringList names = {0};
    if (!path_is_absent(folder) && !folder_list(pool, folder, &names, error))
        return false;
    if (names.count > MAX_TEMPLATES)
        return FAIL_INPUT(error, "%s holds %d files, and the limit is %d", folder, names.count, MAX_TEMPLATES);
    json_t *list = json_own(pool, json_array());
    for (int i = 0; i < names.count; i++) {
        const char *extension = strrchr(names.items[i], '.');
        Text source;
        if (!extension || strcmp(extension, TEMPLATE_EXTENSION) != 0)
            continue;
        if (!text_read(pool, path_join(pool, folder, names.items[i]), DOCUMENT_MAX_BYTES, &source, error))
            return false;
        template_append(list, pool_strndup(pool, names.items[i], (size_t)(extension - names.items[i])), source);
    }
    bool has_others = json_array_size(list) > 0;
    if (has_others && jinja)
        template_append(list, TEMPLATE_DEFAULT, jinja->text);
    /* A processor in transformers would prefer the older file to the one that is in use. */
    if (has_others || jinja)
        sources_remove(sources, LEGACY_TEMPLATE_FILE);
    if (has_others) {
        sources_remove(sources, CHAT_TEMPLATE_FILE);
        sources_set_config_key(pool, sources, TEMPLATE_KEY, json_incref(list));
    }
    return true;
}
