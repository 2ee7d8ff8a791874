/* The arguments of rotary position embeddings (RoPE). */
#pragma once

#include "core/tensor.h"

/* Rotates the pairs (i, i + rotary_dim / 2) among the first rotary_dim columns of every head, in place. This is the
 * layout of GPT-NeoX and of rotate_half in transformers. */
typedef struct {
    Tensor x;             /* [tokens, heads * head_dim] */
    Tensor cos_sin_cache; /* [max positions, rotary_dim]: a position's cosines, and then its sines */
    Tensor positions;     /* [tokens, 1] int32 */
    int64_t head_dim;
    bool inverse; /* rotates the other way, which is the backward pass */
} RopeArgs;
