/* The post-processors of tokenizer.json, which say what goes before and after a text, such as BOS and EOS. */
#include "data/tokenizers/components/components.h"

static void affix_set(TokenizerReader *reader, int32_t *affix, const json_t *id, const char *name)
{
    if (*affix != NO_TOKEN)
        reader_fail(reader, "more than one token on one side of a text is not supported");
    *affix = reader_id(reader, id, name);
}

static void template_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    Affixes *affixes = target;
    size_t index = 0;
    json_t *item = NULL;
    int sequences = 0;
    const json_t *single = reader_list(reader, component, "single");
    json_array_foreach (single, index, item) {
        if (json_member(item, "Sequence")) {
            sequences++;
            continue;
        }
        const char *name = reader_text(reader, json_member(item, "SpecialToken"), "id", NULL).bytes;
        const json_t *ids = reader_list(reader, json_member(json_member(component, "special_tokens"), name), "ids");
        for (size_t i = 0; i < json_array_size(ids); i++)
            affix_set(reader, sequences ? &affixes->suffix : &affixes->prefix, json_array_get(ids, i), name);
    }
    if (sequences != 1)
        reader_fail(reader, "single must hold the text once, not %d times", sequences);
}

static void cls_sep_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    Affixes *affixes = target;
    affix_set(reader, &affixes->prefix, json_array_get(json_member(component, "cls"), 1), "cls");
    affix_set(reader, &affixes->suffix, json_array_get(json_member(component, "sep"), 1), "sep");
}

/* The ByteLevel post-processor changes only the tokens' offsets in the text, which MINX does not report. */
static void byte_level_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
}

Affixes post_processor_read(TokenizerReader *reader, const json_t *component)
{
    static const ComponentType types[] = {
        {"TemplateProcessing", template_read},
        {"RobertaProcessing", cls_sep_read},
        {"BertProcessing", cls_sep_read},
        {"ByteLevel", byte_level_read},
        {0},
    };
    Affixes affixes = {NO_TOKEN, NO_TOKEN};
    components_read(reader, component, types, "processors", &affixes);
    return affixes;
}

static void affix_write(json_t *template, json_t *tokens, int32_t id, Text text)
{
    if (id == NO_TOKEN)
        return;
    json_array_append_new(template, json_pack("{s:{s:s,s:i}}", "SpecialToken", "id", text.bytes, "type_id", 0));
    json_object_set_new(tokens, text.bytes,
                        json_pack("{s:s,s:[i],s:[s]}", "id", text.bytes, "ids", id, "tokens", text.bytes));
}

static void sequence_write(json_t *template, json_t *tokens, const char *name, Affixes affixes, Text prefix,
                           Text suffix)
{
    affix_write(template, tokens, affixes.prefix, prefix);
    json_array_append_new(template, json_pack("{s:{s:s,s:i}}", "Sequence", "id", name, "type_id", 0));
    affix_write(template, tokens, affixes.suffix, suffix);
}

json_t *post_processor_write(Affixes affixes, Text prefix, Text suffix)
{
    json_t *tokens = json_object();
    json_t *single = json_array();
    sequence_write(single, tokens, "A", affixes, prefix, suffix);
    json_t *pair = json_copy(single);
    sequence_write(pair, tokens, "B", affixes, prefix, suffix);
    return json_pack("{s:s,s:o,s:o,s:o}", "type", "TemplateProcessing", "single", single, "pair", pair,
                     "special_tokens", tokens);
}
