#include "models/nn/ops.h"
#include "models/nn/tape.h"
#include "parallel/axes/context_parallel.h"

static void add_backward(Pass *pass, const TapeEntry *record)
{
    Tensor d_sum = tape_gradient(pass, record->out[0]);
    tape_accumulate(pass, record->in[0], d_sum);
    tape_accumulate(pass, record->in[1], d_sum);
}

Tensor nn_add(Pass *pass, Tensor a, Tensor b)
{
    Tensor sum = tape_output(pass, a, a.columns);
    kernel_add(pass->backend, &(AddArgs){sum, a, b});
    tape_record(pass, (TapeEntry){.backward = add_backward, .in = {a, b}, .out = {sum}});
    return sum;
}

static void gate_backward(Pass *pass, const TapeEntry *record)
{
    Tensor x = record->in[0];
    Tensor d_x = pass_alloc(pass, x, x.columns);
    Tensor d_out = tape_gradient(pass, record->out[0]);
    kernel_gated_activation_backward(
        pass->backend,
        &(GatedActivationBackwardArgs){.d_x = d_x, .d_out = d_out, .x = x, .activation = record->activation});
    tape_accumulate(pass, x, d_x);
}

Tensor nn_gated_activation(Pass *pass, Tensor gate_up, Activation activation)
{
    Tensor out = tape_output(pass, gate_up, gate_up.columns / 2);
    kernel_gated_activation_forward(pass->backend, &(GatedActivationForwardArgs){out, gate_up, activation});
    tape_record(pass, (TapeEntry){.backward = gate_backward, .in = {gate_up}, .out = {out}, .activation = activation});
    return out;
}

static void gelu_backward(Pass *pass, const TapeEntry *record)
{
    Tensor x = record->in[0];
    Tensor d_x = pass_alloc(pass, x, x.columns);
    kernel_activation(pass->backend, &(ActivationArgs){.out = d_x,
                                                       .x = x,
                                                       .d_out = tape_gradient(pass, record->out[0]),
                                                       .activation = record->activation});
    tape_accumulate(pass, x, d_x);
}

Tensor nn_activation(Pass *pass, Tensor x, Activation activation)
{
    Tensor out = tape_output(pass, x, x.columns);
    kernel_activation(pass->backend, &(ActivationArgs){.out = out, .x = x, .activation = activation});
    tape_record(pass, (TapeEntry){.backward = gelu_backward, .in = {x}, .out = {out}, .activation = activation});
    return out;
}

/* A context rank's rows are not consecutive in the batch, except within a sequence. */
static void dropout_apply(Pass *pass, Tensor out, Tensor x, const TapeEntry *record)
{
    Dropout dropout = record->dropout;
    Axis context = pass->placement->mesh.context;
    int64_t together = context.size == 1 ? x.rows : x.length;
    dropout.first_row += cp_positions(context, context.index, pass_token_inputs(pass)->length).first;
    for (Range rows = {0, together}; rows.first < x.rows; rows.first += together) {
        kernel_dropout(pass->backend, &(DropoutArgs){.out = tensor_slice_rows(out, rows),
                                                     .x = tensor_slice_rows(x, rows),
                                                     .dropout = dropout,
                                                     .first_column = record->first_column});
        dropout.first_row += pass_token_inputs(pass)->length;
    }
}

static void dropout_backward(Pass *pass, const TapeEntry *record)
{
    Tensor x = record->in[0];
    Tensor d_x = pass_alloc(pass, x, x.columns);
    dropout_apply(pass, d_x, tape_gradient(pass, record->out[0]), record);
    tape_accumulate(pass, x, d_x);
}

static Tensor dropout_forward(Pass *pass, Tensor x, Dropout dropout, int64_t first_column)
{
    TapeEntry record = {.backward = dropout_backward,
                        .in = {x},
                        .out = {tape_output(pass, x, x.columns)},
                        .dropout = dropout,
                        .first_column = first_column};
    dropout_apply(pass, record.out[0], x, &record);
    tape_record(pass, record);
    return record.out[0];
}

Tensor nn_dropout(Pass *pass, Tensor x, double share)
{
    Dropout dropout = pass_dropout(pass, share);
    return dropout.threshold ? dropout_forward(pass, x, dropout, 0) : x;
}

Tensor nn_dropout_partitioned(Pass *pass, Tensor x, int64_t width, double share)
{
    Dropout dropout = pass_dropout(pass, share);
    return dropout.threshold ? dropout_forward(pass, x, dropout, leaves_range(pass->placement->leaves, width).first)
                             : x;
}

/* It is a dropout that drops nothing. */
Tensor nn_scale(Pass *pass, Tensor x, double factor)
{
    return dropout_forward(pass, x, (Dropout){.scale = (float)factor}, 0);
}

Tensor nn_jitter(Pass *pass, Tensor x, double spread)
{
    if (pass->mode != PASS_TRAIN || (float)spread == 0.0f)
        return x;
    Dropout dropout = pass_dropout(pass, 0.0);
    dropout.jitter = (float)spread;
    return dropout_forward(pass, x, dropout, 0);
}
