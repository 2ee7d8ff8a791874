/* Cases for matrix products and embeddings. */
#include "kernels/check/cases.h"

/* As inference has them: the same weights for the rows of decoding, and for those of a prompt. */
static void stored_products_run(Bench *bench, DType dtype)
{
    int64_t most_depth = dtype < DTYPE_I8 ? 1500 : bench->config.fast ? 700 : 400;
    MatmulArgs args = {.b_transposed = true, .inner = axis_draw(bench, 2, most_depth)};
    int64_t depth = partitioned_axis_local_size(&args.inner);
    ASSERT(depth > 0);
    args.b = bench_panels(bench, dtype, bench_width(bench, 140), depth);
    int64_t most_rows[] = {2, 8, 40, min_i64(300, 3000000 / depth / args.b.rows)};
    for (int i = 0; i < COUNT_OF(most_rows); i++) {
        /* Fast numerics widen the weights ahead for a few hundred rows, and logits are floats. */
        int64_t rows =
            bench->config.fast && i == 3 && bench->config.seed % 4 == 1 ? 260 : bench_size(bench, most_rows[i]);
        args.out = bench->config.fast && i == 1 ? bench_statistics(bench, rows, args.b.rows, 0, 1)
                                                : bench_floats(bench, rows, args.b.rows, 1);
        args.a = bench_floats(bench, args.out.rows, depth, 1);
        kernel_matmul(bench->backend, &args);
    }
}

static bool tries_odd_products(const Bench *bench)
{
    const CheckConfig *trial = &bench->config;
    return trial->fast && bench->aligned && (trial->usage ? trial->usage->odd_matmul_widths : trial->seed % 4 == 2);
}

/* The logits of a vocabulary that 8 does not divide, in rows that start on 16 bytes all the same. */
static Tensor odd_logits_draw(Bench *bench, int64_t rows)
{
    int64_t vocabulary = rng_integer(&bench->rng, 129, 135);
    return bench_floats(bench, rows, vocabulary, 1);
}

static void odd_head_run(Bench *bench)
{
    Tensor x = bench_floats(bench, bench_size(bench, 20), 16, 1);
    Tensor logits = odd_logits_draw(bench, x.rows);
    Tensor d_logits = bench_floats(bench, x.rows, logits.columns, 1);
    Tensor head = bench_floats(bench, logits.columns, x.columns, 1);
    Tensor d_x = bench_floats(bench, x.rows, x.columns, 1);
    kernel_matmul(
        bench->backend,
        &(MatmulArgs){
            .out = logits, .a = x, .b = head, .b_transposed = true, .inner = partitioned_axis_whole(x.columns)});
    kernel_matmul(bench->backend,
                  &(MatmulArgs){.out = d_x, .a = d_logits, .b = head, .inner = partitioned_axis_whole(head.rows)});
}

void matmul_case(Bench *bench)
{
    MatmulArgs args = {.inner = axis_draw(bench, MAX_FUSED_PARTS, 700)};
    int64_t depth = partitioned_axis_local_size(&args.inner);
    ASSERT(depth > 0);
    int64_t columns = bench_width(bench, 300);
    int64_t rows = bench_size(bench, min_i64(2000, 6000000 / depth / columns));
    args.b_transposed = chance(bench, 2);
    args.out = chance(bench, 4) ? bench_statistics(bench, rows, columns, 0, 1) : bench_floats(bench, rows, columns, 1);
    args.a = bench_floats(bench, rows, depth, 1);
    args.b = args.b_transposed ? bench_floats(bench, columns, depth, 1) : bench_floats(bench, depth, columns, 1);
    kernel_matmul(bench->backend, &args);
    if (tries_odd_products(bench))
        odd_head_run(bench);
    PanelTypes types = panel_types_draw(bench);
    for (int i = 0; i < types.count; i++)
        stored_products_run(bench, types.items[i]);
}

void weight_gradient_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    int64_t rows = bench_width(bench, 420);
    int64_t columns = bench_width(bench, min_i64(300, 8000000 / tokens.rows / rows));
    WeightGradientArgs args = {.accumulator = bench_sink(bench, rows, columns)};
    args.d_out = activations_draw(bench, tokens, rows, chance(bench, 4) ? 100 : chance(bench, 2) ? 1 : 1e-9);
    args.x = activations_draw(bench, tokens, columns, 1);
    args.overwrites = bench_overwrites(bench, args.accumulator);
    kernel_weight_gradient(bench->backend, &args);
    if (!tries_odd_products(bench))
        return;
    args.x = bench_floats(bench, bench_size(bench, 20), 16, 1);
    args.d_out = odd_logits_draw(bench, args.x.rows);
    args.accumulator = bench_sink(bench, args.d_out.columns, args.x.columns);
    args.overwrites = bench_overwrites(bench, args.accumulator);
    kernel_weight_gradient(bench->backend, &args);
}

void embed_forward_case(Bench *bench)
{
    int64_t rows = bench_size(bench, 300);
    int64_t width = bench_width(bench, 200);
    EmbeddingForwardArgs args = {.first_id = 5};
    args.out = bench_floats(bench, rows, width, 1);
    args.table = bench_floats(bench, 20, width, 1);
    args.ids = bench_indices(bench, rows, 0, 29);
    kernel_embed_forward(bench->backend, &args);
    PanelTypes types = panel_types_draw(bench);
    for (int i = 0; i < types.count; i++) {
        args.out = bench_floats(bench, rows, width, 1);
        args.table = bench_panels(bench, types.items[i], 70, width);
        args.ids = bench_indices(bench, rows, 0, 79);
        kernel_embed_forward(bench->backend, &args);
    }
}

void embed_backward_case(Bench *bench)
{
    Tensor tokens = tokens_draw(bench, 600);
    int64_t width = bench_width(bench, 100);
    int64_t ids = bench_size(bench, 100);
    EmbeddingBackwardArgs args = {.accumulator = bench_sink(bench, ids, width), .first_id = 2};
    args.d_out = activations_draw(bench, tokens, width, 1);
    args.ids = bench_indices(bench, tokens.rows, 0, ids + 3);
    kernel_embed_backward(bench->backend, &args);
}
