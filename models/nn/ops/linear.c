/* The linear layer: replicated, column-parallel or row-parallel (Shoeybi and others). */
#include "models/nn/ops/linear.h"

#include "models/nn/ops/lora.h"
#include "models/nn/sequence_parallel.h"
#include "models/nn/tape.h"

static void flops_count(Pass *pass, Tensor x, Tensor y)
{
    pass->flops += 2.0 * (double)tensor_numel(x) * (double)y.columns;
}

/* Copies an int8 tile's scales, which lead each of its panels, since the next tile may overwrite this one. It copies
 * whole panels' worth, so `scales` must have up to a panel of space behind it. */
static void scales_save(Pass *pass, Tensor scales, Tensor tile)
{
    Tensor from = tensor_shape(DTYPE_F32, ceil_div(tile.rows, PANEL_ROWS), PANEL_ROWS);
    Tensor to = from;
    int64_t panel_bytes = tensor_bytes(tensor_slice_rows(tile, (Range){0, 1}));
    from.data = tile.data;
    from.stride = panel_bytes / (int64_t)sizeof(float);
    to.data = scales.data;
    kernel_copy(pass->backend, &(CopyArgs){.to = to, .from = from});
}

/* Returns the first tile of some rows of a weight, and cuts `rows` down to it. A weight that can be had whole is one
 * tile. */
static Tensor tile_acquire(Pass *pass, Parameter weight, WeightAccess access, Range *rows)
{
    TileSource *source = pass_tile_source(pass, weight);
    if (!source)
        return pass_weight_for(pass, weight, access);
    rows->count = source->tile_rows(source, weight, *rows);
    return source->acquire(source, weight, access, *rows);
}

/* y = x W^T, over the weight's rows from `first_row`. Each tile of rows gives some columns of y. Returns whether y is
 * still to be multiplied by the pass's row scales. */
static bool tiles_multiply(Pass *pass, Tensor y, Tensor x, Parameter weight, WeightAccess access, int64_t first_row)
{
    PartitionedAxis inner = parameter_column_axis(pass_spec(pass, weight), pass->placement->leaves);
    ASSERT(partitioned_axis_local_size(&inner) == x.columns);
    bool needs_scaling = false;
    for (int64_t done = 0; done < y.columns;) {
        Range rows = {first_row + done, y.columns - done};
        Tensor tile = tile_acquire(pass, weight, access, &rows);
        Range columns = {done, rows.count};
        kernel_matmul(pass->backend, &(MatmulArgs){
                                         .out = tensor_slice_columns(y, columns),
                                         .a = x,
                                         .b = tile,
                                         .b_transposed = true,
                                         .inner = inner,
                                     });
        /* The fp32 kernels leave int8's scales out, so that they multiply the finished sum on every layout. */
        needs_scaling = tile.dtype == DTYPE_I8 && x.dtype == DTYPE_F32;
        if (needs_scaling)
            scales_save(pass, tensor_slice_rows(pass->row_scales, columns), tile);
        done += rows.count;
    }
    return needs_scaling;
}

Tensor linear_row_scales_shape(const Placement *placement)
{
    int64_t max_rows = 0;
    for (Parameter parameter = {0}; parameter.index < placement->model->parameter_count; parameter.index++) {
        const ParameterSpec *spec = placement_spec(placement, parameter);
        int64_t rows =
            spec->experts ? parameter_expert_rows(spec) : placement_local_shape(placement, parameter, DTYPE_F32).rows;
        max_rows = max_i64(max_rows, rows);
    }
    return tensor_shape(DTYPE_F32, max_rows + PANEL_ROWS, 1);
}

static void row_scales_apply(Pass *pass, Tensor y)
{
    Tensor scales = tensor_slice_rows(pass->row_scales, (Range){0, y.columns});
    kernel_bias_or_scale(pass->backend, &(BiasOrScaleArgs){.x = y, .vector = scales, .multiplies = true});
}

static void weight_multiply(Pass *pass, Tensor y, Tensor x, Parameter weight, WeightAccess access, int64_t first_row)
{
    bool needs_scaling = tiles_multiply(pass, y, x, weight, access, first_row);
    if (pass_spec(pass, weight)->parallel_style == ROW_PARALLEL)
        pass_all_reduce(pass, y, REDUCE_SUM);
    if (needs_scaling)
        row_scales_apply(pass, y);
}

static void bias_add(Pass *pass, Tensor y, Linear linear)
{
    if (linear.has_bias)
        kernel_bias_or_scale(pass->backend, &(BiasOrScaleArgs){.x = y, .vector = pass_weight(pass, linear.bias)});
}

