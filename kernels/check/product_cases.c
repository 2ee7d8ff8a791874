/* Cases for matrix products and embeddings. */
#include "kernels/check/cases.h"

Tensor panels_draw(Bench *bench, int64_t rows, int64_t columns)
{
    static const DType types[] = {DTYPE_BF16, DTYPE_F16, DTYPE_F32};
    return bench_panels(bench, types[(bench->trial.seed + bench->trial.seed / 3) % 3], rows, columns);
}

Tensor scaled_panels_draw(Bench *bench, int64_t rows, int64_t columns)
{
    return bench_panels(bench, (bench->trial.seed + bench->trial.seed / 2) % 2 ? DTYPE_I8 : DTYPE_FP8, rows, columns);
}

/* As inference has them: the same weights for the rows of decoding, and for those of a prompt. */
static void stored_products_run(Bench *bench, Tensor (*b_draw)(Bench *, int64_t, int64_t), int64_t most_depth)
{
    MatmulArgs args = {.b_transposed = true, .depth = axis_draw(bench, 2, most_depth)};
    int64_t depth = cut_axis_size(&args.depth);
    ASSERT(depth > 0);
    args.b = b_draw(bench, bench_width(bench, 140), depth);
    int64_t most_rows[] = {2, 8, 40, min_i64(300, 3000000 / depth / args.b.rows)};
    for (int i = 0; i < COUNT_OF(most_rows); i++) {
        args.out = bench_floats(bench, bench_size(bench, most_rows[i]), args.b.rows, 1);
        args.a = bench_floats(bench, args.out.rows, depth, 1);
        kernel_matmul(bench->backend, &args);
    }
}

void matmul_case(Bench *bench)
{
    MatmulArgs args = {.depth = axis_draw(bench, MOST_PARTS, 700)};
    int64_t depth = cut_axis_size(&args.depth);
    ASSERT(depth > 0);
    int64_t columns = bench_width(bench, 300);
    int64_t rows = bench_size(bench, min_i64(2000, 6000000 / depth / columns));
    args.b_transposed = chance(bench, 2);
    args.out = chance(bench, 4) ? bench_statistics(bench, rows, columns, 0, 1) : bench_floats(bench, rows, columns, 1);
    args.a = bench_floats(bench, rows, depth, 1);
    args.b = args.b_transposed ? bench_floats(bench, columns, depth, 1) : bench_floats(bench, depth, columns, 1);
    kernel_matmul(bench->backend, &args);
    if (bench->trial.fast)
        return;
    stored_products_run(bench, panels_draw, 1500);
    stored_products_run(bench, scaled_panels_draw, 400);
}

void weight_gradient_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    int64_t rows = bench_width(bench, 420);
    int64_t columns = bench_width(bench, min_i64(300, 8000000 / tokens.rows / rows));
    WeightGradientArgs args = {.sink = bench_sink(bench, rows, columns)};
    args.d_out = activations_draw(bench, tokens, rows, chance(bench, 4) ? 100 : chance(bench, 2) ? 1 : 1e-9);
    args.x = activations_draw(bench, tokens, columns, 1);
    kernel_weight_gradient(bench->backend, &args);
}

void embed_forward_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 300);
    int64_t width = bench_width(bench, 200);
    EmbedForwardArgs args = {.first_id = 5};
    args.out = bench_floats(bench, rows, width, 1);
    args.table = bench_floats(bench, 20, width, 1);
    args.ids = bench_indices(bench, rows, 0, 29);
    kernel_embed_forward(bench->backend, &args);
    if (bench->trial.fast)
        return;
    args.out = bench_floats(bench, rows, width, 1);
    args.table = panels_draw(bench, 70, width);
    args.ids = bench_indices(bench, rows, 0, 79);
    kernel_embed_forward(bench->backend, &args);
    args.out = bench_floats(bench, rows, width, 1);
    args.table = scaled_panels_draw(bench, 70, width);
    kernel_embed_forward(bench->backend, &args);
}

void embed_backward_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    int64_t width = bench_width(bench, 100);
    int64_t ids = bench_size(bench, 100);
    EmbedBackwardArgs args = {.sink = bench_sink(bench, ids, width), .first_id = 2};
    args.d_out = activations_draw(bench, tokens, width, 1);
    args.ids = bench_indices(bench, tokens.rows, 0, ids + 3);
    kernel_embed_backward(bench->backend, &args);
}
