/* Adds special tokens to a tokenizer, like transformers' add_tokens(tokens, special_tokens=True). */
#pragma once

#include "core/config/node.h"
#include "core/string_list.h"
#include "data/tokenizers/tokenizer.h"

enum { MAX_TOKENS_TO_ADD = 32768 };

/* Reads a list of distinct tokens. A NULL node is an empty list. */
MUST_CHECK bool special_tokens_read_list(Pool *pool, const Node *node, StringList *tokens, Error *error);

/* Makes each of `tokens` a special token, in the tokenizer's files too. One that it has keeps its id, and the others
 * get the next ids in order. `model_type` is that of the model that it is for. Call this before threads share it. */
MUST_CHECK bool tokenizer_add_special_tokens(Pool *pool, Tokenizer *tokenizer, StringList tokens,
                                             const char *model_type, Error *error);
