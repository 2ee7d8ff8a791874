#include "data/chat/format.h"

#include "core/buffer.h"
#include "core/config/json.h"

#define SAMPLE "sample"
#define SAMPLE_CALL_ID "call00001" /* Mistral's templates demand nine characters */

enum { SAMPLE_MAX_STEPS = 2000000 }; /* so that a template which never ends does not hold up its opening */

const char *const role_names[ROLE_OTHER] = {"system", "user", "assistant", "tool"};

json_t *message_content_create(json_t *text, bool in_parts)
{
    return in_parts ? json_pack("[{s:s,s:o}]", "type", "text", "text", text) : text;
}

bool probed_template_render(Pool *pool, const ProbedTemplate *probed, Chat chat, RenderedChat *rendered, Error *error)
{
    chat.special_tokens = probed->tokenizer->special_tokens;
    if (!chat.tools && probed->requires_tools)
        chat.tools = json_own(pool, json_array());
    return chat_render_with_origins(pool, probed->compiled, &chat, rendered, error);
}

static json_t *call_sample(const ProbedTemplate *probed)
{
    json_t *arguments = probed->requires_string_arguments ? json_string("{\"key\": \"" SAMPLE "\"}")
                                                          : json_pack("{s:s}", "key", SAMPLE);
    return json_pack("{s:s,s:s,s:{s:s,s:o}}", "id", SAMPLE_CALL_ID, "type", "function", "function", "name", SAMPLE,
                     "arguments", arguments);
}

static json_t *message_sample(const ProbedTemplate *probed, char letter)
{
    ChatRole role = letter == 's'   ? ROLE_SYSTEM
                    : letter == 'u' ? ROLE_USER
                    : letter == 't' ? ROLE_TOOL
                                    : ROLE_ASSISTANT;
    json_t *content =
        letter == 'c' && probed->requires_null_content
            ? json_null()
            : message_content_create(json_string(letter == 'c' ? "" : SAMPLE), probed->requires_parts[role]);
    json_t *message = json_pack("{s:s,s:o}", "role", role_names[role], "content", content);
    if (letter == 'c')
        json_object_set_new(message, "tool_calls", json_pack("[o]", call_sample(probed)));
    if (letter == 't')
        json_object_update_new(message, json_pack("{s:s,s:s}", "name", SAMPLE, "tool_call_id", SAMPLE_CALL_ID));
    return message;
}

/* `last` replaces the last message's content, unless it is NULL. */
static json_t *sample_render(Pool *pool, const ProbedTemplate *probed, const char *letters, json_t *last,
                             RenderedChat *rendered)
{
    json_t *messages = json_own(pool, json_array());
    for (const char *letter = letters; *letter; letter++)
        json_array_append_new(messages, message_sample(probed, *letter));
    if (last)
        json_object_set_new(json_array_get(messages, strlen(letters) - 1), "content", last);
    Chat chat = {.messages = messages, .max_steps = SAMPLE_MAX_STEPS};
    Error refusal;
    if (probed_template_render(pool, probed, chat, rendered, &refusal))
        return messages;
    json_array_insert_new(messages, 0, message_sample(probed, 's'));
    return probed_template_render(pool, probed, chat, rendered, &refusal) ? messages : NULL;
}

json_t *probed_template_render_sample(Pool *pool, const ProbedTemplate *probed, const char *letters,
                                      RenderedChat *rendered)
{
    return sample_render(pool, probed, letters, NULL, rendered);
}

/* The last span of that kind from the message, which counts from 1; or NULL. */
static const OriginSpan *span_find(const RenderedChat *rendered, size_t message, TextOriginKind kind)
{
    for (int64_t i = rendered->span_count - 1; i >= 0; i--)
        if (rendered->spans[i].origin.kind == kind && rendered->spans[i].origin.message == (int32_t)message)
            return &rendered->spans[i];
    return NULL;
}

/* What the template writes of one part of a sample's message; empty if nothing. */
static const char *sample_shown(Pool *pool, const ProbedTemplate *probed, const char *letters, json_t *last,
                                TextOriginKind kind)
{
    RenderedChat rendered;
    const json_t *messages = sample_render(pool, probed, letters, last, &rendered);
    size_t message = letters[0] == 's' ? 1 : json_array_size(messages);
    const OriginSpan *span = messages ? span_find(&rendered, message, kind) : NULL;
    return span ? pool_strndup(pool, rendered.text.bytes + span->first, (size_t)(span->end - span->first)) : "";
}

/* A template that does not know parts fails, or writes nothing, or writes the list as Python would. */
static void content_learn(Pool *pool, ProbedTemplate *probed, ChatRole role, const char *letters)
{
    bool takes[2];
    for (int in_parts = 0; in_parts < 2; in_parts++) {
        probed->requires_parts[role] = in_parts;
        takes[in_parts] = strcasecmp(sample_shown(pool, probed, letters, NULL, ORIGIN_CONTENT), SAMPLE) == 0;
    }
    probed->accepts_parts[role] = takes[1];
    probed->requires_parts[role] = takes[1] && !takes[0];
}

