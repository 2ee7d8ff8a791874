#include "data/tokenizers/components/components.h"

static void side_set(TokenizerReader *reader, int32_t *side, const json_t *id, const char *name)
{
    if (*side != NO_TOKEN)
        reader_fail(reader, "more than one token on one side of a text is not supported");
    *side = reader_id(reader, id, name);
}

static void template_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    Affixes *frame = target;
    size_t index = 0;
    json_t *item = NULL;
    int texts = 0;
    const json_t *single = reader_list(reader, component, "single");
    json_array_foreach (single, index, item) {
        if (json_member(item, "Sequence")) {
            texts++;
            continue;
        }
        const char *name = reader_text(reader, json_member(item, "SpecialToken"), "id", NULL).bytes;
        const json_t *ids = reader_list(reader, json_member(json_member(component, "special_tokens"), name), "ids");
        for (size_t i = 0; i < json_array_size(ids); i++)
            side_set(reader, texts ? &frame->suffix : &frame->prefix, json_array_get(ids, i), name);
    }
    if (texts != 1)
        reader_fail(reader, "single must hold the text once, not %d times", texts);
}

static void cls_sep_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    Affixes *frame = target;
    side_set(reader, &frame->prefix, json_array_get(json_member(component, "cls"), 1), "cls");
    side_set(reader, &frame->suffix, json_array_get(json_member(component, "sep"), 1), "sep");
}

/* It changes only the offsets of tokens in the text. */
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
    Affixes frame = {NO_TOKEN, NO_TOKEN};
    components_read(reader, component, types, "processors", &frame);
    return frame;
}

static void side_write(json_t *template, json_t *tokens, int32_t id, Text text)
{
    if (id == NO_TOKEN)
        return;
    json_array_append_new(template, json_pack("{s:{s:s,s:i}}", "SpecialToken", "id", text.bytes, "type_id", 0));
    json_object_set_new(tokens, text.bytes,
                        json_pack("{s:s,s:[i],s:[s]}", "id", text.bytes, "ids", id, "tokens", text.bytes));
}

json_t *post_processor_write(Affixes frame, Text before, Text after)
{
    json_t *tokens = json_object();
    json_t *pair = json_array();
    json_t *single = NULL;
    for (int i = 0; i < 2; i++) {
        side_write(pair, tokens, frame.prefix, before);
        json_array_append_new(pair, json_pack("{s:{s:s,s:i}}", "Sequence", "id", i ? "B" : "A", "type_id", 0));
        side_write(pair, tokens, frame.suffix, after);
        single = single ? single : json_copy(pair);
    }
    return json_pack("{s:s,s:o,s:o,s:o}", "type", "TemplateProcessing", "single", single, "pair", pair,
                     "special_tokens", tokens);
}
