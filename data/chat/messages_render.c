/* Renders messages, and checks that the template has dropped no message and no tool call. */
#include "core/buffer.h"
#include "core/config/json.h"
#include "data/chat/messages.h"

/* Which parts of one message occur in the rendered text. */
typedef struct {
    bool content;
    bool *tool_calls;
} MessageCoverage;

static MessageCoverage *coverage_find(Pool *pool, const json_t *messages, const RenderedChat *rendered)
{
    MessageCoverage *coverage = POOL_NEW(pool, MessageCoverage, (int64_t)json_array_size(messages));
    for (size_t i = 0; i < json_array_size(messages); i++) {
        size_t tool_calls = json_array_size(json_object_get(json_array_get(messages, i), "tool_calls"));
        coverage[i].tool_calls = POOL_NEW(pool, bool, (int64_t)tool_calls);
    }
    for (int64_t i = 0; i < rendered->span_count; i++) {
        TextOrigin origin = rendered->spans[i].origin;
        bool is_tool_call = origin.kind == ORIGIN_TOOL_CALL_NAME || origin.kind == ORIGIN_TOOL_CALL_ARGUMENTS;
        if (origin.kind == ORIGIN_CONTENT)
            coverage[origin.message - 1].content = true;
        if (is_tool_call)
            coverage[origin.message - 1].tool_calls[origin.tool_call - 1] = true;
    }
    return coverage;
}

static bool tool_calls_check(const json_t *messages, const MessageCoverage *coverage, Error *error)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        size_t count = json_array_size(json_object_get(json_array_get(messages, i), "tool_calls"));
        if (count && !coverage[i].tool_calls[0])
            return FAIL_INPUT(
                error, "this template does not render tool calls, such as that of messages[%zu]; use one that does", i);
        for (size_t call = 1; call < count; call++)
            if (!coverage[i].tool_calls[call])
                return FAIL_INPUT(error,
                                  "this template does not render messages[%zu].tool_calls[%zu]; give each call a "
                                  "message of its own",
                                  i, call);
    }
    return true;
}

/* Returns whether the message has content that must be rendered. One with tool calls is checked through those instead.
 */
static bool message_has_content(const json_t *message)
{
    const json_t *content = json_object_get(message, "content");
    bool any = json_string_length(content) || json_object_size(content);
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        any |= !json_object_get(part, "type") || json_string_length(json_object_get(part, "text"));
    }
    return any && !json_object_get(message, "tool_calls");
}

/* A template may strip all of a message on purpose: white space, earlier reasoning, or a switch such as /think. So a
 * message counts as dropped only if a plain word in its place is not rendered either. */
static bool contents_check(Pool *pool, const ProbedTemplate *probed, Chat chat, const MessageCoverage *coverage,
                           Error *error)
{
    const json_t *messages = chat.messages;
    chat.messages = NULL;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (coverage[i].content || !message_has_content(message))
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
    const MessageCoverage *plain_coverage = coverage_find(pool, chat.messages, &rendered);
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!coverage[i].content && !plain_coverage[i].content && message_has_content(json_array_get(messages, i)))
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
    const MessageCoverage *coverage = coverage_find(&scratch, chat->messages, rendered);
    bool ok =
        tool_calls_check(chat->messages, coverage, error) && contents_check(&scratch, probed, *chat, coverage, error);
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
