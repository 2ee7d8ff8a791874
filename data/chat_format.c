#include "data/chat_format.h"

#include "core/json.h"
#include "data/tokenizers/buffer.h"

#define SAMPLE "sample"
#define SAMPLE_CALL_ID "call00001" /* Mistral's templates demand nine characters */

enum { SAMPLE_MOST_STEPS = 2000000 }; /* so that a template which never ends does not hold up its opening */

const char *const role_names[ROLE_OTHER] = {"system", "user", "assistant", "tool"};

json_t *content_create(json_t *text, bool in_parts)
{
    return in_parts ? json_pack("[{s:s,s:o}]", "type", "text", "text", text) : text;
}

bool dialect_trace(Pool *pool, const ChatDialect *dialect, Chat chat, TracedText *traced, Error *error)
{
    chat.special_tokens = dialect->tokenizer->special_tokens;
    if (!chat.tools && dialect->needs_tools)
        chat.tools = json_own(pool, json_array());
    return chat_trace(pool, dialect->compiled, &chat, traced, error);
}

static json_t *call_sample(const ChatDialect *dialect)
{
    json_t *arguments =
        dialect->needs_text_arguments ? json_string("{\"key\": \"" SAMPLE "\"}") : json_pack("{s:s}", "key", SAMPLE);
    return json_pack("{s:s,s:s,s:{s:s,s:o}}", "id", SAMPLE_CALL_ID, "type", "function", "function", "name", SAMPLE,
                     "arguments", arguments);
}

static json_t *message_sample(const ChatDialect *dialect, char letter)
{
    Role role = letter == 's' ? ROLE_SYSTEM : letter == 'u' ? ROLE_USER : letter == 't' ? ROLE_TOOL : ROLE_ASSISTANT;
    json_t *content = letter == 'c' && dialect->needs_null_content
                          ? json_null()
                          : content_create(json_string(letter == 'c' ? "" : SAMPLE), dialect->needs_parts[role]);
    json_t *message = json_pack("{s:s,s:o}", "role", role_names[role], "content", content);
    if (letter == 'c')
        json_object_set_new(message, "tool_calls", json_pack("[o]", call_sample(dialect)));
    if (letter == 't')
        json_object_update_new(message, json_pack("{s:s,s:s}", "name", SAMPLE, "tool_call_id", SAMPLE_CALL_ID));
    return message;
}

/* `last` replaces the last message's content, unless it is NULL. */
static json_t *sample_render(Pool *pool, const ChatDialect *dialect, const char *letters, json_t *last,
                             TracedText *traced)
{
    json_t *messages = json_own(pool, json_array());
    for (const char *letter = letters; *letter; letter++)
        json_array_append_new(messages, message_sample(dialect, *letter));
    if (last)
        json_object_set_new(json_array_get(messages, strlen(letters) - 1), "content", last);
    Chat chat = {messages, .most_steps = SAMPLE_MOST_STEPS};
    Error refusal;
    if (dialect_trace(pool, dialect, chat, traced, &refusal))
        return messages;
    json_array_insert_new(messages, 0, message_sample(dialect, 's'));
    return dialect_trace(pool, dialect, chat, traced, &refusal) ? messages : NULL;
}

json_t *dialect_sample(Pool *pool, const ChatDialect *dialect, const char *letters, TracedText *traced)
{
    return sample_render(pool, dialect, letters, NULL, traced);
}

/* The last span of that kind from the message, which counts from 1; or NULL. */
static const Span *span_find(const TracedText *traced, size_t message, OriginKind kind)
{
    for (int64_t i = traced->count - 1; i >= 0; i--)
        if (traced->spans[i].origin.kind == kind && traced->spans[i].origin.message == (int32_t)message)
            return &traced->spans[i];
    return NULL;
}

/* What the template writes of one part of a sample's message; empty if nothing. */
static const char *sample_shown(Pool *pool, const ChatDialect *dialect, const char *letters, json_t *last,
                                OriginKind kind)
{
    TracedText traced;
    const json_t *messages = sample_render(pool, dialect, letters, last, &traced);
    size_t message = letters[0] == 's' ? 1 : json_array_size(messages);
    const Span *span = messages ? span_find(&traced, message, kind) : NULL;
    return span ? pool_text(pool, traced.text.bytes + span->first, (size_t)(span->end - span->first)) : "";
}

/* A template that does not know parts fails, or writes nothing, or writes the list as Python would. */
static void content_learn(Pool *pool, ChatDialect *dialect, Role role, const char *letters)
{
    bool takes[2];
    for (int in_parts = 0; in_parts < 2; in_parts++) {
        dialect->needs_parts[role] = in_parts;
        takes[in_parts] = strcasecmp(sample_shown(pool, dialect, letters, NULL, ORIGIN_CONTENT), SAMPLE) == 0;
    }
    dialect->takes_parts[role] = takes[1];
    dialect->needs_parts[role] = takes[1] && !takes[0];
}

