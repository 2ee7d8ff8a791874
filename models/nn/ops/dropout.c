/* Dropout, and the two other ops that multiply each element by a factor. The backward pass multiplies the gradient by
 * the same factors, which it draws again from the key. */
#include "models/nn/ops/dropout.h"

#include "models/nn/ops.h"
#include "models/nn/sequence_parallel.h"
#include "models/nn/tape.h"
#include "parallel/axes/context_parallel.h"

/* Returns where a row of x lies among the micro-batch's whole sequences, and how many from it on are consecutive. */
static Range whole_rows_from(const Pass *pass, Tensor x, int64_t row, int64_t length)
{
    Axis context = pass->placement->mesh.context;
    int64_t unsplit_row = sp_row_range(pass, x).first + row;
    if (context.size == 1)
        return (Range){unsplit_row, x.rows - row};
    int64_t local_length = sp_all_shape(pass, x).length;
    Range positions = cp_positions_from(context, context.index, length, unsplit_row % local_length);
    return (Range){unsplit_row / local_length * length + positions.first, min_i64(positions.count, x.rows - row)};
}

/* An element's factor depends on its row in the step's whole batch, so each run of consecutive rows has a launch. */
void dropout_launch(Pass *pass, DropoutArgs args, int64_t length)
{
    for (int64_t row = 0; row < args.x.rows;) {
        Range run = whole_rows_from(pass, args.x, row, length);
        DropoutArgs launch = args;
        launch.out = tensor_slice_rows(args.out, (Range){row, run.count});
        launch.x = tensor_slice_rows(args.x, (Range){row, run.count});
        launch.dropout.first_row += run.first;
        kernel_dropout(pass->backend, &launch);
        row += run.count;
    }
}

static void dropout_backward(Pass *pass, const void *context)
{
    const DropoutArgs *forward = context;
    DropoutArgs backward = *forward;
    backward.out = pass_alloc(pass, forward->x, forward->x.columns);
    backward.x = tape_gradient(pass, forward->out);
    dropout_launch(pass, backward, pass_token_inputs(pass)->length);
    tape_accumulate(pass, forward->x, backward.out);
}

static Tensor dropout_forward(Pass *pass, Tensor x, Dropout dropout, int64_t first_column)
{
    Tensor out = tape_output(pass, x, x.columns);
    DropoutArgs args = {.out = out, .x = x, .dropout = dropout, .first_column = first_column};
    dropout_launch(pass, args, pass_token_inputs(pass)->length);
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
    if (!pass_applies_dropout(pass) || (float)spread == 0.0f)
        return x;
    Dropout dropout = pass_dropout(pass, 0.0);
    dropout.jitter = (float)spread;
    return dropout_forward(pass, x, dropout, 0);
}
