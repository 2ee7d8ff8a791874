/* Probes a chat template with sample conversations, to find what it accepts and how it ends a turn. */
#include "data/chat/format.h"

#include "core/buffer.h"
#include "core/config/json.h"

#define SAMPLE "sample"
#define SAMPLE_CALL_ID "call00001" /* Mistral's templates demand nine characters */

enum { SAMPLE_MAX_STEPS = 2000000 }; /* so that a template which never ends does not stall the probing */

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

static json_t *tool_call_sample(const ProbedTemplate *probed)
{
    json_t *arguments = probed->requires_string_arguments ? json_string("{\"key\": \"" SAMPLE "\"}")
                                                          : json_pack("{s:s}", "key", SAMPLE);
    return json_pack("{s:s,s:s,s:{s:s,s:o}}", "id", SAMPLE_CALL_ID, "type", "function", "function", "name", SAMPLE,
                     "arguments", arguments);
}

static ChatRole sample_role(char letter)
{
    switch (letter) {
    case 's':
        return ROLE_SYSTEM;
    case 'u':
        return ROLE_USER;
    case 't':
        return ROLE_TOOL;
    default:
        return ROLE_ASSISTANT;
    }
}

static json_t *message_sample(const ProbedTemplate *probed, char letter)
{
    ChatRole role = sample_role(letter);
    bool is_tool_call = letter == 'c';
    json_t *content = json_null();
    if (!is_tool_call || !probed->requires_null_content)
        content = message_content_create(json_string(is_tool_call ? "" : SAMPLE), probed->requires_parts[role]);
    json_t *message = json_pack("{s:s,s:o}", "role", role_names[role], "content", content);
    if (is_tool_call)
        json_object_set_new(message, "tool_calls", json_pack("[o]", tool_call_sample(probed)));
    if (role == ROLE_TOOL)
        json_object_update_new(message, json_pack("{s:s,s:s}", "name", SAMPLE, "tool_call_id", SAMPLE_CALL_ID));
    return message;
}

/* `last_content` replaces the last message's content, unless it is NULL. */
static json_t *sample_render(Pool *pool, const ProbedTemplate *probed, const char *letters, json_t *last_content,
                             RenderedChat *rendered)
{
    json_t *messages = json_own(pool, json_array());
    for (const char *letter = letters; *letter; letter++)
        json_array_append_new(messages, message_sample(probed, *letter));
    if (last_content)
        json_object_set_new(json_array_get(messages, strlen(letters) - 1), "content", last_content);
    Chat chat = {.messages = messages, .max_steps = SAMPLE_MAX_STEPS};
    Error ignored;
    if (probed_template_render(pool, probed, chat, rendered, &ignored))
        return messages;
    json_array_insert_new(messages, 0, message_sample(probed, 's'));
    return probed_template_render(pool, probed, chat, rendered, &ignored) ? messages : NULL;
}

json_t *probed_template_render_sample(Pool *pool, const ProbedTemplate *probed, const char *letters,
                                      RenderedChat *rendered)
{
    return sample_render(pool, probed, letters, NULL, rendered);
}

/* Returns the last span of this kind from a message, which is numbered from 1, or NULL. */
static const OriginSpan *span_find(const RenderedChat *rendered, size_t message, TextOriginKind kind)
{
    for (int64_t i = rendered->span_count - 1; i >= 0; i--)
        if (rendered->spans[i].origin.kind == kind && rendered->spans[i].origin.message == (int32_t)message)
            return &rendered->spans[i];
    return NULL;
}

/* Returns what the template writes for one part of a sample, or "". It looks at the system message if the sample starts
 * with one, and otherwise at the last. */
static const char *sample_rendered_part(Pool *pool, const ProbedTemplate *probed, const char *letters,
                                        json_t *last_content, TextOriginKind kind)
{
    RenderedChat rendered;
    const json_t *messages = sample_render(pool, probed, letters, last_content, &rendered);
    size_t message = letters[0] == 's' ? 1 : json_array_size(messages);
    const OriginSpan *span = messages ? span_find(&rendered, message, kind) : NULL;
    return span ? pool_strndup(pool, rendered.text.bytes + span->first, (size_t)(span->end - span->first)) : "";
}

static bool content_is_rendered(Pool *pool, const ProbedTemplate *probed, const char *letters)
{
    return strcasecmp(sample_rendered_part(pool, probed, letters, NULL, ORIGIN_CONTENT), SAMPLE) == 0;
}

/* A template that does not know content parts fails, or writes nothing, or writes the list as Python would. */
static void content_probe(Pool *pool, ProbedTemplate *probed, ChatRole role, const char *letters)
{
    probed->requires_parts[role] = false;
    bool accepts_string = content_is_rendered(pool, probed, letters);
    probed->requires_parts[role] = true;
    probed->accepts_parts[role] = content_is_rendered(pool, probed, letters);
    probed->requires_parts[role] = probed->accepts_parts[role] && !accepts_string;
}

