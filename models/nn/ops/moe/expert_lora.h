/* What LoRA adds to a stack of experts. Each expert has an A and a B of its own, which lie with it on its rank, so no
 * collective is needed. Each function does nothing for a stack without an adapter. */
#pragma once

#include "models/nn/ops/lora.h"
#include "models/nn/ops/moe/grouped_linear.h"

/* Returns a stack's adapter, or NULL. */
static inline const LoraModule *expert_lora_of(const Pass *pass, Parameter stack)
{
    return lora_modules_of(pass->placement->model, stack).items;
}

/* Allocates a low-rank tensor with the rows of `like`. */
Tensor expert_lora_alloc(Pass *pass, Tensor like, Parameter stack);

/* low_rank = scale * x A^T, and then y += low_rank B^T unless y is absent. */
void expert_lora_forward(Pass *pass, const RoutedRows *rows, Tensor y, Tensor low_rank, Tensor x, Parameter stack);

/* d_low_rank = scale * d_y B, and then d_x += d_low_rank A. */
void expert_lora_input_gradient(Pass *pass, const RoutedRows *rows, Tensor d_x, Tensor d_low_rank, Tensor d_y,
                                Parameter stack);