static void calls_learn(Pool *pool, ChatDialect *dialect)
{
    for (int choice = 0; choice < 4; choice++) {
        dialect->needs_text_arguments = choice & 1;
        dialect->needs_null_content = choice & 2;
        const char *shown = sample_shown(pool, dialect, "uc", NULL, ORIGIN_CALL_ARGUMENTS);
        if (shown[0] && !strstr(shown, "{'"))
            return;
    }
    dialect->needs_text_arguments = dialect->needs_null_content = false;
}

/* The text after the assistant's words in a sample. `*own` is how much of it their iteration wrote. */
static Text closing_find(Pool *pool, const ChatDialect *dialect, const char *letters, int64_t *own)
{
    TracedText traced;
    const json_t *messages = dialect_sample(pool, dialect, letters, &traced);
    size_t message = json_array_size(messages) - strlen(strchr(letters, 'a') + 1);
    const Span *words = messages ? span_find(&traced, message, ORIGIN_CONTENT) : NULL;
    *own = 0;
    if (!words)
        return text_of("");
    for (const Span *span = words; span < traced.spans + traced.count; span++)
        *own = span->origin.iteration == words->origin.iteration ? span->end - words->end : *own;
    return text_slice(traced.text, words->end, traced.text.size);
}

/* Where several special tokens close every turn, as in <|END_RESPONSE|><|END_OF_TURN_TOKEN|>, the last ends it. */
static void ending_learn(Pool *pool, Pool *scratch, ChatDialect *dialect)
{
    const Tokenizer *tokenizer = dialect->tokenizer;
    int64_t own = 0;
    Text closing = dialect->closing = text_copy(pool, closing_find(scratch, dialect, "ua", &own));
    int64_t always = text_common_start(closing, closing_find(scratch, dialect, "uau", &own));
    Range *token = &dialect->end_of_turn;
    *token = tokenizer_find_special(tokenizer, closing);
    while (token->count && range_end(*token) < min_i64(always, own) &&
           !text_equal(text_slice(closing, token->first, range_end(*token)),
                       tokenizer_name(tokenizer, tokenizer->end_token))) {
        Range next = tokenizer_find_special(tokenizer, text_slice(closing, range_end(*token), min_i64(always, own)));
        if (!next.count)
            break;
        *token = (Range){range_end(*token) + next.first, next.count};
    }
}

static bool dialect_open(Pool *pool, const Tokenizer *tokenizer, const char *source, const char *origin,
                         ChatDialect *dialect, Error *error)
{
    *dialect = (ChatDialect){.tokenizer = tokenizer, .source = source};
    if (!chat_template_compile(pool, source, origin, &dialect->compiled, error))
        return false;
    Pool scratch = {0};
    TracedText traced;
    if (!dialect_sample(&scratch, dialect, "u", &traced)) {
        dialect->needs_tools = true;
        dialect->needs_tools = dialect_sample(&scratch, dialect, "u", &traced) != NULL;
    }
    content_learn(&scratch, dialect, ROLE_USER, "u");
    content_learn(&scratch, dialect, ROLE_SYSTEM, "su");
    content_learn(&scratch, dialect, ROLE_ASSISTANT, "ua");
    calls_learn(&scratch, dialect);
    content_learn(&scratch, dialect, ROLE_TOOL, "uct");
    const char *result = sample_shown(&scratch, dialect, "uct", json_pack("[{s:s}]", "key", SAMPLE), ORIGIN_CONTENT);
    dialect->takes_json_results = result[0] && !strstr(result, "{'");
    ending_learn(pool, &scratch, dialect);
    pool_free(&scratch);
    return true;
}

bool chat_format_open(Pool *pool, const Tokenizer *tokenizer, const char *origin, ChatFormat *format, Error *error)
{
    const char *usual = tokenizer->chat_template ? tokenizer->chat_template : tokenizer->tool_template;
    if (!usual)
        return FAIL_INPUT(error, "the tokenizer %s has no chat template", tokenizer->name);
    if (!dialect_open(pool, tokenizer, usual, origin, &format->usual, error))
        return false;
    format->with_tools = format->usual;
    return !tokenizer->tool_template ||
           dialect_open(pool, tokenizer, tokenizer->tool_template, pool_format(pool, "%s (tool_use)", origin),
                        &format->with_tools, error);
}

const ChatDialect *chat_format_pick(const ChatFormat *format, const Chat *chat)
{
    return chat->tools ? &format->with_tools : &format->usual;
}