void linear_forward(Pass *pass, Tensor y, Tensor x, Linear linear)
{
    /* Without rows, a streamed weight need not be read at all. */
    if (x.rows)
        weight_multiply(pass, y, x, linear.weight, ACCESS_SEQUENTIAL, 0);
    flops_count(pass, x, y);
    bias_add(pass, y, linear);
}

void linear_forward_expert(Pass *pass, Tensor y, Tensor x, Parameter stack, int64_t local_expert)
{
    weight_multiply(pass, y, x, stack, ACCESS_EXPERTS, local_expert * y.columns);
}

void linear_input_gradient(Pass *pass, Tensor d_x, Tensor d_y, Parameter weight)
{
    PartitionedAxis inner = parameter_row_axis(pass_spec(pass, weight), pass->placement->leaves);
    kernel_matmul(pass->backend, &(MatmulArgs){.out = d_x, .a = d_y, .b = pass_weight(pass, weight), .inner = inner});
    flops_count(pass, d_x, d_y);
}

void linear_weight_gradient(Pass *pass, Tensor d_y, Tensor x, Parameter weight)
{
    if (pass_spec(pass, weight)->frozen)
        return;
    WeightGradientArgs args = {.d_out = d_y, .x = x, .overwrites = pass_overwrites_accumulator(pass, weight, x)};
    args.accumulator = pass_accumulator(pass, weight);
    kernel_weight_gradient(pass->backend, &args);
    flops_count(pass, x, d_y);
}

void linear_bias_gradient(Pass *pass, Tensor d_y, Parameter bias)
{
    if (!pass_spec(pass, bias)->frozen)
        kernel_bias_backward(pass->backend, &(BiasBackwardArgs){pass_accumulator(pass, bias), d_y});
}

/* A matmul in which each row of `out` depends only on that row of `in`, so that it can run in parts. */
typedef void RowwiseMatmul(Pass *pass, Tensor out, Tensor in, Linear linear);

static void input_gradient(Pass *pass, Tensor d_x, Tensor d_y, Linear linear)
{
    linear_input_gradient(pass, d_x, d_y, linear.weight);
}

void linear_partial_sums(Pass *pass, Tensor y, Tensor x, Linear linear)
{
    tiles_multiply(pass, y, x, linear.weight, ACCESS_SEQUENTIAL, 0);
    flops_count(pass, x, y);
}

static void other_rows_multiply(Pass *pass, RowwiseMatmul *matmul, Tensor out, Tensor in, Linear linear, Range skipped)
{
    Range others[] = {{0, skipped.first}, {range_end(skipped), in.rows - range_end(skipped)}};
    for (int i = 0; i < COUNT_OF(others); i++)
        if (others[i].count)
            matmul(pass, tensor_slice_rows(out, others[i]), tensor_slice_rows(in, others[i]), linear);
}

/* Multiplies this rank's own rows while the others arrive, and then those. Returns all rows of the input. */
static Tensor all_gather_and_multiply(Pass *pass, RowwiseMatmul *matmul, Tensor out, Tensor own, Linear linear)
{
    /* On tensor cores a whole matmul takes about as long as the transfer. In fp32 it takes many times longer. */
    const Placement *placement = pass->placement;
    double hidden_share = placement->numerics.choice == NUMERICS_FAST ? 1.0 / placement->mesh.tensor.size : 1.0;
    SpAllGather gather = sp_all_gather_start(pass, own, hidden_share);
    Range own_rows = sp_row_range(pass, own);
    matmul(pass, tensor_slice_rows(out, own_rows), own, linear);
    Tensor all = sp_all_gather_finish(&gather);
    other_rows_multiply(pass, matmul, out, all, linear, own_rows);
    return all;
}

/* Multiplies the other ranks' rows, and then this rank's own while those leave. NCCL's reduce-scatter needs all rows
 * at its start. */
static void multiply_and_reduce_scatter(Pass *pass, Tensor y, Tensor x, Linear linear)
{
    Tensor partial = sp_partial_alloc(pass, y);
    if (pass->placement->mesh.sums_in_any_order) {
        linear_partial_sums(pass, partial, x, linear);
        sp_reduce(pass, y, partial);
    } else {
        Range own_rows = sp_row_range(pass, y);
        other_rows_multiply(pass, linear_partial_sums, partial, x, linear, own_rows);
        TpAllReduce reduction = sp_reduce_start(pass, y, partial);
        linear_partial_sums(pass, tensor_slice_rows(partial, own_rows), tensor_slice_rows(x, own_rows), linear);
        tp_all_reduce_finish(&reduction);
        if (pass_weight(pass, linear.weight).dtype == DTYPE_I8)
            row_scales_apply(pass, y);
    }
    bias_add(pass, y, linear);
}

