/* What LoRA adds to a linear layer. In vLLM's words, A shrinks the input to a few columns, and B expands those into the
 * output. Each function does nothing for a weight without an adapter. */
#pragma once

#include "models/nn/lora.h"
#include "models/nn/pass.h"

typedef struct {
    Parameter weight;
    Tensor low_rank; /* [tokens, all modules' ranks]: scale * x A^T; under sequence parallelism only this rank's rows */
    Dropout dropouts[MAX_FUSED_PARTS]; /* for each module */
} LoraSaved;

/* Draws the dropout masks, and allocates what the backward pass needs. */
LoraSaved lora_alloc(Pass *pass, Tensor x, Parameter weight);

/* y += scale * dropout(x) A^T B^T */
void lora_forward(Pass *pass, const LoraSaved *saved, Tensor y, Tensor x);

/* Accumulates the gradients of A and B. It adds to the weight's own finished `d_x`, unless that is absent. */
void lora_backward(Pass *pass, const LoraSaved *saved, Tensor d_x, Tensor d_y, Tensor x);

/* Multiplies a low-rank activation, or its gradient, by the module's scale in place. */
void lora_scale(Pass *pass, const LoraModule *module, Tensor low_rank);
