/* Encodes a prompt by itself and with each completion, and finds where it ends. */
#include "data/records/prompt_encoder.h"

#include "core/buffer.h"
#include "data/chat/messages.h"
#include "data/records/split_points.h"

/* Encodes the prompt's chat with `replies` after it, or if those are NULL with the generation prompt. */
static bool chat_encode(Pool *pool, const RecordEncoder *encoder, Chat chat, json_t *replies, Tokens *tokens,
                        Error *error)
{
    chat.messages = json_own(pool, json_copy(chat.messages));
    if (replies)
        json_array_extend(chat.messages, replies);
    chat.add_generation_prompt = !replies;
    chat.now = TRAINING_DATE;
    Text text;
    return messages_normalize(pool, &encoder->chat, false, &chat, error) &&
           messages_render(pool, &encoder->chat, &chat, &text, error) &&
           tokenizer_encode(pool, encoder->tokenizer, text, tokens, error);
}

/* Adds BOS unless the text spells it out. The tokens have room for one more. */
static bool text_encode(Pool *pool, const Tokenizer *tokenizer, Text text, Tokens *tokens, Error *error)
{
    Tokens own;
    if (!tokenizer_encode(pool, tokenizer, text, &own, error))
        return false;
    *tokens = (Tokens){POOL_NEW(pool, int32_t, own.count + 2)};
    if (tokens_lack_begin(tokenizer, own))
        tokens->ids[tokens->count++] = tokenizer->prefix_token_id;
    for (int64_t i = 0; i < own.count; i++)
        tokens->ids[tokens->count++] = own.ids[i];
    return true;
}

bool prompt_encode(Pool *pool, const RecordEncoder *encoder, const Example *prompt, Tokens *tokens, Error *error)
{
    bool ok = prompt->chat.messages ? chat_encode(pool, encoder, prompt->chat, NULL, tokens, error)
                                    : text_encode(pool, encoder->tokenizer, prompt->prompt, tokens, error);
    return ok && (tokens->count || FAIL_INPUT(error, "the prompt has no token to predict the first of a reply from"));
}

static MaskedTokens masked_tokens_reserve(Pool *pool, int64_t capacity)
{
    return (MaskedTokens){{POOL_NEW(pool, int32_t, capacity)}, POOL_NEW(pool, bool, capacity)};
}

/* The loss mask is set from the token `prompt_length` on. */
static void sequence_append(MaskedTokens *encoded, Tokens tokens, int64_t prompt_length)
{
    for (int64_t i = 0; i < tokens.count; i++) {
        encoded->loss_mask[encoded->tokens.count] = i >= prompt_length;
        encoded->tokens.ids[encoded->tokens.count++] = tokens.ids[i];
    }
}

/* The keys are sorted, so that the digest of a source does not depend on the order of its columns. */
MaskedTokens prompt_attach_record(Pool *pool, Tokens prompt, const json_t *record)
{
    Text json = text_of(json_format(pool, record, JSON_COMPACT | JSON_SORT_KEYS));
    Tokens bytes = {POOL_NEW(pool, int32_t, json.size), json.size};
    for (int64_t i = 0; i < json.size; i++)
        bytes.ids[i] = (uint8_t)json.bytes[i];
    MaskedTokens encoded = masked_tokens_reserve(pool, prompt.count + bytes.count);
    sequence_append(&encoded, prompt, prompt.count);
    sequence_append(&encoded, bytes, 0);
    return encoded;
}

/* A string gets EOS, unless the completion spells it out. */
static bool side_encode(Pool *pool, const RecordEncoder *encoder, const PairExample *pair, int side, Tokens *tokens,
                        Error *error)
{
    if (pair->prompt.chat.messages)
        return chat_encode(pool, encoder, pair->prompt.chat, pair->messages[side], tokens, error);
    Buffer text = {0};
    buffer_append(&text, pair->prompt.prompt);
    buffer_append(&text, pair->texts[side]);
    if (!text_encode(pool, encoder->tokenizer, buffer_finish(pool, &text), tokens, error))
        return false;
    if (!pair->texts[side].size || tokens_lack_end(encoder->tokenizer, *tokens))
        tokens->ids[tokens->count++] = encoder->tokenizer->eos_token_id;
    return true;
}

bool pair_encode(Pool *pool, const RecordEncoder *encoder, const PairExample *pair, MaskedTokens *encoded,
                 bool *is_identical, Error *error)
{
    Tokens prompt;
    Tokens chosen;
    Tokens rejected;
    if (!prompt_encode(pool, encoder, &pair->prompt, &prompt, error) ||
        !side_encode(pool, encoder, pair, 0, &chosen, error) || !side_encode(pool, encoder, pair, 1, &rejected, error))
        return false;
    *is_identical = chosen.count == rejected.count && tokens_common_prefix(chosen, rejected) == chosen.count;
    if (*is_identical)
        return true;
    int64_t prompt_length = min_i64(tokens_common_prefix(prompt, chosen), tokens_common_prefix(prompt, rejected));
    if (!prompt_length)
        return FAIL_INPUT(error, "the prompt's first token changes when a completion follows it, so the two sides "
                                 "share none; lengthen the prompt");
    if (prompt_length == min_i64(chosen.count, rejected.count))
        return FAIL_INPUT(error, "the chat template writes no token for the %s reply, so there is nothing to compare",
                          prompt_length == chosen.count ? "chosen" : "rejected");
    *encoded = masked_tokens_reserve(pool, chosen.count + rejected.count);
    sequence_append(encoded, chosen, prompt_length);
    sequence_append(encoded, rejected, prompt_length);
    return true;
}
