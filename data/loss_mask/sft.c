/* Builds the loss mask of SFT by mapping the assistant's turns from bytes of the rendered chat to tokens. */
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

/* Copies the tokens with an empty loss mask, and leaves capacity for an EOS token. */
static MaskedTokens masked_tokens_create(Pool *pool, const Tokenizer *tokenizer, Tokens tokens, bool adds_bos)
{
    int64_t first = adds_bos ? 1 : 0;
    int64_t count = first + tokens.count;
    MaskedTokens encoded = {{POOL_NEW(pool, int32_t, count + 1), count}, POOL_NEW(pool, bool, count + 1)};
    encoded.tokens.ids[0] = tokenizer->prefix_token_id;
    memcpy(encoded.tokens.ids + first, tokens.ids, (size_t)tokens.count * sizeof *tokens.ids);
    return encoded;
}

/* Makes the tokens end with an EOS token that is trained on. */
static void masked_tokens_end(MaskedTokens *encoded, const Tokenizer *tokenizer)
{
    Tokens *tokens = &encoded->tokens;
    if (tokens_lack_end(tokenizer, *tokens) || !encoded->loss_mask[tokens->count - 1])
        tokens->ids[tokens->count++] = tokenizer->eos_token_id;
    encoded->loss_mask[tokens->count - 1] = true;
}

/* Returns a turn's trained tokens. Every token that touches a generation block is one, as in transformers. Otherwise so
 * is every token that touches the assistant's content, but none that reaches beyond the turn's suffix. */
static Range turn_tokens(TokenCursor *cursor, const AssistantTurn *turn, bool is_generation_block)
{
    TokenOffset first = token_cursor_seek(cursor, turn->first);
    int64_t end = turn->has_end_token ? 0 : token_cursor_seek(cursor, turn->content_end).begun;
    if (turn->end > turn->content_end)
        end = max_i64(end, token_cursor_seek(cursor, turn->end).common_prefix);
    int64_t start = is_generation_block ? first.ended : first.common_prefix;
    return (Range){start, end - start};
}

static bool train_flags_check(const Chat *chat, const TrainFlag *train_flags, Error *error)
{
    bool any = false;
    for (size_t i = 0; i < json_array_size(chat->messages); i++) {
        bool is_assistant = message_role(json_array_get(chat->messages, i)) == ROLE_ASSISTANT;
        any |= is_assistant;
        if (train_flags[i] == TRAIN_FLAG_ON && !is_assistant)
            return FAIL_INPUT(error,
                              "messages[%zu] asks to count in the loss, by a key such as weight or train, but only the "
                              "assistant's turns can; remove that key",
                              i);
    }
    return any || FAIL_INPUT(error, "no message has the role 'assistant', so there is nothing to learn");
}

bool sft_encode_chat(Pool *pool, const ChatFormat *format, Chat chat, const TrainFlag *train_flags,
                     MaskedTokens *encoded, Error *error)
{
    const ProbedTemplate *probed = chat_format_select(format, &chat);
    RenderedChat rendered;
    TokenCursor cursor = {probed->tokenizer};
    chat.now = TRAINING_DATE;
    if (!train_flags_check(&chat, train_flags, error) ||
        !messages_render_with_origins(pool, format, &chat, &rendered, error) ||
        !tokenizer_encode(pool, probed->tokenizer, rendered.text, &cursor.tokens, error))
        return false;
    cursor.text = rendered.text;
    /* A template that wants a first token writes it, here as in generation. */
    *encoded = masked_tokens_create(pool, probed->tokenizer, cursor.tokens, false);
    bool has_generation_tags = chat_template_has_generation(probed->compiled);
    AssistantTurns turns = has_generation_tags ? assistant_turns_from_generation_tags(pool, &chat, &rendered)
                                               : assistant_turns_find(pool, probed, &chat, &rendered);
    bool any = false;
    for (const AssistantTurn *turn = turns.items; turn && turn < turns.items + turns.count; turn++) {
        if (turn->message >= 0 && train_flags[turn->message] == TRAIN_FLAG_OFF)
            continue;
        Range tokens = turn_tokens(&cursor, turn, has_generation_tags);
        for (int64_t i = tokens.first; i < range_end(tokens); i++)
            encoded->loss_mask[i] = true;
        any |= tokens.count > 0;
        /* Where no token ends the last turn, the model would never learn to stop. */
        if (!probed->end_of_turn.count && turn->end == rendered.text.size && turn == turns.items + turns.count - 1) {
            masked_tokens_end(encoded, probed->tokenizer);
            any = true;
        }
    }
    if (any)
        return true;
    if (turns.count)
        return FAIL_INPUT(error, "every turn of the assistant's is kept out of the loss, so there is nothing to learn");
    if (has_generation_tags)
        return FAIL_INPUT(error, "the template's generation tags mark nothing here, so there is nothing to learn");
    return FAIL_INPUT(error, "the assistant's turns are empty, so there is nothing to learn");
}

