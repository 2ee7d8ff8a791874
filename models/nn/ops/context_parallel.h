/* The ops that go round attention under context parallelism. Each is the other's backward pass, and with one context
 * rank both give back what they were given. */
#pragma once

#include "models/nn/ops.h"

/* Which of Q, K and V lie side by side in a tensor. Attention's result counts as Q. */
#define PARTS_Q ((Range){0, 1})
#define PARTS_KV ((Range){1, 2})
#define PARTS_QKV ((Range){0, 3})

/* Those whose heads this rank attends with. */
Leaves attention_leaves(const Pass *pass);

/* From this rank's positions of all its heads to whole sequences of `length` with fewer heads, and back. */
Tensor nn_all_to_all_heads(Pass *pass, const AttentionConfig *heads, Tensor x, Range parts, int64_t length);
Tensor nn_all_to_all_positions(Pass *pass, const AttentionConfig *heads, Tensor x, Range parts);
