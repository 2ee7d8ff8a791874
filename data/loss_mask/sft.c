#include "data/loss_mask/sft.h"

#include "core/buffer.h"
#include "data/loss_mask/assistant_turns.h"
#include "data/loss_mask/token_cursor.h"

bool tokens_lack_begin(const Tokenizer *tokenizer, Tokens tokens)
{
    return tokenizer->prefix_token_id >= 0 && (!tokens.count || tokens.ids[0] != tokenizer->prefix_token_id);
}

bool tokens_lack_end(const Tokenizer *tokenizer, Tokens tokens)
{
    return !tokens.count || tokens.ids[tokens.count - 1] != tokenizer->eos_token_id;
}

/* Has room for an end token. */
static MaskedTokens conversation_begin(Pool *pool, const Tokenizer *tokenizer, Tokens tokens, bool adds_first_token)
{
    int64_t count = adds_first_token + tokens.count;
    MaskedTokens conversation = {{POOL_NEW(pool, int32_t, count + 1), count}, POOL_NEW(pool, bool, count + 1)};
    conversation.tokens.ids[0] = tokenizer->prefix_token_id;
    memcpy(conversation.tokens.ids + adds_first_token, tokens.ids, (size_t)tokens.count * sizeof *tokens.ids);
    return conversation;
}

static void conversation_end(MaskedTokens *conversation, const Tokenizer *tokenizer)
{
    Tokens *tokens = &conversation->tokens;
    if (tokens_lack_end(tokenizer, *tokens) || !conversation->loss_mask[tokens->count - 1])
        tokens->ids[tokens->count++] = tokenizer->eos_token_id;
    conversation->loss_mask[tokens->count - 1] = true;
}

/* Every token that touches a generation block counts, as in transformers. Otherwise so does every token that touches
 * the assistant's words, but none that reaches beyond the turn's closing. */
static Range turn_tokens(TokenCursor *cursor, const AssistantTurn *turn, bool is_block)
{
    TokenOffset first = token_cursor_seek(cursor, turn->first);
    int64_t end = turn->has_end_token ? 0 : token_cursor_seek(cursor, turn->content_end).begun;
    if (turn->end > turn->content_end)
        end = max_i64(end, token_cursor_seek(cursor, turn->end).common_prefix);
    int64_t start = is_block ? first.ended : first.common_prefix;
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

bool sft_encode_chat(Pool *pool, const ChatFormat *format, Chat chat, const signed char *wishes,
                     MaskedTokens *conversation, Error *error)
{
    const ProbedTemplate *probed = chat_format_select(format, &chat);
    RenderedChat rendered;
    TokenCursor cursor = {probed->tokenizer};
    chat.now = TRAINING_DATE;
    if (!wishes_check(&chat, wishes, error) || !messages_render_with_origins(pool, format, &chat, &rendered, error) ||
        !tokenizer_encode(pool, probed->tokenizer, rendered.text, &cursor.tokens, error))
        return false;
    cursor.text = rendered.text;
    /* A template that wants a first token writes it, here as in generation. */
    *conversation = conversation_begin(pool, probed->tokenizer, cursor.tokens, false);
    bool has_blocks = chat_template_has_generation(probed->compiled);
    AssistantTurns turns = has_blocks ? assistant_turns_from_generation_tags(pool, &chat, &rendered)
                                      : assistant_turns_find(pool, probed, &chat, &rendered);
    bool any = false;
    for (const AssistantTurn *turn = turns.items; turn && turn < turns.items + turns.count; turn++) {
        if (turn->message >= 0 && wishes[turn->message] < 0)
            continue;
        Range tokens = turn_tokens(&cursor, turn, has_blocks);
        for (int64_t i = tokens.first; i < range_end(tokens); i++)
            any = conversation->loss_mask[i] = true;
        /* Where no token ends the last turn, the model would never learn to stop. */
        if (!probed->end_of_turn.count && turn->end == rendered.text.size && turn == turns.items + turns.count - 1) {
            conversation_end(conversation, probed->tokenizer);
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

bool sft_encode_seq2seq(Pool *pool, const Tokenizer *tokenizer, Text prompt, Text completion, MaskedTokens *pair,
                        Error *error)
{
    Tokens parts[2];
    if (!tokenizer_encode(pool, tokenizer, prompt, &parts[0], error) ||
        !tokenizer_encode(pool, tokenizer, completion, &parts[1], error))
        return false;
    int64_t room = parts[0].count + parts[1].count + 4;
    *pair = (MaskedTokens){{POOL_NEW(pool, int32_t, room)}, POOL_NEW(pool, bool, room)};
    for (int part = 0; part < COUNT_OF(parts); part++) {
        Tokens tokens = parts[part];
        for (int64_t i = -tokens_lack_begin(tokenizer, tokens); i < tokens.count + tokens_lack_end(tokenizer, tokens);
             i++) {
            pair->loss_mask[pair->tokens.count] = part == 1;
            pair->tokens.ids[pair->tokens.count++] = i < 0              ? tokenizer->prefix_token_id
                                                     : i < tokens.count ? tokens.ids[i]
                                                                        : tokenizer->eos_token_id;
        }
    }
    return true;
}

bool sft_encode_completion(Pool *pool, const Tokenizer *tokenizer, Text text, int64_t prompt_bytes,
                           MaskedTokens *conversation, Error *error)
{
    Tokens tokens;
    if (!tokenizer_encode(pool, tokenizer, text, &tokens, error))
        return false;
    int64_t prompt =
        tokens_common_prefix(tokens, tokenizer_encode_lossy(pool, tokenizer, text_slice(text, 0, prompt_bytes)));
    bool adds = tokens_lack_begin(tokenizer, tokens);
    *conversation = conversation_begin(pool, tokenizer, tokens, adds);
    for (int64_t i = prompt; i < tokens.count; i++)
        conversation->loss_mask[adds + i] = true;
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
static int32_t sample_stop(Pool *pool, const ProbedTemplate *probed, const char *letters)
{
    RenderedChat rendered;
    Chat chat = {probed_template_render_sample(pool, probed, letters, &rendered)};
    AssistantTurns turns = chat.messages ? assistant_turns_find(pool, probed, &chat, &rendered) : (AssistantTurns){0};
    if (!turns.count)
        return -1;
    const AssistantTurn *turn = turns.items;
    if (!turn->has_end_token)
        return !probed->end_of_turn.count && turn->end == rendered.text.size ? probed->tokenizer->eos_token_id : -1;
    Tokens tokens = tokenizer_encode_lossy(pool, probed->tokenizer, text_slice(rendered.text, 0, turn->end));
    return tokens.count ? tokens.ids[tokens.count - 1] : -1;
}

Tokens sft_stop_tokens(Pool *pool, const Tokenizer *tokenizer)
{
    Pool scratch = {0};
    ChatFormat format;
    Error unusable;
    Tokens stops = {0};
    bool usable = chat_format_open(&scratch, tokenizer, "", &format, &unusable);
    for (int i = 0; usable && i < 2; i++) {
        const ProbedTemplate *probed = i ? &format.tool_use_template : &format.default_template;
        /* An earlier turn may end in a token that does not end a reply, unless it is the next role's. */
        bool has_own = probed->end_of_turn.count > 0;
        stop_add(pool, &stops, sample_stop(&scratch, probed, "ua"));
        stop_add(pool, &stops, sample_stop(&scratch, probed, has_own ? "uc" : "uau"));
        stop_add(pool, &stops, has_own ? -1 : sample_stop(&scratch, probed, "uct"));
    }
    pool_free(&scratch);
    return stops;
}
