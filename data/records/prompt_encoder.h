/* Tokenizes prompts and preference pairs as TRL does, into the form that data/packing/record_layout.h describes. */
#pragma once

#include "data/records/prompt_forms.h"
#include "data/records/record_encoder.h"

/* A chat ends with the template's generation prompt. A string gets BOS, if the tokenizer adds one. */
MUST_CHECK bool prompt_encode(Pool *pool, const RecordEncoder *encoder, const Example *prompt, Tokens *tokens,
                              Error *error);

/* Returns a prompt's tokens, followed by its record. */
MaskedTokens prompt_attach_record(Pool *pool, Tokens prompt, const json_t *record);

/* Each side is encoded together with the prompt, which ends where its own tokens first differ from those of either. */
MUST_CHECK bool pair_encode(Pool *pool, const RecordEncoder *encoder, const PairExample *pair, MaskedTokens *encoded,
                            bool *is_identical, Error *error);