/* Tries each form of a tool call, until the template writes the arguments, and not in Python's notation. */
static void tool_calls_probe(Pool *pool, ProbedTemplate *probed)
{
    static const struct {
        bool string_arguments, null_content;
    } forms[] = {{false, false}, {true, false}, {false, true}, {true, true}};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        probed->requires_string_arguments = forms[i].string_arguments;
        probed->requires_null_content = forms[i].null_content;
        const char *arguments = sample_rendered_part(pool, probed, "uc", NULL, ORIGIN_TOOL_CALL_ARGUMENTS);
        if (arguments[0] && !strstr(arguments, "{'"))
            return;
    }
    probed->requires_string_arguments = false;
    probed->requires_null_content = false;
}

/* Returns the text after the assistant's words in a sample. `*in_turn` is how much of it the same loop iteration wrote.
 */
static Text assistant_suffix_find(Pool *pool, const ProbedTemplate *probed, const char *letters, int64_t *in_turn)
{
    RenderedChat rendered;
    const json_t *messages = probed_template_render_sample(pool, probed, letters, &rendered);
    size_t message = json_array_size(messages) - strlen(strchr(letters, 'a') + 1);
    const OriginSpan *words = messages ? span_find(&rendered, message, ORIGIN_CONTENT) : NULL;
    *in_turn = 0;
    if (!words)
        return text_of("");
    for (const OriginSpan *span = words; span < rendered.spans + rendered.span_count; span++)
        if (span->origin.iteration == words->origin.iteration)
            *in_turn = span->end - words->end;
    return text_slice(rendered.text, words->end, rendered.text.size);
}

/* Finds the end-of-turn token. If several special tokens close every turn, as in <|END_RESPONSE|><|END_OF_TURN_TOKEN|>,
 * it is EOS or else the last of them. */
static void end_of_turn_probe(Pool *pool, Pool *scratch, ProbedTemplate *probed)
{
    const Tokenizer *tokenizer = probed->tokenizer;
    int64_t in_turn = 0;
    Text suffix = text_copy(pool, assistant_suffix_find(scratch, probed, "ua", &in_turn));
    Text before_user = assistant_suffix_find(scratch, probed, "uau", &in_turn);
    int64_t in_every_turn = min_i64(text_common_prefix_size(suffix, before_user), in_turn);
    Text eos = tokenizer_id_to_token(tokenizer, tokenizer->eos_token_id);
    Range token = tokenizer_find_special(tokenizer, suffix);
    while (token.count && range_end(token) < in_every_turn &&
           !text_equal(text_slice(suffix, token.first, range_end(token)), eos)) {
        Range next = tokenizer_find_special(tokenizer, text_slice(suffix, range_end(token), in_every_turn));
        if (!next.count)
            break;
        token = (Range){range_end(token) + next.first, next.count};
    }
    probed->assistant_suffix = suffix;
    probed->end_of_turn = token;
}

static bool template_probe(Pool *pool, const Tokenizer *tokenizer, const char *source, const char *name,
                           ProbedTemplate *probed, Error *error)
{
    *probed = (ProbedTemplate){.tokenizer = tokenizer, .source = source};
    if (!chat_template_compile(pool, source, name, &probed->compiled, error))
        return false;
    Pool scratch = {0};
    RenderedChat rendered;
    if (!probed_template_render_sample(&scratch, probed, "u", &rendered)) {
        probed->requires_tools = true;
        probed->requires_tools = probed_template_render_sample(&scratch, probed, "u", &rendered) != NULL;
    }
    content_probe(&scratch, probed, ROLE_USER, "u");
    content_probe(&scratch, probed, ROLE_SYSTEM, "su");
    content_probe(&scratch, probed, ROLE_ASSISTANT, "ua");
    tool_calls_probe(&scratch, probed);
    content_probe(&scratch, probed, ROLE_TOOL, "uct");
    const char *result =
        sample_rendered_part(&scratch, probed, "uct", json_pack("[{s:s}]", "key", SAMPLE), ORIGIN_CONTENT);
    probed->accepts_json_results = result[0] && !strstr(result, "{'");
    end_of_turn_probe(pool, &scratch, probed);
    pool_free(&scratch);
    return true;
}

bool chat_format_open(Pool *pool, const Tokenizer *tokenizer, const char *name, ChatFormat *format, Error *error)
{
    const char *default_source = tokenizer->chat_template ? tokenizer->chat_template : tokenizer->tool_use_template;
    if (!default_source)
        return FAIL_INPUT(error, "the tokenizer %s has no chat template", tokenizer->name);
    if (!template_probe(pool, tokenizer, default_source, name, &format->default_template, error))
        return false;
    format->tool_use_template = format->default_template;
    return !tokenizer->tool_use_template ||
           template_probe(pool, tokenizer, tokenizer->tool_use_template, pool_format(pool, "%s (tool_use)", name),
                          &format->tool_use_template, error);
}

const ProbedTemplate *chat_format_select(const ChatFormat *format, const Chat *chat)
{
    return chat->tools ? &format->tool_use_template : &format->default_template;
}
