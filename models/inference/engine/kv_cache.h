/* The paged KV cache, as in vLLM's PagedAttention (Kwon and others). Keys and values lie in KV blocks of a fixed size,
 * and each sequence has a block table that lists its blocks in order. block_pool.h decides who holds which block, and
 * the model runner owns the memory.
 *
 * An encoder-decoder model keeps its cross-attention keys and values in the same cache, in the first blocks of the
 * sequence's block table. */
#pragma once

#include "data/encoder_input.h"

/* The number of tokens in a KV block. */
enum { KV_BLOCK_SIZE = 16 };

/* Returns the slot, or row of the cache, that holds the token at `position`. */
static inline int32_t kv_cache_slot(const int32_t *block_table, int32_t position)
{
    return block_table[position / KV_BLOCK_SIZE] * KV_BLOCK_SIZE + position % KV_BLOCK_SIZE;
}

/* Returns how many blocks a sequence needs for cross-attention to its encoder input. Most models need none. */
int64_t kv_cache_cross_attention_blocks(const EncoderConfig *encoder, EncoderInputs inputs);

/* Returns how many slots one sequence of up to `max_model_len` tokens can need, cross-attention included. */
int64_t kv_cache_tokens_for_length(const EncoderConfig *encoder, int64_t max_model_len);

/* The inverse: returns the longest `max_model_len` for which a cache of `tokens` slots holds one sequence. */
int64_t kv_cache_max_length(const EncoderConfig *encoder, int64_t tokens);
