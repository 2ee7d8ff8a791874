#include "kernels/check/cases.h"
#include "kernels/common/elements.h"

/* Gives the number of key rows. With a cache, segments start on pages and may have more keys than rows. */
static int64_t segments_draw(Bench *bench, AttentionArgs *args, bool cached, bool biased, int64_t *rows)
{
    Segment segments[4];
    int64_t count = rng_integer(&bench->rng, 1, COUNT_OF(segments));
    int64_t page_rows = cached ? rng_integer(&bench->rng, 1, 16) : 1;
    int64_t slots = 0;
    int64_t longest = rng_integer(&bench->rng, 0, count - 1);
    for (int64_t i = 0; i < count; i++) {
        int64_t most = i == longest ? 300 : 20;
        int64_t keys = bench_size(bench, most);
        int64_t queries = !args->causal && !biased ? bench_size(bench, most) : cached ? bench_size(bench, keys) : keys;
        /* In cross-attention, no row may attend to some keys. */
        queries = !args->causal && !biased && i != longest && chance(bench, 3) ? 0 : queries;
        segments[i] = (Segment){
            .first_row = (int32_t)*rows, .rows = (int32_t)queries, .first_key = (int32_t)slots, .keys = (int32_t)keys};
        *rows += queries;
        slots += round_up(keys, page_rows);
        args->metadata.max_keys = max_i64(args->metadata.max_keys, keys);
    }
    args->metadata.segments = bench_given(bench, tensor_shape(DTYPE_I32, count, 4), segments);
    if (cached) {
        args->metadata.block_table = bench_permutation(bench, slots / page_rows);
        args->metadata.kv_block_size = page_rows;
    }
    return slots;
}

/* Neighbouring distances mostly share a bucket, and a bucket may come back. */
static RelativeBias bias_draw(Bench *bench, int64_t heads)
{
    int64_t count = bench->config.seed > 8 && chance(bench, 4) ? 40 : bench_size(bench, 32);
    int64_t distances = 2 * bench_size(bench, 100) + 1;
    int32_t *buckets = POOL_NEW(bench->pool, int32_t, distances);
    for (int64_t i = 0; i < distances; i++)
        buckets[i] = i && !chance(bench, 3) ? buckets[i - 1] : (int32_t)rng_integer(&bench->rng, 0, count - 1);
    Tensor table = bench_floats(bench, heads, count, 8);
    return (RelativeBias){table, bench_given(bench, tensor_shape(DTYPE_I32, distances, 1), buckets)};
}

/* NULL unless the case is to follow a run. */
static const AttentionVariant *form_of(const Bench *bench)
{
    return bench->config.usage ? &bench->config.usage->attention[bench->config.variant] : NULL;
}

static bool is_biased(const Bench *bench)
{
    return form_of(bench) ? form_of(bench)->has_bias : bench->config.seed > 2 && bench->config.seed % 3 != 2;
}

static bool drops_draw(Bench *bench)
{
    return form_of(bench) ? form_of(bench)->has_dropout
                          : bench->config.seed == 0 || (bench->config.seed > 2 && chance(bench, 3));
}

static void attention_run(Bench *bench, AttentionArgs *args)
{
    args->out = bench_floats(bench, args->q.rows, args->q.columns, 1);
    args->softmax_stats = bench_statistics(bench, args->q.rows, 2 * args->q.columns / args->head_dim, 0, 1);
    args->workspace = bench_workspace(bench, bench->backend->kernels.attention_workspace(bench->backend, args, false));
    kernel_attention_forward(bench->backend, args);
}

static AttentionArgs attention_draw(Bench *bench, bool cached)
{
    AttentionArgs args = {.causal = !chance(bench, 3), .scale = 0.3f};
    args.sliding_window = args.causal && chance(bench, 2) ? rng_integer(&bench->rng, 1, 150) : 0;
    if (form_of(bench))
        args.head_dim = form_of(bench)->head_dim;
    else if (!bench->aligned)
        args.head_dim = bench_size(bench, chance(bench, 8) ? 200 : 30);
    else
        args.head_dim = bench->config.seed < 9 ? 64 << bench->config.seed % 2 : bench_width(bench, 140);
    int64_t kv_heads = bench->config.brief ? 1 : rng_integer(&bench->rng, 1, 2);
    int64_t heads = kv_heads * (bench->config.brief ? 2 : rng_integer(&bench->rng, 1, 3));
    if (!cached && drops_draw(bench))
        args.dropout = dropout_draw(bench);
    int64_t rows = 0;
    int64_t slots = segments_draw(bench, &args, cached, is_biased(bench), &rows);
    args.q = bench_floats(bench, rows, heads * args.head_dim, !bench->config.fast && chance(bench, 4) ? 100 : 1);
    args.k = bench_floats(bench, slots, kv_heads * args.head_dim, 2);
    args.v = bench_floats(bench, slots, kv_heads * args.head_dim, 2);
    if (is_biased(bench))
        args.bias = bias_draw(bench, heads);
    attention_run(bench, &args);
    return args;
}

