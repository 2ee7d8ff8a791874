/* A class token is an embedding of position 0 alone, which takes the place of what that row held. */
#include "models/nn/ops.h"
#include "models/nn/tape.h"

static Tensor first_rows(const Pass *pass, Tensor x)
{
    int64_t exhibit_rows = pass->placement->model->encoder.rows_per_input;
    x.rows = x.length = x.rows / exhibit_rows;
    x.stride *= exhibit_rows;
    return x;
}

static Tensor zeros_take(Pass *pass, DType dtype, int64_t rows, int64_t columns)
{
    Tensor zeros = arena_alloc_tensor(pass->arena, tensor_shape(dtype, rows, columns));
    kernel_clear(pass->backend, &(ClearArgs){zeros});
    return zeros;
}

static Tensor as_table(const Pass *pass, Parameter token, Tensor values)
{
    return placement_spec(pass->placement, token)->columns ? values : tensor_flatten(values);
}

static void class_token_backward(Pass *pass, const TapeEntry *record)
{
    Tensor x = record->out[0];
    Tensor d_out = tape_gradient(pass, x);
    GradientAccumulator sink = pass_accumulator(pass, record->parameter);
    sink.sums = as_table(pass, record->parameter, sink.sums);
    if (!placement_spec(pass->placement, record->parameter)->frozen)
        kernel_embedding_backward(pass->backend,
                                  &(EmbeddingBackwardArgs){sink, d_out, pass_token_inputs(pass)->positions});

    Tensor d_x = pass_alloc(pass, x, x.columns);
    Tensor replaced = first_rows(pass, d_x);
    kernel_copy(pass->backend, &(CopyArgs){.to = d_x, .from = d_out});
    kernel_copy(pass->backend,
                &(CopyArgs){.to = replaced, .from = zeros_take(pass, x.dtype, replaced.rows, replaced.columns)});
    tape_replace(pass, x, d_x);
}

Tensor nn_class_token(Pass *pass, Tensor x, Parameter token)
{
    Tensor replaced = first_rows(pass, x);
    kernel_embedding_forward(pass->backend,
                             &(EmbeddingForwardArgs){replaced, as_table(pass, token, pass_weight(pass, token)),
                                                     zeros_take(pass, DTYPE_I32, replaced.rows, 1)});
    tape_record(pass, (TapeEntry){.backward = class_token_backward, .out = {x}, .parameter = token});
    return x;
}
