/* From a text to the token ids of a request. */
#include "launch/common/text/prompt.h"

#include <string.h>

/* Returns a copy of `plain` between the prefix and the suffix, of which either may be NO_TOKEN. */
static Tokens tokens_enclose(Pool *pool, int32_t prefix, Tokens plain, int32_t suffix)
{
    Tokens tokens = {POOL_NEW(pool, int32_t, plain.count + 2), 0};
    if (prefix >= 0)
        tokens.ids[tokens.count++] = prefix;
    if (plain.count)
        memcpy(tokens.ids + tokens.count, plain.ids, (size_t)plain.count * sizeof *plain.ids);
    tokens.count += plain.count;
    if (suffix >= 0)
        tokens.ids[tokens.count++] = suffix;
    return tokens;
}

bool prompt_check_ids(const Inference *inference, Tokens tokens, Error *error)
{
    for (int64_t i = 0; i < tokens.count; i++)
        if (tokens.ids[i] >= inference->model.vocab_size)
            return FAIL_INPUT(error, "the tokenizer of %s gives the id %d, but its vocab_size is %lld", inference->name,
                              tokens.ids[i], (long long)inference->model.vocab_size);
    return true;
}

bool prompt_from_text(Pool *pool, const Inference *inference, Text text, bool add_special_tokens, Tokens *tokens,
                      Error *error)
{
    const Tokenizer *tokenizer = &inference->assets.tokenizer;
    int32_t suffix = prompt_goes_to_encoder(inference) ? tokenizer->eos_token_id : tokenizer->suffix_token_id;
    Pool scratch = {0};
    Tokens plain;
    bool ok = tokenizer_encode(&scratch, tokenizer, text, &plain, error);
    if (ok)
        *tokens = add_special_tokens ? tokens_enclose(pool, tokenizer->prefix_token_id, plain, suffix)
                                     : tokens_enclose(pool, NO_TOKEN, plain, NO_TOKEN);
    pool_free(&scratch);
    return ok && prompt_check_ids(inference, *tokens, error);
}

bool prompt_has_chat_template(const Inference *inference)
{
    return inference->assets.tokenizer.chat_template || inference->assets.tokenizer.tool_use_template;
}

bool prompt_chat_format(Pool *pool, const Inference *inference, const ChatFormat **format, Error *error)
{
    const char *origin = pool_format(pool, "the chat template of %s", inference->name);
    ChatFormat *opened = POOL_NEW(pool, ChatFormat, 1);
    bool ok = chat_format_open(pool, &inference->assets.tokenizer, origin, opened, error);
    *format = ok ? opened : NULL;
    return ok;
}

bool prompt_fill_empty(const Inference *inference, Tokens *tokens, Error *error)
{
    const int32_t *eos = &inference->assets.tokenizer.eos_token_id;
    if (!tokens->count && *eos >= 0 && *eos < inference->model.vocab_size)
        *tokens = (Tokens){(int32_t *)eos, 1};
    return tokens->count || FAIL_INPUT(error, "the prompt is empty, and the model has no token to start from");
}

void prompt_move_to_encoder(Pool *pool, const Inference *inference, const GenerationConfig *config,
                            EngineRequest *request)
{
    if (!prompt_goes_to_encoder(inference))
        return;
    EncoderInput *input = POOL_NEW(pool, EncoderInput, 1);
    *input = (EncoderInput){.rows = request->prompt.count, .ids = request->prompt.ids};
    request->encoder_inputs = (EncoderInputs){input, 1};
    request->prompt = (Tokens){(int32_t *)&config->decoder_start_token, 1};
}
