#include "models/nn/ops.h"
#include "models/nn/tape.h"
#include "parallel/tensor.h"

static void linear_backward(Pass *pass, const Record *record)
{
    Tensor x = record->in[0];
    Tensor d_y = tape_gradient(pass, record->out[0]);
    if (!x.node) {
        pass_project_gradient(pass, d_y, x, record->parameter);
        return;
    }
    Tensor d_x = pass_take(pass, x, x.columns);
    pass_project_back(pass, d_x, d_y, record->parameter);
    if (placement_spec(pass->place, record->parameter)->cut == CUT_ROWS) {
        /* The partial sums travel while the weight's gradient is computed. */
        TensorReduction sum = tensor_reduce_start(&pass->place->mesh, pass->backend, pass->arena, d_x, REDUCE_SUM);
        pass_project_gradient(pass, d_y, x, record->parameter);
        tensor_reduce_finish(&sum);
    } else {
        pass_project_gradient(pass, d_y, x, record->parameter);
    }
    tape_accumulate(pass, x, d_x);
}

Tensor nn_linear(Pass *pass, Tensor x, Parameter weight)
{
    Tensor y = tape_output(pass, x, placement_shape(pass->place, weight, x.dtype).rows);
    pass_project(pass, y, x, weight);
    tape_record(pass, (Record){linear_backward, .in = {x}, .out = {y}, .parameter = weight});
    return y;
}

static void bias_backward(Pass *pass, const Record *record)
{
    pass_bias_gradient(pass, tape_gradient(pass, record->out[0]), record->parameter);
}

/* The bias is added in place, since the product's backward pass does not read its result. */
Tensor nn_project(Pass *pass, Tensor x, Projection projection)
{
    Tensor y = nn_linear(pass, x, projection.weight);
    if (projection.biased) {
        kernel_bias_forward(pass->backend, &(BiasForwardArgs){y, pass_weight(pass, projection.bias)});
        tape_record(pass, (Record){bias_backward, .out = {y}, .parameter = projection.bias});
    }
    return y;
}
