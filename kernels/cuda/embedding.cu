/* The embedding lookup, and its gradient. */
#include "kernels/cuda/common/kernel.cuh"

template <typename T, int N> KERNEL(THREADS, 1) embedding_kernel(BY_VALUE EmbeddingForwardArgs args)
{
    auto [token, column, count] = piece_at<N>(args.out, thread_index());
    if (!count)
        return;
    int64_t row = index_at(args.ids, token) - args.first_id;
    bool held = row >= 0 && row < args.table.rows;
    if (!held && args.keeps_other_rows)
        return;
    Floats<N> values = load_some<N>(element<T>(args.table, held ? row : 0, column), held ? count : 0, -0.0f);
    store_some(element<T>(args.out, token, column), values, count);
}

template <typename Stored> KERNEL(THREADS, 1) embedding_panels_kernel(BY_VALUE EmbeddingForwardArgs args)
{
    auto [token, column, count] = piece_at<1>(args.out, thread_index());
    if (!count)
        return;
    int64_t row = index_at(args.ids, token) - args.first_id;
    bool held = row >= 0 && row < args.table.rows;
    float value = held ? panel_load<1, Stored>(args.table, row, column).at[0] : -0.0f;
    if (std::is_same_v<Stored, int8_t> && held)
        value *= load_one(panel_scale(args.table, row, column));
    if (args.out.dtype == DTYPE_BF16)
        store_one(element<Bf16>(args.out, token, column), value);
    else
        store_one(element<float>(args.out, token, column), value);
}

void cuda_embedding_forward(Backend *backend, const EmbeddingForwardArgs *args)
{
    if (args->table.in_panels) {
        dispatch_stored_type(args->table, [&]<typename T>(T) {
            LAUNCH(backend, embedding_panels_kernel<T>, over_pieces<1>(args->out), *args);
        });
        return;
    }
    dispatch_packing<ELEMENTWISE_FLOATS>(
        args->out.dtype, are_aligned(args->out, args->table), [&]<typename T, int N>(Packing<T, N>) {
            LAUNCH(backend, (embedding_kernel<T, N>), over_pieces<N>(args->out), *args);
        });
}

/* Returns a bit for each of the 32 tokens from `first`, and before `end`, that holds the id. */
static DEVICE uint32_t tokens_holding(const Tensor &ids, int64_t id, int64_t first, int64_t end)
{
    int64_t token = first + lane_index();
    return warp_ballot(token < end && index_at(ids, token) == id);
}

/* Each token has a thread block. The first token in a scope to hold an id sums all that do, in order. The scope is
 * the token's gradient block, or in fast numerics all of `chunk`, so that no two threads add to one float. */
template <typename T, int N>
KERNEL(THREADS, 1)
embedding_backward_kernel(BY_VALUE EmbeddingBackwardArgs args, Range chunk)
{
    int64_t token = chunk.first + blockIdx.x;
    Range scope =
        IS_EXACT<T> ? gradient_block_at(args.d_out, token - token % args.d_out.length % GRADIENT_BLOCK_ROWS) : chunk;
    int64_t id = index_at(args.ids, token);
    int64_t row = id - args.first_id;
    if (row < 0 || row >= args.accumulator.sums.rows)
        return;
    for (int64_t first = scope.first; first < token; first += WARP)
        if (tokens_holding(args.ids, id, first, token))
            return;

    for (int64_t start = warp_index() * WARP * N; start < args.d_out.columns; start += THREADS * N) {
        int64_t column = start + lane_index() * N;
        int64_t count = args.d_out.columns - column;
        Floats<N> chains = {};
        for (int64_t first = token; first < range_end(scope); first += WARP) {
            for (uint32_t found = tokens_holding(args.ids, id, first, range_end(scope)); found; found &= found - 1) {
                Floats<N> terms = load_some<N>(element<T>(args.d_out, first + lowest_set_bit(found), column), count);
                FOR_EACH (i, N)
                    chains.at[i] += terms.at[i];
            }
        }
        if constexpr (IS_EXACT<T>) {
            if (count > 0)
                accumulator_add_atomic(args.accumulator, row * args.accumulator.sums.stride + column, chains.at[0]);
        } else {
            float *sums = element<float>(args.accumulator.sums, row, column);
            Floats<N> before = load_some<N>(sums, count);
            FOR_EACH (i, N)
                chains.at[i] += before.at[i];
            store_some(sums, chains, count);
        }
    }
}

void cuda_embedding_backward(Backend *backend, const EmbeddingBackwardArgs *args)
{
    constexpr int CHUNK_TOKENS = 8192; /* the search for ids grows with its square */
    dispatch_packing<ROW_SUM_FLOATS>(
        args->d_out.dtype, are_aligned(args->d_out, args->accumulator.sums), [&]<typename T, int N>(Packing<T, N>) {
            for (int64_t first = 0; first < args->d_out.rows; first += CHUNK_TOKENS) {
                Range chunk = range_chunk(args->d_out.rows, first, CHUNK_TOKENS);
                LAUNCH(backend, (embedding_backward_kernel<T, N>), Launch{chunk.count}, *args, chunk);
            }
        });
}
