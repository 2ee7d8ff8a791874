/* Byte-pair encoding (BPE; Sennrich, Haddow and Birch). Of a word's neighbouring symbols, the pair that ranks first in
 * the list of merges becomes one symbol, until no pair is listed. */
#pragma once

#include "data/tokenizers/components/components.h"

enum { MERGE_FILTER_BITS = 1 << 20 };

typedef struct {
    const Vocabulary *vocabulary;
    PairMap merges;         /* maps two ids to their merge's rank and resulting token */
    int32_t *character_ids; /* by code point: the id of that one-character token, plus one */
    int32_t character_end;
    uint8_t merge_filter[MERGE_FILTER_BITS / 8]; /* a Bloom filter of the pairs of characters that some merge joins */
    int32_t byte_ids[256];                       /* the ids of <0x00> to <0xFF>, for byte fallback */
    int32_t unk_id;
    bool byte_fallback, fuse_unk, ignore_merges;
} Bpe;

static inline uint64_t merge_filter_bit(int32_t left, int32_t right)
{
    return random_mix(pair_key(left, right)) % MERGE_FILTER_BITS;
}

/* Encodes one word. The step's data is a Bpe. */
void bpe_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece);
