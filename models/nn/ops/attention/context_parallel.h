/* The all-to-alls before and after attention under context parallelism. Each is the other's backward pass. With one
 * context-parallel rank, both return their input. */
#pragma once

#include "models/nn/ops.h"

/* Which of Q, K and V lie side by side in a tensor. Attention's output has Q's shape. */
#define PARTS_Q ((Range){0, 1})
#define PARTS_KV ((Range){1, 2})
#define PARTS_QKV ((Range){0, 3})

/* The leaves whose heads this rank attends with: its part of its tensor-parallel rank's. */
Leaves attention_leaves(const Pass *pass);

/* [local positions, all heads] -> [whole sequences of `length`, local heads] */
Tensor nn_all_to_all_heads(Pass *pass, const AttentionConfig *config, Tensor x, Range parts, int64_t length);

/* [whole sequences, local heads] -> [local positions, all heads] */
Tensor nn_all_to_all_positions(Pass *pass, const AttentionConfig *config, Tensor x, Range parts);
