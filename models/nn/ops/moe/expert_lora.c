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
    if (!y.data)
        return;
    int64_t arena_used = pass->arena->used;
    Tensor product = pass_alloc(pass, y, y.columns);
    grouped_linear_forward(pass, rows, product, low_rank, lora->b);
    kernel_add(pass->backend, &(AddArgs){y, y, product});
    pass->arena->used = arena_used;
}

void expert_lora_input_gradient(Pass *pass, const RoutedRows *rows, Tensor d_x, Tensor d_low_rank, Tensor d_y,
                                Parameter stack)
{
    const LoraModule *lora = expert_lora_of(pass, stack);
    if (!lora)
        return;
    grouped_linear_input_gradient(pass, rows, d_low_rank, d_y, lora->b);
    lora_scale(pass, lora, d_low_rank);
    int64_t arena_used = pass->arena->used;
    Tensor product = pass_alloc(pass, d_x, d_x.columns);
    grouped_linear_input_gradient(pass, rows, product, d_low_rank, lora->a);
    kernel_add(pass->backend, &(AddArgs){d_x, d_x, product});
    pass->arena->used = arena_used;
}