static void token_append(MaskedTokens *encoded, int32_t id, bool is_trained)
{
    encoded->loss_mask[encoded->tokens.count] = is_trained;
    encoded->tokens.ids[encoded->tokens.count++] = id;
}

/* Appends the tokens, with whichever of BOS and EOS they lack. */
static void document_append(MaskedTokens *encoded, const Tokenizer *tokenizer, Tokens tokens, bool is_trained)
{
    if (tokens_lack_begin(tokenizer, tokens))
        token_append(encoded, tokenizer->prefix_token_id, is_trained);
    for (int64_t i = 0; i < tokens.count; i++)
        token_append(encoded, tokens.ids[i], is_trained);
    if (tokens_lack_end(tokenizer, tokens))
        token_append(encoded, tokenizer->eos_token_id, is_trained);
}

bool sft_encode_seq2seq(Pool *pool, const Tokenizer *tokenizer, Text prompt, Text completion, MaskedTokens *encoded,
                        Error *error)
{
    Tokens prompt_tokens;
    Tokens completion_tokens;
    if (!tokenizer_encode(pool, tokenizer, prompt, &prompt_tokens, error) ||
        !tokenizer_encode(pool, tokenizer, completion, &completion_tokens, error))
        return false;
    int64_t capacity = prompt_tokens.count + completion_tokens.count + 4; /* each may gain BOS and EOS */
    *encoded = (MaskedTokens){{POOL_NEW(pool, int32_t, capacity)}, POOL_NEW(pool, bool, capacity)};
    document_append(encoded, tokenizer, prompt_tokens, false);
    document_append(encoded, tokenizer, completion_tokens, true);
    return true;
}

bool sft_encode_completion(Pool *pool, const Tokenizer *tokenizer, Text text, int64_t prompt_bytes,
                           MaskedTokens *encoded, Error *error)
{
    Tokens tokens;
    if (!tokenizer_encode(pool, tokenizer, text, &tokens, error))
        return false;
    int64_t prompt =
        tokens_common_prefix(tokens, tokenizer_encode_lossy(pool, tokenizer, text_slice(text, 0, prompt_bytes)));
    *encoded = masked_tokens_create(pool, tokenizer, tokens, tokens_lack_begin(tokenizer, tokens));
    int64_t first = encoded->tokens.count - tokens.count;
    for (int64_t i = prompt; i < tokens.count; i++)
        encoded->loss_mask[first + i] = true;
    masked_tokens_end(encoded, tokenizer);
    return true;
}

/* Appends `id`, unless it is -1 or already there. */
static void stop_add(Pool *pool, Tokens *stops, int32_t id)
{
    for (int64_t i = 0; i < stops->count; i++)
        if (stops->ids[i] == id)
            return;
    if (id >= 0)
        POOL_APPEND(pool, stops->ids, stops->count, id);
}

/* Returns the token that ends the first of the assistant's turns in a sample chat, or -1. `roles` has a letter for each
 * message: u for the user, a for the assistant, c for a tool call and t for its result. */
static int32_t sample_stop(Pool *pool, const ProbedTemplate *probed, const char *roles)
{
    RenderedChat rendered;
    Chat chat = {probed_template_render_sample(pool, probed, roles, &rendered)};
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
        if (!has_own)
            stop_add(pool, &stops, sample_stop(&scratch, probed, "uct"));
    }
    pool_free(&scratch);
    return stops;
}
