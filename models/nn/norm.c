#include "models/nn/ops.h"
#include "models/nn/tape.h"

/* The record holds x and the addend, if any, and then the normed rows and their sum. */
static void rms_norm_backward(Pass *pass, const Record *record)
{
    bool adds = record->in[1].data != NULL;
    Tensor x = adds ? record->out[1] : record->in[0];
    Tensor d_normed = tape_gradient(pass, record->out[0]);
    if (d_normed.data) {
        Tensor d_x = pass_take(pass, x, x.columns);
        kernel_rms_norm_backward(pass->backend, &(RmsNormBackwardArgs){
                                                    .d_x = d_x,
                                                    .sink = pass_sink(pass, record->parameter),
                                                    .d_out = d_normed,
                                                    .d_prior = tape_gradient(pass, x),
                                                    .x = x,
                                                    .inverse_rms = record->saved,
                                                    .weight = pass_weight(pass, record->parameter),
                                                });
        tape_replace(pass, x, d_x);
    }
    if (adds) {
        tape_accumulate(pass, record->in[0], tape_gradient(pass, x));
        tape_accumulate(pass, record->in[1], tape_gradient(pass, x));
    }
}

Residual nn_add_rms_norm(Pass *pass, Tensor x, Tensor addend, Norm norm)
{
    RmsNormForwardArgs args = {
        .x = x, .addend = addend, .weight = pass_weight(pass, norm.weight), .epsilon = norm.epsilon};
    args.out = tape_output(pass, x, x.columns);
    args.inverse_rms = pass_take_floats(pass, x, 1);
    if (addend.data)
        args.sum = tape_output(pass, x, x.columns);
    kernel_rms_norm_forward(pass->backend, &args);
    tape_record(
        pass,
        (Record){rms_norm_backward, {x, addend}, {args.out, args.sum}, args.inverse_rms, .parameter = norm.weight});
    return (Residual){args.sum, args.out};
}

Tensor nn_rms_norm(Pass *pass, Tensor x, Norm norm)
{
    return nn_add_rms_norm(pass, x, (Tensor){0}, norm).normed;
}
