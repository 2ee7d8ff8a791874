#include "models/nn/ops/moe/grouped_linear.h"

#include "models/nn/ops/linear.h"

void routed_rows_discount_unused(Pass *pass, const RoutedRows *rows, Tensor tensor)
{
    if (!pass->backend->tracing)
        return;
    double unused_rows = (double)tensor.rows - rows->expected_rows;
    pass->backend->traced.bytes -= unused_rows * (double)(tensor.columns * dtype_size(tensor.dtype));
}

/* `charged` is the tensor by which a trace has measured the kernel, and `other` has the weight's other dimension. */
static void work_count(Pass *pass, const RoutedRows *rows, Tensor charged, Tensor other)
{
    pass->flops += 2.0 * rows->expected_rows * (double)charged.columns * (double)other.columns;
    routed_rows_discount_unused(pass, rows, charged);
}

static const Range *expert_rows_download(Pool *pool, Backend *backend, const ExpertGroups *groups)
{
    int32_t *offsets = POOL_NEW(pool, int32_t, groups->offsets.rows);
    backend_download(backend, offsets, groups->offsets);
    backend_synchronize(backend, STREAM_COMPUTE);
    Range *rows = POOL_NEW(pool, Range, groups->experts);
    for (int64_t expert = 0; expert < groups->experts; expert++) {
        int32_t first = offsets[expert * groups->blocks];
        int32_t end = offsets[(expert + 1) * groups->blocks];
        rows[expert] = (Range){first, end - first};
    }
    return rows;
}

void grouped_linear_prefetch(Pool *pool, Pass *pass, RoutedRows *rows, Parameter stack)
{
    TileSource *source = pass_tile_source(pass, stack);
    if (!source)
        return;
    if (!rows->host_rows)
        rows->host_rows = expert_rows_download(pool, pass->backend, &rows->groups);
    int64_t expert_rows = parameter_expert_rows(pass_spec(pass, stack));
    for (int64_t expert = 0; expert < rows->groups.experts; expert++) {
        if (!rows->host_rows[expert].count)
            continue;
        for (int64_t done = 0; done < expert_rows;) {
            Range tile = {expert * expert_rows + done, expert_rows - done};
            tile.count = source->tile_rows(source, stack, tile);
            source->prefetch(source, stack, ACCESS_EXPERTS, tile);
            done += tile.count;
        }
    }
}

void grouped_linear_forward(Pass *pass, const RoutedRows *rows, Tensor y, Tensor x, Parameter stack)
{
    if (pass_tile_source(pass, stack)) {
        for (int64_t expert = 0; expert < rows->groups.experts; expert++) {
            Range own = rows->host_rows[expert];
            if (own.count)
                linear_forward_expert(pass, tensor_slice_rows(y, own), tensor_slice_rows(x, own), stack, expert);
        }
    } else {
        kernel_grouped_matmul(pass->backend, &(GroupedMatmulArgs){
                                                 .out = y,
                                                 .a = x,
                                                 .expert_weights = pass_weight_for(pass, stack, ACCESS_EXPERTS),
                                                 .b_transposed = true,
                                                 .groups = rows->groups,
                                             });
    }
    work_count(pass, rows, y, x);
}

void grouped_linear_input_gradient(Pass *pass, const RoutedRows *rows, Tensor d_x, Tensor d_y, Parameter stack)
{
    kernel_grouped_matmul(pass->backend, &(GroupedMatmulArgs){
                                             .out = d_x,
                                             .a = d_y,
                                             .expert_weights = pass_weight(pass, stack),
                                             .groups = rows->groups,
                                         });
    work_count(pass, rows, d_x, d_y);
}

void grouped_linear_accumulate(Pass *pass, const RoutedRows *rows, Tensor out, Tensor x, Parameter stack,
                               bool transposed)
{
    kernel_grouped_matmul(pass->backend, &(GroupedMatmulArgs){
                                             .out = out,
                                             .a = x,
                                             .expert_weights = pass_weight(pass, stack),
                                             .b_transposed = transposed,
                                             .groups = rows->groups,
                                             .accumulates = true,
                                         });
    work_count(pass, rows, out, x);
}

void grouped_linear_weight_gradient(Pass *pass, const RoutedRows *rows, Tensor d_y, Tensor x, Parameter stack)
{
    if (pass_spec(pass, stack)->frozen)
        return;
    GroupedWeightGradientArgs args = {.d_out = d_y, .x = x, .groups = rows->groups};
    args.overwrites = pass_overwrites_accumulator(pass, stack, x);
    args.accumulator = pass_accumulator(pass, stack);
    kernel_grouped_weight_gradient(pass->backend, &args);
    work_count(pass, rows, x, d_y);
}
