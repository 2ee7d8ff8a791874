#include "models/nn/pass.h"

#include "core/math/random.h"
#include "parallel/axes/tensor_parallel.h"

Tensor pass_alloc(Pass *pass, Tensor like, int64_t columns)
{
    return arena_alloc_tensor(pass->arena, tensor_shape_like(like, pass->placement->numerics.activation, columns));
}

Tensor pass_alloc_f32(Pass *pass, Tensor like, int64_t columns)
{
    return arena_alloc_tensor(pass->arena, tensor_shape_like(like, DTYPE_F32, columns));
}

Dropout pass_dropout(Pass *pass, double share)
{
    if (pass->mode != PASS_TRAIN)
        return (Dropout){0};
    uint64_t key = random_bits(random_bits(pass->inputs->rng_key, (uint64_t)pass->unit), (uint64_t)pass->rng_draws++);
    return (Dropout){.key = key,
                     .threshold = (uint32_t)(share * 0x1p32),
                     .scale = (float)(1.0 / (1.0 - share)),
                     .first_row = pass->inputs->sequences.first * pass_token_inputs(pass)->length};
}

Tensor pass_weight_for(Pass *pass, Parameter parameter, WeightAccess use)
{
    ASSERT(!pass_streams(pass, parameter));
    Tensor shape = placement_local_shape(pass->placement, parameter, pass->placement->numerics.weight);
    if (pass->accesses)
        pass->accesses[parameter.index] |= use;
    return pass->weights ? pass->weights->acquire(pass->weights, pass->unit, parameter, use, (Range){0, shape.rows})
                         : shape;
}

Tensor pass_weight(Pass *pass, Parameter parameter)
{
    return pass_weight_for(pass, parameter, ACCESS_WHOLE);
}

/* Whole panels' worth, so `scales` needs room for up to a panel more. */
static void scales_keep(Pass *pass, Tensor scales, Tensor tile)
{
    Tensor from = tensor_shape(DTYPE_F32, ceil_div(tile.rows, PANEL_ROWS), PANEL_ROWS);
    Tensor to = from;
    from.data = tile.data;
    from.stride = tensor_bytes(tensor_slice_rows(tile, (Range){0, 1})) / (int64_t)sizeof(float);
    to.data = scales.data;
    kernel_copy(pass->backend, &(CopyArgs){.to = to, .from = from});
}

void pass_multiply_streamed(Pass *pass, MatmulArgs product, Parameter parameter, WeightAccess use, Range rows)
{
    Weights *weights = pass->weights;
    Tensor out = product.out;
    for (Range tile = {rows.first}; range_end(tile) < range_end(rows);) {
        tile.first = range_end(tile);
        tile.count = weights->reach(weights, parameter, (Range){tile.first, range_end(rows) - tile.first});
        Range columns = {tile.first - rows.first, tile.count};
        product.out = tensor_slice_columns(out, columns);
        product.b = weights->acquire(weights, pass->unit, parameter, use, tile);
        kernel_matmul(pass->backend, &product);
        if (product.b.dtype == DTYPE_I8)
            scales_keep(pass, tensor_slice_rows(pass->row_scales, columns), product.b);
    }
    if (product.inner.leaves.owned.count < product.inner.leaves.total)
        pass_all_reduce(pass, out, REDUCE_SUM);
    if (product.b.dtype == DTYPE_I8)
        kernel_bias_or_scale(pass->backend,
                             &(BiasOrScaleArgs){.x = out,
                                                .vector = tensor_slice_rows(pass->row_scales, (Range){0, rows.count}),
                                                .multiplies = true});
}

GradientAccumulator pass_accumulator(const Pass *pass, Parameter parameter)
{
    GradientAccumulator sink = pass->accumulators ? pass->accumulators[parameter.index] : (GradientAccumulator){0};
    if (pass->stale_accumulators && pass->stale_accumulators[parameter.index]) {
        kernel_clear(pass->backend, &(ClearArgs){sink.sums});
        pass->stale_accumulators[parameter.index] = false;
    }
    return sink;
}

bool pass_overwrites_accumulator(const Pass *pass, Parameter parameter, Tensor x)
{
    bool overwrites = pass->stale_accumulators && pass->stale_accumulators[parameter.index] && tensor_numel(x) &&
                      pass->placement->numerics.gradient == DTYPE_F32;
    if (overwrites)
        pass->stale_accumulators[parameter.index] = false;
    return overwrites;
}

static void flops_count(Pass *pass, Tensor x, Tensor y)
{
    pass->flops += 2.0 * (double)tensor_numel(x) * (double)y.columns;
}

void pass_project(Pass *pass, Tensor y, Tensor x, Parameter weight)
{
    PartitionedAxis depth = parameter_column_axis(placement_spec(pass->placement, weight), pass->placement->leaves);
    ASSERT(partitioned_axis_local_size(&depth) == x.columns);
    MatmulArgs product = {.out = y, .a = x, .b_transposed = true, .inner = depth};
    if (x.rows && pass_streams(pass, weight)) {
        pass_multiply_streamed(pass, product, weight, ACCESS_SEQUENTIAL, (Range){0, y.columns});
    } else if (x.rows) {
        product.b = pass_weight_for(pass, weight, ACCESS_SEQUENTIAL);
        kernel_matmul(pass->backend, &product);
        if (depth.leaves.owned.count < depth.leaves.total)
            pass_all_reduce(pass, y, REDUCE_SUM);
    }
    flops_count(pass, x, y);
}

void pass_project_back(Pass *pass, Tensor d_x, Tensor d_y, Parameter weight)
{
    PartitionedAxis depth = parameter_row_axis(placement_spec(pass->placement, weight), pass->placement->leaves);
    kernel_matmul(pass->backend, &(MatmulArgs){.out = d_x, .a = d_y, .b = pass_weight(pass, weight), .inner = depth});
    flops_count(pass, d_x, d_y);
}

void pass_project_gradient(Pass *pass, Tensor d_y, Tensor x, Parameter weight)
{
    if (placement_spec(pass->placement, weight)->frozen)
        return;
    WeightGradientArgs args = {.d_out = d_y, .x = x, .overwrites = pass_overwrites_accumulator(pass, weight, x)};
    args.accumulator = pass_accumulator(pass, weight);
    kernel_weight_gradient(pass->backend, &args);
    flops_count(pass, x, d_y);
}

void pass_bias_gradient(Pass *pass, Tensor d_y, Parameter bias)
{
    if (!placement_spec(pass->placement, bias)->frozen)
        kernel_bias_backward(pass->backend, &(BiasBackwardArgs){pass_accumulator(pass, bias), d_y});
}

void pass_all_reduce(Pass *pass, Tensor values, Reduction reduction)
{
    if (tensor_numel(values))
        tp_all_reduce(&pass->placement->mesh, pass->backend, pass->arena, values, reduction);
}
