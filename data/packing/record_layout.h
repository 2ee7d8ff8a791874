/* A preference pair or a prompt is one record of a token cache, whose loss mask tells its parts apart:
 *
 *   pair:    prompt (0)  chosen (1)  prompt (0)  rejected (1)
 *   prompt:  prompt (0)  the record's JSON, with a byte in each token (1)
 *
 * So they are joined, deduplicated, split and hashed as conversations are. */
#pragma once

#include "data/cache/token_cache.h"

/* The ranges are of the cache's tokens. */
typedef struct {
    int64_t prompt_length;
    Range first;  /* the prompt with the chosen completion, or a prompt alone */
    Range second; /* the prompt with the rejected completion; empty for a prompt alone */
    Range json;   /* empty for a pair */
} RecordLayout;

MUST_CHECK bool record_layout_read(const TokenCache *cache, Range record, RecordLayout *layout, Error *error);
