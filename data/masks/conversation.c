#include "data/masks/conversation.h"

#include "data/masks/token_cursor.h"
#include "data/masks/turns.h"
#include "data/tokenizers/buffer.h"

bool tokens_lack_begin(const Tokenizer *tokenizer, Tokens tokens)
{
    return tokenizer->begin_token >= 0 && (!tokens.count || tokens.ids[0] != tokenizer->begin_token);
}

bool tokens_lack_end(const Tokenizer *tokenizer, Tokens tokens)
{
    return !tokens.count || tokens.ids[tokens.count - 1] != tokenizer->end_token;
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
    if (tokens_lack_end(tokenizer, *tokens) || !conversation->counted[tokens->count - 1])
        tokens->ids[tokens->count++] = tokenizer->end_token;
    conversation->counted[tokens->count - 1] = true;
}

/* Every token that touches a generation block counts, as in transformers. Otherwise so does every token that touches
 * the assistant's words, but none that reaches beyond the turn's closing. */
static Range turn_tokens(TokenCursor *cursor, const Turn *turn, bool is_block)
{
    TokenPlace first = token_cursor_seek(cursor, turn->first);
    int64_t end = turn->has_end_token ? 0 : token_cursor_seek(cursor, turn->written).begun;
    if (turn->end > turn->written)
        end = max_i64(end, token_cursor_seek(cursor, turn->end).agreed);
    int64_t start = is_block ? first.ended : first.agreed;
    return (Range){start, end - start};
}

static bool wishes_check(const Chat *chat, const signed char *wishes, Error *error)
{
    bool any = false;
    for (size_t i = 0; i < json_array_size(chat->messages); i++) {
        bool is_assistant = message_role(json_array_get(chat->messages, i)) == ROLE_ASSISTANT;
        any |= is_assistant;
        if (wishes[i] > 0 && !is_assistant)
            return FAIL_INPUT(error,
                              "messages[%zu] asks to count in the loss, by a key such as weight or train, but only the "
                              "assistant's turns can; remove that key",
                              i);
    }
    return any || FAIL_INPUT(error, "no message has the role 'assistant', so there is nothing to learn");
}

bool conversation_of_chat(Pool *pool, const ChatFormat *format, Chat chat, const signed char *wishes,
                          Conversation *conversation, Error *error)
{
    const ChatDialect *dialect = chat_format_pick(format, &chat);
    TracedText traced;
    TokenCursor cursor = {dialect->tokenizer};
    chat.now = TRAINING_DATE;
    if (!wishes_check(&chat, wishes, error) || !messages_trace(pool, format, &chat, &traced, error) ||
        !tokenizer_encode_checked(pool, dialect->tokenizer, traced.text, &cursor.tokens, error))
        return false;
    cursor.text = traced.text;
    /* A template that wants a first token writes it, here as in generation. */
    *conversation = conversation_begin(pool, dialect->tokenizer, cursor.tokens, false);
    bool has_blocks = chat_template_has_generation(dialect->compiled);
    Turns turns = has_blocks ? turns_of_generation(pool, &chat, &traced) : turns_find(pool, dialect, &chat, &traced);
    bool any = false;
    for (const Turn *turn = turns.items; turn && turn < turns.items + turns.count; turn++) {
        if (turn->message >= 0 && wishes[turn->message] < 0)
            continue;
        Range tokens = turn_tokens(&cursor, turn, has_blocks);
        for (int64_t i = tokens.first; i < range_end(tokens); i++)
            any = conversation->counted[i] = true;
        /* Where no token ends the last turn, the model would never learn to stop. */
        if (!dialect->end_of_turn.count && turn->end == traced.text.size && turn == turns.items + turns.count - 1) {
            conversation_end(conversation, dialect->tokenizer);
            any = true;
        }
    }
    return any ||
           FAIL_INPUT(error, turns.count
                                 ? "every turn of the assistant's is kept out of the loss, so there is nothing to learn"
                             : has_blocks
                                 ? "the template's generation tags mark nothing here, so there is nothing to learn"
                                 : "the assistant's turns are empty, so there is nothing to learn");
}

