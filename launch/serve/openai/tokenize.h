/* How tokens are shown, and vLLM's routes for the tokenizer. */
#pragma once

#include "data/tokenizers/tokenizer.h"
#include "launch/serve/http/request.h"

/* What token_display_text gives, as a string. Bytes that are not whole characters are written as OpenAI does, such as
 * "bytes:\xe2\x82". */
const char *token_label(Pool *pool, const Tokenizer *tokenizer, int32_t id);

/* The ids from `first` on, as a list in JSON. */
void token_ids_write(OutputBuffer *output, Tokens tokens, int64_t first);

bool tokenize_handle(HttpRequest *request, json_t *body, Error *error);
bool detokenize_handle(HttpRequest *request, json_t *body, Error *error);
bool tokenizer_info_handle(HttpRequest *request, Error *error);
