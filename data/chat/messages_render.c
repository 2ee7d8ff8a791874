/* Checks that a template has shown every message and every call. */
#include "core/buffer.h"
#include "core/config/json.h"
#include "data/chat/messages.h"

/* Which contents and calls a rendering shows. */
typedef struct {
    bool content;
    bool *calls;
} Shown;

static Shown *shown_find(Pool *pool, const json_t *messages, const RenderedChat *rendered)
{
    Shown *shown = POOL_NEW(pool, Shown, (int64_t)json_array_size(messages));
    for (size_t i = 0; i < json_array_size(messages); i++) {
        size_t calls = json_array_size(json_object_get(json_array_get(messages, i), "tool_calls"));
        shown[i].calls = POOL_NEW(pool, bool, (int64_t)calls);
    }
    for (int64_t i = 0; i < rendered->span_count; i++) {
        TextOrigin origin = rendered->spans[i].origin;
        bool is_call = origin.kind == ORIGIN_TOOL_CALL_NAME || origin.kind == ORIGIN_TOOL_CALL_ARGUMENTS;
        if (origin.kind == ORIGIN_CONTENT)
            shown[origin.message - 1].content = true;
        if (is_call)
            shown[origin.message - 1].calls[origin.tool_call - 1] = true;
    }
    return shown;
}

static bool calls_check(const json_t *messages, const Shown *shown, Error *error)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        for (size_t call = 0; call < json_array_size(json_object_get(json_array_get(messages, i), "tool_calls"));
             call++)
            if (!shown[i].calls[call])
                return call ? FAIL_INPUT(error,
                                         "this template does not render messages[%zu].tool_calls[%zu]; give each call "
                                         "a message of its own",
                                         i, call)
                            : FAIL_INPUT(error,
                                         "this template does not render tool calls, such as that of messages[%zu]; use "
                                         "one that does",
                                         i);
    return true;
}

/* A message with calls has left its trace through them. */
static bool message_has_words(const json_t *message)
{
    const json_t *content = json_object_get(message, "content");
    bool any = json_string_length(content) || json_object_size(content);
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        any |= !json_object_get(part, "type") || json_string_length(json_object_get(part, "text"));
    }
    return any && !json_object_get(message, "tool_calls");
}

/* A template may strip all of a message on purpose: white space, earlier reasoning, a switch such as /think. It has
 * lost a message only if it would not show a plain word in its place either. */
static bool contents_check(Pool *pool, const ProbedTemplate *probed, Chat chat, const Shown *shown, Error *error)
{
    const json_t *messages = chat.messages;
    chat.messages = NULL;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (shown[i].content || !message_has_words(message))
            continue;
        chat.messages = chat.messages ? chat.messages : json_own(pool, json_copy((json_t *)messages));
        json_t *plain = json_copy(message);
        bool in_parts = json_is_array(json_object_get(message, "content"));
        json_object_set_new(plain, "content", message_content_create(json_string("word"), in_parts));
        json_array_set_new(chat.messages, i, plain);
    }
    RenderedChat rendered;
    if (!chat.messages)
        return true;
    if (!probed_template_render(pool, probed, chat, &rendered, error))
        return false;
    const Shown *plainly = shown_find(pool, chat.messages, &rendered);
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!shown[i].content && !plainly[i].content && message_has_words(json_array_get(messages, i)))
            return FAIL_INPUT(error,
                              "this template does not render messages[%zu], whose role is %s; use one that does, or "
                              "move its text into another message",
                              i, json_string_value(json_object_get(json_array_get(messages, i), "role")));
    return true;
}

bool messages_render_with_origins(Pool *pool, const ChatFormat *format, const Chat *chat, RenderedChat *rendered,
                                  Error *error)
{
    const ProbedTemplate *probed = chat_format_select(format, chat);
    if (!probed_template_render(pool, probed, *chat, rendered, error))
        return false;
    Pool scratch = {0};
    const Shown *shown = shown_find(&scratch, chat->messages, rendered);
    bool ok = calls_check(chat->messages, shown, error) && contents_check(&scratch, probed, *chat, shown, error);
    pool_free(&scratch);
    return ok;
}

bool messages_render(Pool *pool, const ChatFormat *format, const Chat *chat, Text *text, Error *error)
{
    Pool scratch = {0};
    RenderedChat rendered;
    bool ok = messages_render_with_origins(&scratch, format, chat, &rendered, error);
    if (ok)
        *text = text_copy(pool, rendered.text);
    pool_free(&scratch);
    return ok;
}
