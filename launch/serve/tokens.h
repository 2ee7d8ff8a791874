/* How tokens are shown, and vLLM's routes for the tokenizer. */
#pragma once

#include "data/tokenizer.h"
#include "launch/serve/call.h"

/* What token_shown gives, as a string. Bytes that are not whole characters are written as OpenAI does, such as
 * "bytes:\xe2\x82". */
const char *token_label(Pool *pool, const Tokenizer *tokenizer, int32_t id);

/* The ids from `first` on, as a list in JSON. */
void tokens_write(Output *output, Tokens tokens, int64_t first);

bool tokens_encode(Call *call, json_t *body, Error *error);
bool tokens_decode(Call *call, json_t *body, Error *error);
bool tokens_describe(Call *call, Error *error);
