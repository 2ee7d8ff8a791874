/* Addition, and activation functions with and without a gate. */
#include "models/nn/ops.h"
#include "models/nn/tape.h"

typedef struct {
    Tensor a, b, sum;
} AddSaved;

static void add_backward(Pass *pass, const void *context)
{
    const AddSaved *saved = context;
    Tensor d_sum = tape_gradient(pass, saved->sum);
    tape_accumulate(pass, saved->a, d_sum);
    tape_accumulate(pass, saved->b, d_sum);
}

Tensor nn_add(Pass *pass, Tensor a, Tensor b)
{
    AddSaved saved = {.a = a, .b = b, .sum = tape_output(pass, a, a.columns)};
    kernel_add(pass->backend, &(AddArgs){.out = saved.sum, .a = a, .b = b});
    TAPE_RECORD(pass, add_backward, saved, saved.sum);
    return saved.sum;
}

/* Both kinds of activation save their kernel's own arguments. */
static void activation_backward(Pass *pass, const void *context)
{
    ActivationArgs args = *(const ActivationArgs *)context;
    args.d_out = tape_gradient(pass, args.out);
    args.out = pass_alloc(pass, args.x, args.x.columns); /* given d_out, the kernel writes d_x here */
    kernel_activation(pass->backend, &args);
    tape_accumulate(pass, args.x, args.out);
}

Tensor nn_activation(Pass *pass, Tensor x, Activation activation)
{
    ActivationArgs args = {.out = tape_output(pass, x, x.columns), .x = x, .activation = activation};
    kernel_activation(pass->backend, &args);
    TAPE_RECORD(pass, activation_backward, args, args.out);
    return args.out;
}

static void gated_activation_backward(Pass *pass, const void *context)
{
    const GatedActivationForwardArgs *forward = context;
    Tensor d_x = pass_alloc(pass, forward->x, forward->x.columns);
    kernel_gated_activation_backward(pass->backend, &(GatedActivationBackwardArgs){
                                                        .d_x = d_x,
                                                        .d_out = tape_gradient(pass, forward->out),
                                                        .x = forward->x,
                                                        .activation = forward->activation,
                                                    });
    tape_accumulate(pass, forward->x, d_x);
}

Tensor nn_gated_activation(Pass *pass, Tensor gate_up, Activation activation)
{
    Tensor out = tape_output(pass, gate_up, gate_up.columns / 2);
    GatedActivationForwardArgs args = {.out = out, .x = gate_up, .activation = activation};
    kernel_gated_activation_forward(pass->backend, &args);
    TAPE_RECORD(pass, gated_activation_backward, args, out);
    return out;
}