typedef struct {
    Tensor x, y;
    Linear linear;
    LoraSaved lora;
} LinearSaved;

/* The all-gather of x overlaps with the input's gradient, and the reduction of that with the weight's gradient. In this
 * and the next function, `d_x` is absent if x needs no gradient. */
static void column_parallel_backward(Pass *pass, Tensor d_x, Tensor d_y, Tensor x, Parameter weight)
{
    bool is_frozen = pass_spec(pass, weight)->frozen;
    if (!d_x.data) {
        if (!is_frozen)
            linear_weight_gradient(pass, d_y, sp_all_gather(pass, x), weight);
        return;
    }
    SpAllGather gather = is_frozen ? (SpAllGather){0} : sp_all_gather_start(pass, x, 1.0);
    Tensor partial = sp_partial_alloc(pass, d_x);
    linear_input_gradient(pass, partial, d_y, weight);
    Tensor all_x = sp_all_gather_finish(&gather);
    TpAllReduce reduction = sp_reduce_start(pass, d_x, partial);
    linear_weight_gradient(pass, d_y, all_x, weight);
    tp_all_reduce_finish(&reduction);
}

static void row_parallel_backward(Pass *pass, Tensor d_x, Tensor d_y, Tensor x, Linear linear)
{
    Tensor all_d_y =
        d_x.data ? all_gather_and_multiply(pass, input_gradient, d_x, d_y, linear) : sp_all_gather(pass, d_y);
    linear_weight_gradient(pass, all_d_y, x, linear.weight);
}

static void linear_backward(Pass *pass, const void *context)
{
    const LinearSaved *saved = context;
    Linear linear = saved->linear;
    ParallelStyle style = pass_spec(pass, linear.weight)->parallel_style;
    Tensor x = saved->x;
    Tensor d_y = tape_gradient(pass, saved->y);
    Tensor d_x = x.node ? pass_alloc(pass, x, x.columns) : (Tensor){0};
    int64_t arena_used = pass->arena->used;
    if (linear.has_bias)
        linear_bias_gradient(pass, d_y, linear.bias);
    if (style == COLUMN_PARALLEL) {
        column_parallel_backward(pass, d_x, d_y, x, linear.weight);
    } else if (style == ROW_PARALLEL) {
        row_parallel_backward(pass, d_x, d_y, x, linear);
    } else {
        if (d_x.data)
            linear_input_gradient(pass, d_x, d_y, linear.weight);
        linear_weight_gradient(pass, d_y, x, linear.weight);
    }
    pass->arena->used = arena_used;
    lora_backward(pass, &saved->lora, d_x, d_y, x);
    if (d_x.data)
        tape_accumulate(pass, x, d_x);
}

/* A row-parallel layer's output is narrow and needs a collective, so selective activation checkpointing keeps it. */
static Tensor output_alloc(Pass *pass, Tensor x, Parameter weight)
{
    ParallelStyle style = pass_spec(pass, weight)->parallel_style;
    int64_t outputs = placement_local_shape(pass->placement, weight, x.dtype).rows;
    if (style == ROW_PARALLEL)
        return pass_alloc_kept(pass, sp_own_rows(pass, x), x.dtype, outputs);
    return pass_alloc(pass, style == COLUMN_PARALLEL ? sp_all_shape(pass, x) : x, outputs);
}

/* Under sequence parallelism a column-parallel layer keeps only this rank's rows of x for the backward pass. */
Tensor nn_linear(Pass *pass, Tensor x, Linear linear)
{
    ParallelStyle style = pass_spec(pass, linear.weight)->parallel_style;
    LinearSaved saved = {.x = x, .y = tape_adopt(pass, output_alloc(pass, x, linear.weight)), .linear = linear};
    saved.lora = lora_alloc(pass, x, linear.weight);
    TAPE_RECORD(pass, linear_backward, saved, saved.y);
    if (style == ROW_PARALLEL && pass->reuses_kept)
        return saved.y;

    int64_t arena_used = pass->arena->used;
    if (style == REPLICATED || !pass->placement->mesh.sequence_parallel)
        linear_forward(pass, saved.y, x, linear);
    else if (style == COLUMN_PARALLEL)
        all_gather_and_multiply(pass, linear_forward, saved.y, x, linear);
    else
        multiply_and_reduce_scatter(pass, saved.y, x, linear);
    pass->arena->used = arena_used;
    lora_forward(pass, &saved.lora, saved.y, x);
    return saved.y;
}
