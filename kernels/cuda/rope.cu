/* Rotary position embeddings (RoPE). */
#include "kernels/cuda/common/kernel.cuh"

/* `halves` is only a shape: [tokens * heads, rotary_dim / 2]. */
template <typename T, int N> KERNEL(THREADS, 1) rope_kernel(BY_VALUE RopeArgs args, BY_VALUE Tensor halves, int heads)
{
    auto [index, column, count] = piece_at<N>(halves, thread_index());
    if (!count)
        return;
    int64_t token = index / heads;
    int64_t half = halves.columns;
    const float *angles = element<float>(args.cos_sin_cache, index_at(args.positions, token), column);
    T *x = element<T>(args.x, token, (index - token * heads) * args.head_dim + column);
    Floats<N> cosines = load<N>(angles);
    Floats<N> sines = load<N>(angles + half);
    Floats<N> first = load<N>(x);
    Floats<N> second = load<N>(x + half);
    FOR_EACH (i, N) {
        float sine = args.inverse ? -sines.at[i] : sines.at[i];
        float rotated = first.at[i] * cosines.at[i] - second.at[i] * sine;
        second.at[i] = second.at[i] * cosines.at[i] + first.at[i] * sine;
        first.at[i] = rotated;
    }
    store(x, first);
    store(x + half, second);
}

void cuda_rope(Backend *backend, const RopeArgs *args)
{
    int heads = (int)(args->x.columns / args->head_dim);
    Tensor halves = tensor_shape(args->x.dtype, args->x.rows * heads, args->cos_sin_cache.columns / 2);
    bool aligned = are_aligned(args->x, args->cos_sin_cache) && halves.columns % 8 == 0 && args->head_dim % 8 == 0;
    dispatch_packing<ELEMENTWISE_FLOATS>(args->x.dtype, aligned, [&]<typename T, int N>(Packing<T, N>) {
        LAUNCH(backend, (rope_kernel<T, N>), over_pieces<N>(halves), *args, halves, heads);
    });
}
