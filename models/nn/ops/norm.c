/* RMSNorm and LayerNorm, alone or fused with the residual addition before them. */
#include "models/nn/ops/linear.h"
#include "models/nn/tape.h"

typedef struct {
    const Norm *norm;
    Tensor x, addend; /* the addend may be absent */
    NormedSum output;
    Tensor inverse_rms, means; /* [tokens, 1]; only LayerNorm has means */
} NormSaved;

static void norm_backward(Pass *pass, const void *context)
{
    const NormSaved *saved = context;
    const Norm *norm = saved->norm;
    Tensor input = saved->addend.data ? saved->output.sum : saved->x;
    Tensor d_normed = tape_gradient(pass, saved->output.normed);
    if (d_normed.data) {
        /* The kernel also adds the gradient that reaches the input along the residual stream. */
        Tensor d_input = pass_alloc(pass, input, input.columns);
        kernel_norm_backward(pass->backend, &(NormBackwardArgs){
                                                .d_x = d_input,
                                                .accumulator = pass_accumulator(pass, norm->weight),
                                                .d_out = d_normed,
                                                .d_prior = tape_gradient(pass, input),
                                                .x = input,
                                                .inverse_rms = saved->inverse_rms,
                                                .weight = pass_weight(pass, norm->weight),
                                                .means = saved->means,
                                            });
        if (norm->is_layer_norm)
            linear_bias_gradient(pass, d_normed, norm->bias);
        tape_replace(pass, input, d_input);
    }
    if (saved->addend.data) {
        Tensor d_sum = tape_gradient(pass, saved->output.sum);
        tape_accumulate(pass, saved->x, d_sum);
        tape_accumulate(pass, saved->addend, d_sum);
    }
}

/* The first layer that trains has an input without a gradient, so behind a frozen norm its matmuls need none either. */
static bool output_needs_gradient(const Pass *pass, Tensor x, Tensor addend, const Norm *norm)
{
    return x.node || addend.data || !pass_spec(pass, norm->weight)->frozen ||
           (norm->is_layer_norm && !pass_spec(pass, norm->bias)->frozen);
}

NormedSum nn_add_norm(Pass *pass, Tensor x, Tensor addend, const Norm *norm)
{
    NormForwardArgs args = {.x = x, .addend = addend, .weight = pass_weight(pass, norm->weight), .epsilon = norm->eps};
    bool needs_gradient = output_needs_gradient(pass, x, addend, norm);
    args.out = needs_gradient ? tape_output(pass, x, x.columns) : pass_alloc(pass, x, x.columns);
    Tensor statistics = pass_alloc_f32(pass, x, norm->is_layer_norm ? 2 : 1);
    args.inverse_rms = tensor_slice_columns(statistics, (Range){0, 1});
    if (norm->is_layer_norm) {
        args.means = tensor_slice_columns(statistics, (Range){1, 1});
        args.bias = pass_weight(pass, norm->bias);
    }
    if (addend.data)
        args.sum = tape_output(pass, x, x.columns);
    kernel_norm_forward(pass->backend, &args);

    NormSaved saved = {
        .norm = norm,
        .x = x,
        .addend = addend,
        .output = {.sum = args.sum, .normed = args.out},
        .inverse_rms = args.inverse_rms,
        .means = args.means,
    };
    if (needs_gradient)
        TAPE_RECORD(pass, norm_backward, saved, args.out, args.sum);
    return saved.output;
}

Tensor nn_norm(Pass *pass, Tensor x, const Norm *norm)
{
    return nn_add_norm(pass, x, (Tensor){0}, norm).normed;
}
