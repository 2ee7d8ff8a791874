#include "models/nn/ops.h"
#include "models/nn/tape.h"
#include "parallel/axes/tensor_parallel.h"

static void linear_backward(Pass *pass, const TapeEntry *record)
{
    Tensor x = record->in[0];
    Tensor d_y = tape_gradient(pass, record->out[0]);
    if (!x.node) {
        pass_project_gradient(pass, d_y, x, record->parameter);
        return;
    }
    Tensor d_x = pass_alloc(pass, x, x.columns);
    pass_project_back(pass, d_x, d_y, record->parameter);
    if (placement_spec(pass->placement, record->parameter)->parallel_style == COLUMN_PARALLEL) {
        /* The partial sums travel while the weight's gradient is computed. */
        TpAllReduce sum = tp_all_reduce_start(&pass->placement->mesh, pass->backend, pass->arena, d_x, REDUCE_SUM);
        pass_project_gradient(pass, d_y, x, record->parameter);
        tp_all_reduce_finish(&sum);
    } else {
        pass_project_gradient(pass, d_y, x, record->parameter);
    }
    tape_accumulate(pass, x, d_x);
}

Tensor nn_linear(Pass *pass, Tensor x, Parameter weight)
{
    Tensor y = tape_output(pass, x, placement_local_shape(pass->placement, weight, x.dtype).rows);
    pass_project(pass, y, x, weight);
    tape_record(pass, (TapeEntry){.backward = linear_backward, .in = {x}, .out = {y}, .parameter = weight});
    return y;
}

static void bias_backward(Pass *pass, const TapeEntry *record)
{
    pass_bias_gradient(pass, tape_gradient(pass, record->out[0]), record->parameter);
}

/* The bias is added in place, since the product's backward pass does not read its result. */
Tensor nn_project(Pass *pass, Tensor x, Linear projection)
{
    Tensor y = nn_linear(pass, x, projection.weight);
    if (projection.has_bias) {
        kernel_bias_or_scale(pass->backend, &(BiasOrScaleArgs){y, pass_weight(pass, projection.bias)});
        tape_record(pass, (TapeEntry){.backward = bias_backward, .out = {y}, .parameter = projection.bias});
    }
    return y;
}
