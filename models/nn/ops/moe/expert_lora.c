#include "models/nn/ops/moe/expert_lora.h"

Tensor expert_lora_alloc(Pass *pass, Tensor like, Parameter stack)
{
    const LoraModule *lora = expert_lora_of(pass, stack);
    return lora ? pass_alloc(pass, like, lora->rank) : (Tensor){0};
}

void expert_lora_forward(Pass *pass, const RoutedRows *rows, Tensor y, Tensor low_rank, Tensor x, Parameter stack)
{
    const LoraModule *lora = expert_lora_of(pass, stack);
    if (!lora)
        return;
    grouped_linear_forward(pass, rows, low_rank, x, lora->a);
    lora_scale(pass, lora, low_rank);
    if (y.data)
        grouped_linear_accumulate(pass, rows, y, low_rank, lora->b, true);
}

void expert_lora_input_gradient(Pass *pass, const RoutedRows *rows, Tensor d_x, Tensor d_low_rank, Tensor d_y,
                                Parameter stack)
{
    const LoraModule *lora = expert_lora_of(pass, stack);
    if (!lora)
        return;
    grouped_linear_input_gradient(pass, rows, d_low_rank, d_y, lora->b);
    lora_scale(pass, lora, d_low_rank);
    grouped_linear_accumulate(pass, rows, d_x, d_low_rank, lora->a, false);
}
