/* A template may trim a turn, drop its reasoning or move text between turns, so neither searching for a turn's content
 * nor rendering the turns before it tells where it lies. Instead the conversation is rendered again with that turn's
 * text replaced by a probe, and the two renderings are compared from both ends. */
#include "data/records/conversation.h"

#include "core/json.h"
#include "data/records/seams.h"
#include "data/tokenizers/buffer.h"

#define PROBE "\x01"

enum { MOST_MESSAGES = 4096 }; /* the work grows with their square */

typedef struct {
    const ChatFormat *format;
    Chat chat;
    Text text;
    Tokens tokens;
    int64_t done;                      /* the end of the last turn that was found */
    int64_t anchor_byte, anchor_token; /* encoding may start again here */
} Marking;

static int64_t common_start(Text a, Text b)
{
    int64_t size = 0;
    while (size < a.size && size < b.size && a.bytes[size] == b.bytes[size])
        size++;
    return size;
}

static int64_t common_end(Text a, Text b)
{
    int64_t size = 0;
    while (size < a.size && size < b.size && a.bytes[a.size - 1 - size] == b.bytes[b.size - 1 - size])
        size++;
    return size;
}

static Text text_from(Text text, int64_t first)
{
    return text_slice(text, first, text.size);
}

static Chat chat_of(const ChatFormat *format, json_t *messages)
{
    return (Chat){messages, .special_tokens = format->tokenizer->special_tokens, .now = TRAINING_DATE};
}

static json_t *turn_create(const char *role, const char *text, bool in_parts)
{
    json_t *content = in_parts ? json_pack("[{s:s,s:s}]", "type", "text", "text", text) : json_string(text);
    return json_pack("{s:s,s:o}", "role", role, "content", content);
}

bool chat_format_open(Pool *pool, const Tokenizer *tokenizer, bool takes_parts, ChatFormat *format, Error *error)
{
    *format = (ChatFormat){tokenizer};
    if (!tokenizer->chat_template)
        return FAIL_INPUT(error, "the tokenizer %s has no chat template; give one as data.chat_template",
                          tokenizer->name);
    if (!chat_template_compile(pool, tokenizer->chat_template, "the chat template", &format->compiled, error))
        return false;
    json_t *messages =
        json_own(pool, json_pack("[o,o,o]", turn_create("system", "a", takes_parts),
                                 turn_create("user", "b", takes_parts), turn_create("assistant", PROBE, takes_parts)));
    /* Some templates demand a system turn, and some refuse one. */
    Chat chat = chat_of(format, messages);
    Text text;
    if (!chat_render(pool, format->compiled, &chat, &text, error) &&
        (json_array_remove(messages, 0) != 0 || !chat_render(pool, format->compiled, &chat, &text, error)))
        return false;
    const char *probe = memrchr(text.bytes, PROBE[0], (size_t)text.size);
    if (!probe)
        return FAIL_INPUT(error, "the chat template does not write the assistant's content");
    format->closing = text_from(text, probe + 1 - text.bytes);
    format->has_end_token = tokenizer_find_special(tokenizer, format->closing).count > 0;
    return true;
}

/* A copy with the probe for every string that a model would write. */
static json_t *value_blank(json_t *value)
{
    if (json_is_string(value))
        return json_string(PROBE);
    json_t *copy = json_copy(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_set_new(copy, i, value_blank(json_array_get(value, i)));
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach (value, key, member)
        if (strcmp(key, "role") != 0 && strcmp(key, "type") != 0 && strcmp(key, "id") != 0)
            json_object_set_new(copy, key, value_blank(member));
    return copy;
}

/* A weight of 0 is how OpenAI's format keeps a turn out of the loss. */
static bool turn_counts(const json_t *turn)
{
    const json_t *weight = json_object_get(turn, "weight");
    return strcmp(json_string_value(json_object_get(turn, "role")), "assistant") == 0 &&
           !(json_is_number(weight) && json_number_value(weight) == 0.0);
}

/* It has no reasoning or tool calls, around which a template writes syntax that the model must learn too. */
static bool turn_is_plain(const json_t *turn)
{
    static const char *const keys[] = {"tool_calls", "function_call", "reasoning_content", "reasoning", "thinking"};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = json_object_get(turn, keys[i]);
        if (json_string_length(value) || json_array_size(value) || json_object_size(value))
            return false;
    }
    return true;
}