bool conversation_of_pair(Pool *pool, const Tokenizer *tokenizer, Text prompt, Text completion, Conversation *pair,
                          Error *error)
{
    Tokens parts[2];
    if (!tokenizer_encode_checked(pool, tokenizer, prompt, &parts[0], error) ||
        !tokenizer_encode_checked(pool, tokenizer, completion, &parts[1], error))
        return false;
    int64_t room = parts[0].count + parts[1].count + 4;
    *pair = (Conversation){{POOL_NEW(pool, int32_t, room)}, POOL_NEW(pool, bool, room)};
    for (int part = 0; part < COUNT_OF(parts); part++) {
        Tokens tokens = parts[part];
        for (int64_t i = -tokens_lack_begin(tokenizer, tokens); i < tokens.count + tokens_lack_end(tokenizer, tokens);
             i++) {
            pair->counted[pair->tokens.count] = part == 1;
            pair->tokens.ids[pair->tokens.count++] = i < 0              ? tokenizer->begin_token
                                                     : i < tokens.count ? tokens.ids[i]
                                                                        : tokenizer->end_token;
        }
    }
    return true;
}

bool conversation_of_completion(Pool *pool, const Tokenizer *tokenizer, Text text, int64_t prompt_bytes,
                                Conversation *conversation, Error *error)
{
    Tokens tokens;
    if (!tokenizer_encode_checked(pool, tokenizer, text, &tokens, error))
        return false;
    int64_t prompt = tokens_common_start(tokens, tokenizer_encode(pool, tokenizer, text_slice(text, 0, prompt_bytes)));
    bool adds = tokens_lack_begin(tokenizer, tokens);
    *conversation = conversation_begin(pool, tokenizer, tokens, adds);
    for (int64_t i = prompt; i < tokens.count; i++)
        conversation->counted[adds + i] = true;
    conversation_end(conversation, tokenizer);
    return true;
}

static void stop_add(Pool *pool, Tokens *stops, int32_t id)
{
    for (int64_t i = 0; i < stops->count; i++)
        id = stops->ids[i] == id ? -1 : id;
    if (id >= 0)
        POOL_APPEND(pool, stops->ids, stops->count, id);
}

/* The token that ends the first of the assistant's turns in a sample, or -1. */
static int32_t sample_stop(Pool *pool, const ChatDialect *dialect, const char *letters)
{
    TracedText traced;
    Chat chat = {dialect_sample(pool, dialect, letters, &traced)};
    Turns turns = chat.messages ? turns_find(pool, dialect, &chat, &traced) : (Turns){0};
    if (!turns.count)
        return -1;
    const Turn *turn = turns.items;
    if (!turn->has_end_token)
        return !dialect->end_of_turn.count && turn->end == traced.text.size ? dialect->tokenizer->end_token : -1;
    Tokens tokens = tokenizer_encode(pool, dialect->tokenizer, text_slice(traced.text, 0, turn->end));
    return tokens.count ? tokens.ids[tokens.count - 1] : -1;
}

Tokens conversation_stop_tokens(Pool *pool, const Tokenizer *tokenizer)
{
    Pool scratch = {0};
    ChatFormat format;
    Error unusable;
    Tokens stops = {0};
    bool usable = chat_format_open(&scratch, tokenizer, "", &format, &unusable);
    for (int i = 0; usable && i < 2; i++) {
        const ChatDialect *dialect = i ? &format.with_tools : &format.usual;
        /* An earlier turn may end in a token that does not end a reply, unless it is the next role's. */
        bool has_own = dialect->end_of_turn.count > 0;
        stop_add(pool, &stops, sample_stop(&scratch, dialect, "ua"));
        stop_add(pool, &stops, sample_stop(&scratch, dialect, has_own ? "uc" : "uau"));
        stop_add(pool, &stops, has_own ? -1 : sample_stop(&scratch, dialect, "uct"));
    }
    pool_free(&scratch);
    return stops;
}
