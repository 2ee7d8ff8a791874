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

Tensor pass_weight_for(Pass *pass, Parameter parameter, Use use)
{
    ASSERT(!pass_streams(pass, parameter));
    Tensor shape = placement_shape(pass->place, parameter, pass->place->numerics.weight);
    if (pass->uses)
        pass->uses[parameter.index] |= use;
    return pass->weights ? pass->weights->acquire(pass->weights, pass->unit, parameter, use, (Range){0, shape.rows})
                         : shape;
}

Tensor pass_weight(Pass *pass, Parameter parameter)
{
    return pass_weight_for(pass, parameter, USE_WHOLE);
}

/* Whole panels' worth, so `scales` needs room for up to a panel more. */
static void scales_keep(Pass *pass, Tensor scales, Tensor tile)
{
    Tensor from = tensor_shape(DTYPE_F32, divide_up(tile.rows, PANEL_ROWS), PANEL_ROWS);
    Tensor to = from;
    from.data = tile.data;
    from.stride = tensor_bytes(tensor_rows(tile, (Range){0, 1})) / (int64_t)sizeof(float);
    to.data = scales.data;
    kernel_copy(pass->backend, &(CopyArgs){.to = to, .from = from});
}

void pass_multiply_streamed(Pass *pass, MatmulArgs product, Parameter parameter, Use use, Range rows)
{
    Weights *weights = pass->weights;
    Tensor out = product.out;
    for (Range tile = {rows.first}; range_end(tile) < range_end(rows);) {
        tile.first = range_end(tile);
        tile.count = weights->reach(weights, parameter, (Range){tile.first, range_end(rows) - tile.first});
        Range columns = {tile.first - rows.first, tile.count};
        product.out = tensor_columns(out, columns);
        product.b = weights->acquire(weights, pass->unit, parameter, use, tile);
        kernel_matmul(pass->backend, &product);
        if (product.b.dtype == DTYPE_I8)
            scales_keep(pass, tensor_rows(pass->row_scales, columns), product.b);
    }
    if (product.depth.leaves.owned.count < product.depth.leaves.total)
        pass_reduce(pass, out, REDUCE_SUM);
    if (product.b.dtype == DTYPE_I8)
        kernel_bias_forward(
            pass->backend,
            &(BiasForwardArgs){out, tensor_rows(pass->row_scales, (Range){0, rows.count}), .multiplies = true});
}

GradientSink pass_sink(const Pass *pass, Parameter parameter)
{
    GradientSink sink = pass->sinks ? pass->sinks[parameter.index] : (GradientSink){0};
    if (pass->stale_sinks && pass->stale_sinks[parameter.index]) {
        kernel_clear(pass->backend, &(ClearArgs){sink.sums});
        pass->stale_sinks[parameter.index] = false;
    }
    return sink;
}

bool pass_overwrites_sink(const Pass *pass, Parameter parameter, Tensor x)
{
    bool overwrites = pass->stale_sinks && pass->stale_sinks[parameter.index] && tensor_count(x) &&
                      pass->place->numerics.gradient == DTYPE_F32;
    if (overwrites)
        pass->stale_sinks[parameter.index] = false;
    return overwrites;
}

static void flops_count(Pass *pass, Tensor x, Tensor y)
{
    pass->flops += 2.0 * (double)tensor_count(x) * (double)y.columns;
}

void pass_project(Pass *pass, Tensor y, Tensor x, Parameter weight)
{
    CutAxis depth = parameter_columns(placement_spec(pass->place, weight), pass->place->leaves);
    ASSERT(cut_axis_size(&depth) == x.columns);
    MatmulArgs product = {y, x, .b_transposed = true, .depth = depth};
    if (x.rows && pass_streams(pass, weight)) {
        pass_multiply_streamed(pass, product, weight, USE_SWEPT, (Range){0, y.columns});
    } else if (x.rows) {
        product.b = pass_weight_for(pass, weight, USE_SWEPT);
        kernel_matmul(pass->backend, &product);
        if (depth.leaves.owned.count < depth.leaves.total)
            pass_reduce(pass, y, REDUCE_SUM);
    }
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
    WeightGradientArgs args = {.d_out = d_y, .x = x, .overwrites = pass_overwrites_sink(pass, weight, x)};
    args.sink = pass_sink(pass, weight);
    kernel_weight_gradient(pass->backend, &args);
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
