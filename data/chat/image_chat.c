/* Finds the images of a conversation, and puts placeholders for them into its messages. */
#include "data/chat/image_chat.h"

#include "core/buffer.h"
#include "core/config/json.h"

/* A template that prints the list of parts as Python would escapes this character, which gives it away. */
#define PROBE "\x01"

static bool template_accepts_parts(Pool *pool, const Tokenizer *tokenizer, const char *token)
{
    json_t *messages = json_own(pool, json_pack("[{s:s,s:[{s:s},{s:s,s:s}]}]", "role", "user", "content", "type",
                                                "image", "type", "text", "text", PROBE));
    const ChatTemplate *compiled = NULL;
    Text text;
    Error ignored;
    return tokenizer->chat_template && chat_template_compile(pool, tokenizer->chat_template, "", &compiled, &ignored) &&
           chat_render(pool, compiled, &(Chat){.messages = messages, .special_tokens = tokenizer->special_tokens},
                       &text, &ignored) &&
           strstr(text.bytes, PROBE) && strstr(text.bytes, token);
}

bool image_chat_open(Pool *pool, const Vision *vision, const Tokenizer *tokenizer, ImageChat *chat, Error *error)
{
    Pool scratch = {0};
    Text token = text_copy(pool, tokenizer_id_to_token(tokenizer, vision->image_token));
    bool is_encoded = vision_count_image_tokens(vision, tokenizer_encode_lossy(&scratch, tokenizer, token)) == 1;
    *chat = (ImageChat){token.bytes, is_encoded && template_accepts_parts(&scratch, tokenizer, token.bytes)};
    pool_free(&scratch);
    return is_encoded ||
           FAIL_INPUT(error,
                      "the tokenizer %s has no token such as <image> with the model's image_token_index, %d; "
                      "use one that has",
                      tokenizer->name, vision->image_token);
}

/* Returns NULL for a string that holds a NUL, and so is no path or URL. */
static const char *string_without_nul(const json_t *value)
{
    const char *string = json_string_value(value);
    return string && strlen(string) == json_string_length(value) ? string : NULL;
}

const char *image_location(const json_t *value)
{
    const char *url = string_without_nul(json_is_object(value) ? json_object_get(value, "url") : value);
    return url ? url : string_without_nul(json_object_get(value, "path"));
}

static bool member_is(const json_t *object, const char *key, const char *text)
{
    const char *value = string_without_nul(json_object_get(object, key));
    return value && strcmp(value, text) == 0;
}

static bool part_is_image(const json_t *part)
{
    return member_is(part, "type", "image") || member_is(part, "type", "image_url");
}

static const char *part_location(const json_t *part)
{
    const char *location = image_location(json_object_get(part, "image_url"));
    location = location ? location : image_location(json_object_get(part, "image"));
    return location ? location : image_location(part);
}

/* Returns the content as a new list of parts. */
static json_t *content_parts(json_t *content)
{
    return json_is_array(content) ? json_copy(content) : json_pack("[{s:s,s:O}]", "type", "text", "text", content);
}

static bool messages_mention_images(ImageChat chat, const json_t *messages)
{
    bool any = false;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *content = json_object_get(json_array_get(messages, i), "content");
        for (size_t j = 0; j < json_array_size(content); j++) {
            const char *text = json_string_value(json_object_get(json_array_get(content, j), "text"));
            any |= part_is_image(json_array_get(content, j)) || (text && strstr(text, chat.image_token));
        }
    }
    return any;
}

static void images_prepend(json_t *messages, int count)
{
    size_t i = 0;
    while (i < json_array_size(messages) && !member_is(json_array_get(messages, i), "role", "user"))
        i++;
    for (; count > 0; count--)
        json_array_insert_new(json_object_get(json_array_get(messages, i), "content"), 0,
                              json_pack("{s:s}", "type", "image"));
}

typedef struct {
    Pool *pool;
    ImageChat chat;
    StringList attached; /* the attached images that are still unused */
    StringList *locations;
} ImageCollector;

static const char *attached_take(ImageCollector *collector)
{
    if (!collector->attached.count)
        return NULL;
    const char *location = collector->attached.items[0];
    collector->attached.items++;
    collector->attached.count--;
    return location;
}

/* If the template takes strings, the parts are joined by line feeds. */
static bool message_normalize(ImageCollector *collector, json_t *message, size_t index, Error *error)
{
    json_t *parts = json_object_get(message, "content");
    Buffer joined = {0};
    buffer_extend(&joined, 0);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const json_t *text = json_object_get(part, "text");
        buffer_append(&joined, text_of(i ? "\n" : ""));
        if (!part_is_image(part)) {
            ok = (member_is(part, "type", "text") && json_is_string(text)) ||
                 FAIL_INPUT(error, "messages[%zu].content[%zu] must be a part of the type text, image or image_url",
                            index, i);
            buffer_append(&joined, json_string_text(text));
            continue;
        }
        const char *location = part_location(part) ? part_location(part) : attached_take(collector);
        ok = location || FAIL_INPUT(error, "messages[%zu].content[%zu] does not say where its image is", index, i);
        POOL_APPEND(collector->pool, collector->locations->items, collector->locations->count, location);
        buffer_append(&joined, text_of(collector->chat.image_token));
        json_array_set_new(parts, i, json_pack("{s:s}", "type", "image"));
    }
    if (json_is_array(parts) && !collector->chat.accepts_parts)
        json_object_set_new(message, "content", json_stringn(joined.bytes, (size_t)joined.size));
    free(joined.bytes);
    return ok;
}

bool image_chat_normalize(Pool *pool, ImageChat chat, StringList attached, json_t **messages, StringList *locations,
                          Error *error)
{
    json_t *copies = json_own(pool, json_array());
    for (size_t i = 0; i < json_array_size(*messages); i++) {
        json_t *copy = json_copy(json_array_get(*messages, i));
        json_t *content = json_object_get(copy, "content");
        if (json_is_string(content) || json_is_array(content))
            json_object_set_new(copy, "content", content_parts(content));
        json_array_append_new(copies, copy);
    }
    if (!messages_mention_images(chat, copies))
        images_prepend(copies, attached.count);
    *messages = copies;
    *locations = (StringList){0};
    ImageCollector collector = {.pool = pool, .chat = chat, .attached = attached, .locations = locations};
    for (size_t i = 0; i < json_array_size(copies); i++)
        if (!message_normalize(&collector, json_array_get(copies, i), i, error))
            return false;
    while (collector.attached.count)
        POOL_APPEND(pool, locations->items, locations->count, attached_take(&collector));
    return true;
}
