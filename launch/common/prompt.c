#include "launch/common/prompt.h"

#include <string.h>

bool prompt_of_text(Pool *pool, const Inference *inference, Text text, bool begins, Tokens *tokens, Error *error)
{
    const Tokenizer *tokenizer = &inference->companions.tokenizer;
    Pool scratch = {0};
    Tokens plain = tokenizer_encode(&scratch, tokenizer, text);
    int64_t first = begins && tokenizer->begin_token >= 0;
    *tokens = (Tokens){POOL_NEW(pool, int32_t, plain.count + 2), first + plain.count};
    tokens->ids[0] = tokenizer->begin_token;
    if (plain.count)
        memcpy(tokens->ids + first, plain.ids, (size_t)plain.count * sizeof *plain.ids);
    if (begins && prompt_is_encoded(inference) && tokenizer->end_token >= 0)
        tokens->ids[tokens->count++] = tokenizer->end_token;
    pool_free(&scratch);
    for (int64_t i = 0; i < tokens->count; i++)
        if (tokens->ids[i] >= inference->model.vocabulary)
            return FAIL_INPUT(error, "the tokenizer of %s gives the id %d, but its vocab_size is %lld", inference->name,
                              tokens->ids[i], (long long)inference->model.vocabulary);
    return true;
}

bool prompt_template(Pool *pool, const Inference *inference, const ChatTemplate **template, Error *error)
{
    const char *origin = pool_format(pool, "the chat template of %s", inference->name);
    return chat_template_compile(pool, inference->companions.tokenizer.chat_template, origin, template, error);
}

bool prompt_of_chat(Pool *pool, const Inference *inference, const ChatTemplate *template, Chat chat, bool begins,
                    Tokens *tokens, Error *error)
{
    Pool scratch = {0};
    Text text;
    chat.special_tokens = inference->companions.tokenizer.special_tokens;
    bool ok = chat_render(&scratch, template, &chat, &text, error) &&
              prompt_of_text(pool, inference, text, begins, tokens, error);
    pool_free(&scratch);
    return ok;
}

bool prompt_fill_empty(const Inference *inference, Tokens *tokens, Error *error)
{
    const int32_t *end = &inference->companions.tokenizer.end_token;
    if (!tokens->count && *end >= 0 && *end < inference->model.vocabulary)
        *tokens = (Tokens){(int32_t *)end, 1};
    return tokens->count || FAIL_INPUT(error, "the prompt is empty, and the model has no token to start from");
}

void prompt_route(Pool *pool, const Inference *inference, const GenerationConfig *config, Request *request)
{
    if (!prompt_is_encoded(inference))
        return;
    Exhibit *exhibit = POOL_NEW(pool, Exhibit, 1);
    *exhibit = (Exhibit){request->prompt.count, request->prompt.ids};
    request->exhibits = (Exhibits){exhibit, 1};
    request->prompt = (Tokens){(int32_t *)&config->start_token, 1};
}
