#include "models/nn/ops/moe/experts.h"

#include "models/nn/ops/moe/expert_lora.h"

ExpertActivations expert_activations_alloc(Pass *pass, const MoeLayer *moe, int64_t rows)
{
    Tensor like = {.rows = rows, .length = rows};
    int64_t intermediate = pass_spec(pass, moe->down)->columns;
    ExpertActivations activations = {0};
    activations.x = pass_alloc(pass, like, pass_spec(pass, moe->gate_up)->columns);
    activations.gate_up = pass_alloc(pass, like, 2 * intermediate);
    activations.activated = pass_alloc(pass, like, intermediate);
    activations.gate_up_low_rank = expert_lora_alloc(pass, like, moe->gate_up);
    activations.down_low_rank = expert_lora_alloc(pass, like, moe->down);
    return activations;
}

ExpertActivations expert_activations_slice(const ExpertActivations *activations, Range rows)
{
    return (ExpertActivations){
        .x = tensor_slice_rows(activations->x, rows),
        .gate_up = tensor_slice_rows(activations->gate_up, rows),
        .activated = tensor_slice_rows(activations->activated, rows),
        .out = tensor_slice_rows(activations->out, rows),
        .gate_up_low_rank = tensor_slice_rows(activations->gate_up_low_rank, rows),
        .down_low_rank = tensor_slice_rows(activations->down_low_rank, rows),
    };
}

/* The number of rows in use, as one index on the device. */
static Tensor row_count(const RoutedRows *rows)
{
    Tensor offsets = rows->groups.offsets;
    return tensor_slice_rows(offsets, (Range){offsets.rows - 1, 1});
}

void experts_forward(Pass *pass, const MoeLayer *moe, RoutedRows rows, const ExpertActivations *activations)
{
    Pool pool = {0};
    bool has_out = activations->out.data != NULL;
    grouped_linear_prefetch(&pool, pass, &rows, moe->gate_up);
    if (has_out)
        grouped_linear_prefetch(&pool, pass, &rows, moe->down);

    grouped_linear_forward(pass, &rows, activations->gate_up, activations->x, moe->gate_up);
    expert_lora_forward(pass, &rows, activations->gate_up, activations->gate_up_low_rank, activations->x, moe->gate_up);
    kernel_gated_activation_forward(pass->backend, &(GatedActivationForwardArgs){
                                                       .out = activations->activated,
                                                       .x = activations->gate_up,
                                                       .activation = ACTIVATION_SILU,
                                                       .row_count = row_count(&rows),
                                                   });
    routed_rows_discount_unused(pass, &rows, activations->gate_up);
    if (has_out)
        grouped_linear_forward(pass, &rows, activations->out, activations->activated, moe->down);
    expert_lora_forward(pass, &rows, activations->out, activations->down_low_rank, activations->activated, moe->down);
    pool_free(&pool);
}

void experts_input_gradient(Pass *pass, const MoeLayer *moe, const RoutedRows *rows,
                            const ExpertActivations *activations, const ExpertActivations *gradients)
{
    grouped_linear_input_gradient(pass, rows, gradients->activated, gradients->out, moe->down);
    expert_lora_input_gradient(pass, rows, gradients->activated, gradients->down_low_rank, gradients->out, moe->down);
    kernel_gated_activation_backward(pass->backend, &(GatedActivationBackwardArgs){
                                                        .d_x = gradients->gate_up,
                                                        .d_out = gradients->activated,
                                                        .x = activations->gate_up,
                                                        .activation = ACTIVATION_SILU,
                                                        .row_count = row_count(rows),
                                                    });
    routed_rows_discount_unused(pass, rows, activations->gate_up);
    grouped_linear_input_gradient(pass, rows, gradients->x, gradients->gate_up, moe->gate_up);
    expert_lora_input_gradient(pass, rows, gradients->x, gradients->gate_up_low_rank, gradients->gate_up, moe->gate_up);
}

void experts_weight_gradient(Pass *pass, const MoeLayer *moe, const RoutedRows *rows,
                             const ExpertActivations *activations, const ExpertActivations *gradients)
{
    grouped_linear_weight_gradient(pass, rows, gradients->out, activations->activated, moe->down);
    grouped_linear_weight_gradient(pass, rows, gradients->gate_up, activations->x, moe->gate_up);
    const LoraModule *down = expert_lora_of(pass, moe->down);
    if (down) {
        grouped_linear_weight_gradient(pass, rows, gradients->out, activations->down_low_rank, down->b);
        grouped_linear_weight_gradient(pass, rows, gradients->down_low_rank, activations->activated, down->a);
    }
    const LoraModule *gate_up = expert_lora_of(pass, moe->gate_up);
    if (gate_up) {
        grouped_linear_weight_gradient(pass, rows, gradients->gate_up, activations->gate_up_low_rank, gate_up->b);
        grouped_linear_weight_gradient(pass, rows, gradients->gate_up_low_rank, activations->x, gate_up->a);
    }
}
