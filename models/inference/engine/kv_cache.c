/* How much of the paged KV cache a sequence needs. */
#include "models/inference/engine/kv_cache.h"

int64_t kv_cache_cross_attention_blocks(const EncoderConfig *encoder, EncoderInputs inputs)
{
    if (encoder->mode != ENCODER_CROSS_ATTENTION)
        return 0;
    return ceil_div(inputs.items[0].rows, KV_BLOCK_SIZE);
}

/* With cross-attention, the encoder input and the decoder's tokens may each be `max_model_len` long. */
int64_t kv_cache_tokens_for_length(const EncoderConfig *encoder, int64_t max_model_len)
{
    if (encoder->mode != ENCODER_CROSS_ATTENTION)
        return max_model_len;
    return 2 * round_up(max_model_len, KV_BLOCK_SIZE);
}

int64_t kv_cache_max_length(const EncoderConfig *encoder, int64_t tokens)
{
    if (encoder->mode != ENCODER_CROSS_ATTENTION)
        return tokens;
    int64_t blocks_for_each_half = tokens / 2 / KV_BLOCK_SIZE;
    return blocks_for_each_half * KV_BLOCK_SIZE;
}
