/* Dropout, and the two other ops that multiply each element by a factor. The backward pass multiplies the gradient by
 * the same factors, which it draws again from the key. */
#include "models/nn/ops.h"
#include "models/nn/tape.h"
#include "parallel/axes/context_parallel.h"

/* An element's factor depends on its row in the step's whole batch. A context-parallel rank's rows are consecutive
 * there only within a sequence, so it launches the kernel for each sequence. */
static void dropout_launch(Pass *pass, DropoutArgs args)
{
    Axis context = pass->placement->mesh.context;
    int64_t sequence_length = pass_token_inputs(pass)->length;
    int64_t rows_per_launch = context.size == 1 ? args.x.rows : args.x.length;
    DropoutArgs launch = args;
    launch.dropout.first_row += cp_positions(context, context.index, sequence_length).first;
    for (int64_t row = 0; row < args.x.rows; row += rows_per_launch) {
        launch.out = tensor_slice_rows(args.out, (Range){row, rows_per_launch});
        launch.x = tensor_slice_rows(args.x, (Range){row, rows_per_launch});
        kernel_dropout(pass->backend, &launch);
        launch.dropout.first_row += sequence_length;
    }
}

static void dropout_backward(Pass *pass, const void *context)
{
    const DropoutArgs *forward = context;
    DropoutArgs backward = *forward;
    backward.out = pass_alloc(pass, forward->x, forward->x.columns);
    backward.x = tape_gradient(pass, forward->out);
    dropout_launch(pass, backward);
    tape_accumulate(pass, forward->x, backward.out);
}

static Tensor dropout_forward(Pass *pass, Tensor x, Dropout dropout, int64_t first_column)
{
    Tensor out = tape_output(pass, x, x.columns);
    DropoutArgs args = {.out = out, .x = x, .dropout = dropout, .first_column = first_column};
    dropout_launch(pass, args);
    TAPE_RECORD(pass, dropout_backward, args, out);
    return out;
}

Tensor nn_dropout(Pass *pass, Tensor x, double p)
{
    Dropout dropout = pass_dropout(pass, p);
    return dropout.threshold ? dropout_forward(pass, x, dropout, 0) : x;
}

Tensor nn_dropout_partitioned(Pass *pass, Tensor x, int64_t width, double p)
{
    Dropout dropout = pass_dropout(pass, p);
    int64_t first_column = leaves_range(pass->placement->leaves, width).first;
    return dropout.threshold ? dropout_forward(pass, x, dropout, first_column) : x;
}

Tensor nn_scale(Pass *pass, Tensor x, double factor)
{
    Dropout drops_nothing = {.scale = (float)factor};
    return dropout_forward(pass, x, drops_nothing, 0);
}

Tensor nn_jitter(Pass *pass, Tensor x, double spread)
{
    if (pass->mode != PASS_TRAIN || (float)spread == 0.0f)
        return x;
    Dropout dropout = pass_dropout(pass, 0.0);
    dropout.jitter = (float)spread;
    return dropout_forward(pass, x, dropout, 0);
}
