/* The tokenizer's routes, which follow vLLM's. */
#pragma once

#include "launch/serve/openai/json_body.h"

/* POST /tokenize */
bool tokenize_handle(HttpRequest *request, json_t *body, Error *error);

/* POST /detokenize */
bool detokenize_handle(HttpRequest *request, json_t *body, Error *error);

/* GET /tokenizer_info */
bool tokenizer_info_handle(HttpRequest *request, Error *error);

/* Writes the ids from index `first` on, as a JSON list. */
void token_ids_write(OutputBuffer *output, Tokens tokens, int64_t first);