/* Fills the rest of each segment's last page with NaN. `keys` lie on the host. */
static void pages_spoil(Bench *bench, const AttentionMetadata *keys, Tensor cache)
{
    size_t size = (size_t)(cache.columns * dtype_size(cache.dtype));
    const void *spoilt = memset(pool_alloc(bench->pool, 1, size), 0xff, size);
    for (int64_t i = 0; i < keys->segments.rows; i++)
        for (int64_t key = segment_at(keys, i).keys; key % keys->kv_block_size; key++)
            backend_upload(bench->backend,
                           tensor_slice_rows(cache, (Range){key_row(keys, segment_at(keys, i), key), 1}), spoilt);
}

/* A pass of an engine, on the host: sequences that add one row to their caches, and mostly a last that adds more. */
static AttentionMetadata decoding_draw(Bench *bench)
{
    AttentionMetadata keys = {tensor_shape(DTYPE_I32, rng_integer(&bench->rng, 1, 3), 4)};
    Segment *segments = keys.segments.data = POOL_NEW(bench->pool, Segment, keys.segments.rows);
    keys.kv_block_size = chance(bench, 2) ? 16 : rng_integer(&bench->rng, 1, 40);
    int64_t slots = 0;
    for (int32_t i = 0; i < keys.segments.rows; i++) {
        int64_t count = i == 0 && bench->config.seed % 2 ? rng_integer(&bench->rng, 250, 700) : bench_size(bench, 100);
        int64_t rows = i && i == keys.segments.rows - 1 ? rng_integer(&bench->rng, 1, min_i64(count, 7)) : 1;
        segments[i] =
            (Segment){.first_row = i, .rows = (int32_t)rows, .first_key = (int32_t)slots, .keys = (int32_t)count};
        slots += round_up(count, keys.kv_block_size);
        keys.max_keys = max_i64(keys.max_keys, count);
    }
    keys.block_table = tensor_shape(DTYPE_I32, slots / keys.kv_block_size, 1);
    int32_t *pages = keys.block_table.data = POOL_NEW(bench->pool, int32_t, keys.block_table.rows);
    for (int64_t i = 0; i < keys.block_table.rows; i++)
        pages[i] = (int32_t)random_permute(bench->rng.key, (uint64_t)keys.block_table.rows, (uint64_t)i);
    return keys;
}

static void decoding_attend(Bench *bench)
{
    AttentionMetadata host = decoding_draw(bench);
    AttentionArgs args = {.metadata = host, .causal = true, .scale = 0.3f};
    args.metadata.segments = bench_given(bench, host.segments, host.segments.data);
    args.metadata.block_table = bench_given(bench, host.block_table, host.block_table.data);
    args.sliding_window = chance(bench, 3) ? rng_integer(&bench->rng, 1, 400) : 0;
    if (form_of(bench))
        args.head_dim = form_of(bench)->head_dim;
    else
        args.head_dim =
            bench->aligned && bench->config.seed < 6 ? 64 << bench->config.seed % 2 : bench_width(bench, 140);
    int64_t kv_heads = rng_integer(&bench->rng, 1, 2);
    int64_t heads = kv_heads * (bench->config.seed == 6   ? 43
                                : bench->config.seed == 8 ? 19
                                                          : rng_integer(&bench->rng, 1, 6));
    Segment last = segment_at(&host, host.segments.rows - 1);
    args.q = bench_floats(bench, last.first_row + last.rows, heads * args.head_dim, 1);
    args.k = bench_floats(bench, host.block_table.rows * host.kv_block_size, kv_heads * args.head_dim, 2);
    args.v = bench_floats(bench, args.k.rows, args.k.columns, 2);
    if (is_biased(bench))
        args.bias = bias_draw(bench, heads);
    pages_spoil(bench, &host, args.k);
    pages_spoil(bench, &host, args.v);
    attention_run(bench, &args);
}

void attention_forward_case(Bench *bench)
{
    const AttentionVariant *form = form_of(bench);
    attention_draw(bench, form ? form->paged : chance(bench, 2));
    if (!form || form->paged)
        decoding_attend(bench);
}

void attention_backward_case(Bench *bench)
{
    AttentionBackwardArgs args = {.forward = attention_draw(bench, false)};
    AttentionArgs *forward = &args.forward;
    /* A gradient is a small difference of terms that depend on `out`, so both back ends must start from the same. */
    if (bench->config.fast)
        forward->out = bench_floats(bench, forward->q.rows, forward->q.columns, 1);
    args.d_out = bench_floats(bench, forward->q.rows, forward->q.columns, 1);
    args.d_q = bench_floats(bench, forward->q.rows, forward->q.columns, 1);
    args.d_k = bench_floats(bench, forward->k.rows, forward->k.columns, 1);
    args.d_v = bench_floats(bench, forward->k.rows, forward->k.columns, 1);
    if (forward->bias.table.data && bench->config.seed % 7)
        args.d_bias = bench_statistics(bench, forward->q.rows, tensor_numel(forward->bias.table), 0, 1);
    forward->workspace =
        bench_workspace(bench, bench->backend->kernels.attention_workspace(bench->backend, forward, true));
    kernel_attention_backward(bench->backend, &args);
}