static void calls_learn(Pool *pool, ProbedTemplate *probed)
{
    for (int choice = 0; choice < 4; choice++) {
        probed->requires_string_arguments = choice & 1;
        probed->requires_null_content = choice & 2;
        const char *shown = sample_shown(pool, probed, "uc", NULL, ORIGIN_TOOL_CALL_ARGUMENTS);
        if (shown[0] && !strstr(shown, "{'"))
            return;
    }
    probed->requires_string_arguments = probed->requires_null_content = false;
}

/* The text after the assistant's words in a sample. `*own` is how much of it their iteration wrote. */
static Text closing_find(Pool *pool, const ProbedTemplate *probed, const char *letters, int64_t *own)
{
    RenderedChat rendered;
    const json_t *messages = probed_template_render_sample(pool, probed, letters, &rendered);
    size_t message = json_array_size(messages) - strlen(strchr(letters, 'a') + 1);
    const OriginSpan *words = messages ? span_find(&rendered, message, ORIGIN_CONTENT) : NULL;
    *own = 0;
    if (!words)
        return text_of("");
    for (const OriginSpan *span = words; span < rendered.spans + rendered.span_count; span++)
        *own = span->origin.iteration == words->origin.iteration ? span->end - words->end : *own;
    return text_slice(rendered.text, words->end, rendered.text.size);
}

/* Where several special tokens close every turn, as in <|END_RESPONSE|><|END_OF_TURN_TOKEN|>, the last ends it. */
static void ending_learn(Pool *pool, Pool *scratch, ProbedTemplate *probed)
{
    const Tokenizer *tokenizer = probed->tokenizer;
    int64_t own = 0;
    Text closing = probed->assistant_suffix = text_copy(pool, closing_find(scratch, probed, "ua", &own));
    int64_t always = text_common_prefix_size(closing, closing_find(scratch, probed, "uau", &own));
    Range *token = &probed->end_of_turn;
    *token = tokenizer_find_special(tokenizer, closing);
    while (token->count && range_end(*token) < min_i64(always, own) &&
           !text_equal(text_slice(closing, token->first, range_end(*token)),
                       tokenizer_id_to_token(tokenizer, tokenizer->eos_token_id))) {
        Range next = tokenizer_find_special(tokenizer, text_slice(closing, range_end(*token), min_i64(always, own)));
        if (!next.count)
            break;
        *token = (Range){range_end(*token) + next.first, next.count};
    }
}

static bool dialect_open(Pool *pool, const Tokenizer *tokenizer, const char *source, const char *origin,
                         ProbedTemplate *probed, Error *error)
{
    *probed = (ProbedTemplate){.tokenizer = tokenizer, .source = source};
    if (!chat_template_compile(pool, source, origin, &probed->compiled, error))
        return false;
    Pool scratch = {0};
    RenderedChat rendered;
    if (!probed_template_render_sample(&scratch, probed, "u", &rendered)) {
        probed->requires_tools = true;
        probed->requires_tools = probed_template_render_sample(&scratch, probed, "u", &rendered) != NULL;
    }
    content_learn(&scratch, probed, ROLE_USER, "u");
    content_learn(&scratch, probed, ROLE_SYSTEM, "su");
    content_learn(&scratch, probed, ROLE_ASSISTANT, "ua");
    calls_learn(&scratch, probed);
    content_learn(&scratch, probed, ROLE_TOOL, "uct");
    const char *result = sample_shown(&scratch, probed, "uct", json_pack("[{s:s}]", "key", SAMPLE), ORIGIN_CONTENT);
    probed->accepts_json_results = result[0] && !strstr(result, "{'");
    ending_learn(pool, &scratch, probed);
    pool_free(&scratch);
    return true;
}

bool chat_format_open(Pool *pool, const Tokenizer *tokenizer, const char *origin, ChatFormat *format, Error *error)
{
    const char *usual = tokenizer->chat_template ? tokenizer->chat_template : tokenizer->tool_use_template;
    if (!usual)
        return FAIL_INPUT(error, "the tokenizer %s has no chat template", tokenizer->name);
    if (!dialect_open(pool, tokenizer, usual, origin, &format->default_template, error))
        return false;
    format->tool_use_template = format->default_template;
    return !tokenizer->tool_use_template ||
           dialect_open(pool, tokenizer, tokenizer->tool_use_template, pool_format(pool, "%s (tool_use)", origin),
                        &format->tool_use_template, error);
}

const ProbedTemplate *chat_format_select(const ChatFormat *format, const Chat *chat)
{
    return chat->tools ? &format->tool_use_template : &format->default_template;
}
