/* Pairs are the conversations of a model whose encoder reads the prompt. In a store, a pair's tokens that do not count
 * are its prompt, and those that follow are its completion. */
#pragma once

#include "data/batch.h"
#include "data/cache/token_cache.h"

MUST_CHECK bool seq2seq_prompt_length(const TokenCache *store, Range pair, int64_t *prompt_tokens, Error *error);

/* Fills a row of the batch from its first token, `*at`, and moves that on. Each completion is the targets of a document
 * that begins with the encoder's start token, and each prompt is its exhibit. They must fit, unless one is too
 * long for any row. Then its completion loses its end, and its prompt what precedes its end token. */
MUST_CHECK bool seq2seq_fill_row(const TokenCache *store, const Range *pairs, int64_t count, Batch *batch, int64_t *at,
                                 Error *error);