/* Moves `*start` back to where a model would begin to write: the end of the best match for its prompt. */
static bool start_widen(Pool *pool, const Marking *marking, size_t turn, int64_t *start, Error *error)
{
    enum { LEAST_MATCH = 4, MOST_MATCH = 256 };
    Chat chat = marking->chat;
    chat.messages = json_own(pool, json_array());
    chat.add_generation_prompt = true;
    for (size_t i = 0; i < turn; i++)
        json_array_append(chat.messages, json_array_get(marking->chat.messages, i));
    Text prompt;
    if (!chat_render(pool, marking->format->compiled, &chat, &prompt, error))
        return false;
    prompt = text_from(prompt, max_i64(0, prompt.size - MOST_MATCH));
    for (int64_t at = *start, best = LEAST_MATCH - 1; at >= marking->done; at--) {
        int64_t match = common_end(prompt, text_slice(marking->text, 0, at));
        *start = match > best ? at : *start;
        best = max_i64(best, match);
    }
    return true;
}

/* The ids before the first that reaches past `byte`. */
static int64_t tokens_before(Pool *pool, const Marking *marking, int64_t byte)
{
    Tokens all = {marking->tokens.ids + marking->anchor_token, marking->tokens.count - marking->anchor_token};
    Text text = text_slice(marking->text, marking->anchor_byte, byte);
    return marking->anchor_token + tokens_common_start(all, tokenizer_encode(pool, marking->format->tokenizer, text));
}

/* Goes on from the end of a turn's text to the end of the turn, and gives that in tokens. */
static int64_t turn_close(Pool *pool, Marking *marking, int64_t end, bool plain)
{
    const ChatFormat *format = marking->format;
    Text rest = text_from(marking->text, end);
    Range token = format->has_end_token ? tokenizer_find_special(format->tokenizer, rest) : (Range){0};
    if (!token.count) {
        const char *closing =
            plain ? NULL : memmem(rest.bytes, (size_t)rest.size, format->closing.bytes, (size_t)format->closing.size);
        end = closing ? closing - marking->text.bytes : end;
        marking->done = end + common_start(format->closing, text_from(marking->text, end));
        return tokens_before(pool, marking, marking->done);
    }
    marking->done = end + range_end(token);
    int64_t tokens = tokens_before(pool, marking, marking->done);
    Tokens alone = tokenizer_encode(pool, format->tokenizer, text_slice(rest, token.first, range_end(token)));
    if (tokens > 0 && alone.count == 1 && alone.ids[0] == marking->tokens.ids[tokens - 1]) {
        marking->anchor_byte = end + token.first;
        marking->anchor_token = tokens - 1;
    }
    return tokens;
}

/* A turn that the template leaves out has no tokens. */
static bool turn_find(Pool *pool, Marking *marking, size_t turn, Range *tokens, Error *error)
{
    json_t *message = json_array_get(marking->chat.messages, turn);
    Chat chat = marking->chat;
    chat.messages = json_own(pool, json_copy(chat.messages));
    json_array_set_new(chat.messages, turn, value_blank(message));
    Text probed;
    *tokens = (Range){0};
    if (!chat_render(pool, marking->format->compiled, &chat, &probed, error))
        return false;
    if (text_equal(probed, marking->text))
        return true;
    int64_t start = common_start(marking->text, probed);
    if (start < marking->done)
        return FAIL_INPUT(error, "the chat template mixes messages[%zu] into earlier turns, so its tokens are unknown",
                          turn);
    int64_t end = marking->text.size - common_end(text_from(marking->text, start), text_from(probed, start));
    bool plain = turn_is_plain(message) && probed.bytes[start] == PROBE[0];
    if (!plain && turn > 0 && !start_widen(pool, marking, turn, &start, error))
        return false;
    tokens->first = tokens_before(pool, marking, start);
    tokens->count = turn_close(pool, marking, end, plain) - tokens->first;
    return true;
}

