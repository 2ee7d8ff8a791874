/* Records for a seq2seq (encoder-decoder) model, each a pair of a prompt and a completion. In a token cache, a pair's
 * leading tokens outside the loss mask are its prompt, and the rest are its completion. */
#pragma once

#include "data/batch.h"
#include "data/cache/token_cache.h"

MUST_CHECK bool seq2seq_prompt_length(const TokenCache *cache, Range pair, int64_t *prompt_tokens, Error *error);

/* Fills a row of the batch from its first token, `*at`, and advances that. Each completion is the targets of a document
 * that begins with the decoder's start token, and each prompt is its encoder input. They must fit, unless one is too
 * long for any row. Then its completion loses its end, and its prompt what precedes its end token. */
MUST_CHECK bool seq2seq_fill_row(const TokenCache *cache, const Range *pairs, int64_t count, Batch *batch, int64_t *at,
                                 Error *error);
