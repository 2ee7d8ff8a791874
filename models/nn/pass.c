#include "models/nn/pass.h"

#include "core/random.h"
#include "parallel/tensor.h"

Tensor pass_take(Pass *pass, Tensor like, int64_t columns)
{
    return arena_tensor(pass->arena, tensor_shape_like(like, pass->place->numerics.activation, columns));
}

Tensor pass_take_floats(Pass *pass, Tensor like, int64_t columns)
{
    return arena_tensor(pass->arena, tensor_shape_like(like, DTYPE_F32, columns));
}

Dropout pass_dropout(Pass *pass, double share)
{
    if (pass->purpose != PURPOSE_TRAIN)
        return (Dropout){0};
    uint64_t key = random_bits(random_bits(pass->inputs->random_key, (uint64_t)pass->unit), (uint64_t)pass->draws++);
    return (Dropout){key, (uint32_t)(share * 0x1p32), (float)(1.0 / (1.0 - share)),
                     pass->inputs->sequences.first * pass_strand(pass)->length};
}

Tensor pass_weight(Pass *pass, Parameter parameter)
{
    Tensor shape = placement_shape(pass->place, parameter, pass->place->numerics.weight);
    return pass->weights ? pass->weights->acquire(pass->weights, pass->unit, parameter, (Range){0, shape.rows}) : shape;
}

GradientSink pass_sink(const Pass *pass, Parameter parameter)
{
    return pass->sinks ? pass->sinks[parameter.index] : (GradientSink){0};
}

static void flops_count(Pass *pass, Tensor x, Tensor y)
{
    pass->flops += 2.0 * (double)tensor_count(x) * (double)y.columns;
}

void pass_project(Pass *pass, Tensor y, Tensor x, Parameter weight)
{
    CutAxis depth = parameter_columns(placement_spec(pass->place, weight), pass->place->leaves);
    ASSERT(cut_axis_size(&depth) == x.columns);
    kernel_matmul(pass->backend, &(MatmulArgs){y, x, pass_weight(pass, weight), .b_transposed = true, .depth = depth});
    flops_count(pass, x, y);
}

void pass_project_back(Pass *pass, Tensor d_x, Tensor d_y, Parameter weight)
{
    CutAxis depth = parameter_rows(placement_spec(pass->place, weight), pass->place->leaves);
    kernel_matmul(pass->backend, &(MatmulArgs){d_x, d_y, pass_weight(pass, weight), .depth = depth});
    flops_count(pass, d_x, d_y);
}

void pass_project_gradient(Pass *pass, Tensor d_y, Tensor x, Parameter weight)
{
    if (placement_spec(pass->place, weight)->frozen)
        return;
    kernel_weight_gradient(pass->backend, &(WeightGradientArgs){pass_sink(pass, weight), d_y, x});
    flops_count(pass, x, d_y);
}

void pass_bias_gradient(Pass *pass, Tensor d_y, Parameter bias)
{
    if (!placement_spec(pass->place, bias)->frozen)
        kernel_bias_backward(pass->backend, &(BiasBackwardArgs){pass_sink(pass, bias), d_y});
}

void pass_reduce(Pass *pass, Tensor values, Reduction reduction)
{
    if (tensor_count(values))
        tensor_reduce(&pass->place->mesh, pass->backend, pass->arena, values, reduction);
}