/* Has room for an end token. */
static Conversation conversation_begin(Pool *pool, const Tokenizer *tokenizer, Tokens tokens, bool adds_first_token)
{
    int64_t count = adds_first_token + tokens.count;
    Conversation conversation = {{POOL_NEW(pool, int32_t, count + 1), count}, POOL_NEW(pool, bool, count + 1)};
    conversation.tokens.ids[0] = tokenizer->begin_token;
    memcpy(conversation.tokens.ids + adds_first_token, tokens.ids, (size_t)tokens.count * sizeof *tokens.ids);
    return conversation;
}

static void conversation_end(Conversation *conversation, const Tokenizer *tokenizer)
{
    Tokens *tokens = &conversation->tokens;
    if (!tokens->count || tokens->ids[tokens->count - 1] != tokenizer->end_token ||
        !conversation->counted[tokens->count - 1])
        tokens->ids[tokens->count++] = tokenizer->end_token;
    conversation->counted[tokens->count - 1] = true;
}

bool conversation_of_chat(Pool *pool, const ChatFormat *format, json_t *messages, json_t *tools, size_t first_counted,
                          Conversation *conversation, Error *error)
{
    if (json_array_size(messages) > MOST_MESSAGES)
        return FAIL_INPUT(error, "this conversation has more than the limit of %d messages; split it", MOST_MESSAGES);
    Chat chat = chat_of(format, messages);
    chat.variables = tools ? json_own(pool, json_pack("{s:O}", "tools", tools)) : NULL;
    Text text;
    if (!chat_render(pool, format->compiled, &chat, &text, error))
        return false;
    Marking marking = {format, chat, text, tokenizer_encode(pool, format->tokenizer, text)};
    /* A template that wants a first token writes it, here as in generation. */
    *conversation = conversation_begin(pool, format->tokenizer, marking.tokens, false);
    bool ok = true;
    bool any = false;
    for (size_t turn = first_counted; ok && turn < json_array_size(messages); turn++) {
        Pool scratch = {0};
        Range tokens = {0};
        ok = !turn_counts(json_array_get(messages, turn)) || turn_find(&scratch, &marking, turn, &tokens, error);
        for (int64_t i = tokens.first; i < range_end(tokens); i++)
            any = conversation->counted[i] = true;
        pool_free(&scratch);
    }
    /* Where no token ends a turn, the model would never learn to stop. */
    if (!format->has_end_token && marking.done == marking.text.size)
        conversation_end(conversation, format->tokenizer);
    return ok &&
           (any || FAIL_INPUT(error, "no message has the role 'assistant' and content, so there is nothing to learn"));
}

Conversation conversation_of_pair(Pool *pool, const Tokenizer *tokenizer, Text prompt, Text completion)
{
    Tokens parts[] = {tokenizer_encode(pool, tokenizer, prompt), tokenizer_encode(pool, tokenizer, completion)};
    int64_t begins = tokenizer->begin_token >= 0;
    int64_t count = parts[0].count + parts[1].count + COUNT_OF(parts) * (begins + 1);
    Conversation pair = {{POOL_NEW(pool, int32_t, count), count}, POOL_NEW(pool, bool, count)};
    for (int64_t part = 0, at = 0; part < COUNT_OF(parts); part++) {
        for (int64_t i = -begins; i <= parts[part].count; i++, at++) {
            pair.tokens.ids[at] = i < 0                   ? tokenizer->begin_token
                                  : i < parts[part].count ? parts[part].ids[i]
                                                          : tokenizer->end_token;
            pair.counted[at] = part == 1;
        }
    }
    return pair;
}

Conversation conversation_of_completion(Pool *pool, const Tokenizer *tokenizer, Text text, int64_t prompt_bytes)
{
    Tokens tokens = tokenizer_encode(pool, tokenizer, text);
    int64_t prompt = tokens_common_start(tokens, tokenizer_encode(pool, tokenizer, text_slice(text, 0, prompt_bytes)));
    bool adds = tokenizer->begin_token >= 0 && (!tokens.count || tokens.ids[0] != tokenizer->begin_token);
    Conversation conversation = conversation_begin(pool, tokenizer, tokens, adds);
    for (int64_t i = prompt; i < tokens.count; i++)
        conversation.counted[adds + i] = true;
    conversation_end(&conversation, tokenizer);
    return conversation;
}
