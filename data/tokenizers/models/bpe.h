/* Byte-pair encoding (Sennrich, Haddow and Birch): of a word's neighbouring symbols, the pair that is first in the list
 * of merges becomes one symbol, until no pair is listed. */
#pragma once

#include "data/tokenizers/components/components.h"

enum { MERGE_FILTER_BITS = 1 << 20 };

typedef struct {
    const Vocabulary *vocabulary;
    PairMap merges;         /* two ids to their merge's rank and token */
    int32_t *character_ids; /* the id of each character, plus one */
    int32_t character_end;
    uint8_t merge_filter[MERGE_FILTER_BITS / 8]; /* a Bloom filter of the pairs of characters that some merge joins */
    int32_t byte_ids[256];
    int32_t unk_id;
    bool byte_fallback, fuse_unk, ignore_merges;
} Bpe;

static inline uint64_t merge_filter_bit(int32_t left, int32_t right)
{
    return random_mix(pair_key(left, right)) % MERGE_FILTER_BITS;
}

/* The step whose data is a Bpe. */
void bpe_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece);
