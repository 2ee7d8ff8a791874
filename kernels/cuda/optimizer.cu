/* Kernels over parameters and optimizer state: initialisation, the fingerprint, gradient clipping and AdamW. They
 * give the reference's bits in both numerics. */
#include "kernels/cuda/common/kernel.cuh"

static KERNEL(THREADS, 1) init_normal_kernel(BY_VALUE InitNormalArgs args)
{
    const TensorRegion &region = args.region;
    auto [row, column, count] = piece_at<1>(region.values, thread_index());
    if (!count)
        return;
    uint64_t row_key = random_bits(region.key, (uint64_t)(region.first_row + row));
    float normal = random_normal(row_key, (uint64_t)(region.first_column + column));
    store_one(element<float>(region.values, row, column), fmaf(normal, args.init_std, args.mean));
}

void cuda_init_normal(Backend *backend, const InitNormalArgs *args)
{
    LAUNCH(backend, init_normal_kernel, over_pieces<1>(args->region.values), *args);
}

/* Plans a grid-stride loop for a sum over a whole tensor. It has just enough blocks to fill the GPU, since each ends
 * with atomics on the same address. */
template <int N> static Launch grid_stride_launch(const Backend *backend, Tensor tensor)
{
    int64_t blocks = min_i64(over_pieces<N>(tensor).blocks, 8 * (int64_t)gpu_of(backend)->sm_count);
    return {.blocks = blocks, .grid_y = 1, .threads = THREADS, .shared_bytes = sizeof(Pack<uint64_t, WARPS>)};
}

#define FOR_ALL_PIECES(index, tensor) \
    for (int64_t index = thread_index(); (index) < piece_count<N>(tensor); (index) += (int64_t)gridDim.x * THREADS)

static DEVICE void block_add(int64_t *total, uint64_t value)
{
    uint64_t sum = block_reduce_sum(value);
    if (threadIdx.x == 0)
        atomic_add(total, (int64_t)sum);
}

template <int N> KERNEL(THREADS, 1) fingerprint_kernel(BY_VALUE FingerprintArgs args)
{
    const TensorRegion &region = args.region;
    uint64_t sum = 0;
    FOR_ALL_PIECES (index, region.values) {
        auto [row, column, count] = piece_at<N>(region.values, index);
        Floats<N> values = load_some<N>(element<float>(region.values, row, column), count);
        uint64_t row_key = random_bits(region.key, (uint64_t)(region.first_row + row));
        FOR_EACH (i, N)
            sum += i < count ? element_fingerprint(row_key, region.first_column + column + i, values.at[i]) : 0;
    }
    block_add(reinterpret_cast<int64_t *>(args.sum), sum);
}

void cuda_fingerprint(Backend *backend, const FingerprintArgs *args)
{
    if (is_aligned(args->region.values))
        LAUNCH(backend, fingerprint_kernel<8>, grid_stride_launch<8>(backend, args->region.values), *args);
    else
        LAUNCH(backend, fingerprint_kernel<1>, grid_stride_launch<1>(backend, args->region.values), *args);
}

/* Loads a gradient's int64 or fp32 elements. */
template <int N, typename G> DEVICE Pack<G, N> gradient_load(const G *from, int64_t count)
{
    if (count >= N)
        return global_load(reinterpret_cast<const Pack<G, N> *>(from));
    Pack<G, N> values;
    FOR_EACH (i, N)
        values.at[i] = i < count ? global_load(from + i) : 0;
    return values;
}

/* Calls `run` with the packing that suits a gradient. */
template <typename Run> static void dispatch_gradient_packing(DType dtype, bool aligned, Run run)
{
    if (dtype == DTYPE_I64 && aligned)
        run(Packing<int64_t, 4>{});
    else if (dtype == DTYPE_I64)
        run(Packing<int64_t, 1>{});
    else if (aligned)
        run(Packing<float, 4>{});
    else
        run(Packing<float, 1>{});
}

/* The gradient is one row. The limbs are left for limbs_carry_kernel. */
template <typename G, int N> KERNEL(THREADS, 1) sum_squares_kernel(BY_VALUE SumSquaresArgs args)
{
    WideSum sum = {};
    int64_t overflow = 0;
    FOR_ALL_PIECES (index, args.gradient) {
        Pack<G, N> values =
            gradient_load<N>(element<G>(args.gradient, 0, index * N), args.gradient.columns - index * N);
        FOR_EACH (i, N) {
            if constexpr (std::is_same_v<G, int64_t>)
                wide_sum_add_square(&sum, values.at[i]);
            else if (fabsf(values.at[i]) < (float)(0x1p63 * GRADIENT_RESOLUTION))
                wide_sum_add_square(&sum, to_fixed_point(values.at[i]));
            else
                overflow = args.first_offset + index * N + i + 1;
        }
    }
    if (overflow)
        atomic_max(args.overflow, overflow);
    int64_t limbs[SUM_SQUARES_LIMBS] = {};
    wide_sum_store(sum, limbs);
    FOR_EACH (i, SUM_SQUARES_LIMBS)
        block_add(args.limbs + i, (uint64_t)limbs[i]);
}

static KERNEL(1, 1) limbs_carry_kernel(int64_t *limbs)
{
    wide_sum_store(WideSum{}, limbs);
}

void cuda_sum_squares(Backend *backend, const SumSquaresArgs *given)
{
    SumSquaresArgs args = *given;
    args.gradient = tensor_flatten(args.gradient);
    dispatch_gradient_packing(args.gradient.dtype, is_aligned(args.gradient), [&]<typename G, int N>(Packing<G, N>) {
        LAUNCH(backend, (sum_squares_kernel<G, N>), grid_stride_launch<N>(backend, args.gradient), args);
    });
    LAUNCH(backend, limbs_carry_kernel, Launch{1, 1, 1}, args.limbs);
}

static KERNEL(WARP, 1) clip_kernel(BY_VALUE ClipGradientNormArgs args)
{
    const int64_t *totals = element<int64_t>(args.totals, 0);
    bool overflowed = false;
    for (int64_t i = SUM_SQUARES_LIMBS + lane_index(); i < args.totals.columns; i += WARP)
        overflowed |= global_load(totals + i) != 0;
    bool diverged = warp_ballot(overflowed) != 0;
    if (lane_index() == 0)
        *args.result = clip_result_compute(totals, args.max_norm, diverged);
}

void cuda_clip_gradient_norm(Backend *backend, const ClipGradientNormArgs *args)
{
    LAUNCH(backend, clip_kernel, Launch{1, 1, WARP}, *args);
}

/* Returns the fingerprint of N neighbours in a row of the weights and of both moments. */
template <int N>
DEVICE uint64_t state_fingerprint(const StateFingerprint &region, const Floats<N> (&tensors)[3], int64_t row,
                                  int64_t column)
{
    uint64_t sum = 0;
    FOR_EACH (t, 3) {
        uint64_t row_key = random_bits(region.keys[t], (uint64_t)(region.first_row + row));
        FOR_EACH (i, N)
            sum += element_fingerprint(row_key, region.first_column + column + i, tensors[t].at[i]);
    }
    return sum;
}

/* One fused pass scales the gradient, updates the weights and moments, downcasts the weights, and takes the
 * fingerprint. N divides the length of a row. */
template <typename G, int N> KERNEL(THREADS, 4) adamw_kernel(BY_VALUE AdamwArgs args)
{
    constexpr bool IN_INTEGERS = std::is_same_v<G, int64_t>;
    const Tensor *tensors_in_memory[] = {&args.weights, &args.first_moment, &args.second_moment};
    bool diverged = args.clip->diverged;
    double scale = IN_INTEGERS ? args.clip->scale : args.clip->scale * (1.0 / GRADIENT_RESOLUTION);
    uint64_t sum = 0;
    FOR_ALL_PIECES (index, args.weights) {
        auto *sums = reinterpret_cast<Pack<G, N> *>(element<G>(args.gradient, 0, index * N));
        Pack<G, N> gradient = global_load(sums);
        Floats<N> state[3];
        FOR_EACH (t, 3)
            state[t] = load<N>(element<float>(*tensors_in_memory[t], 0, index * N));
        if (IN_INTEGERS)
            global_store(sums, Pack<G, N>{});
        if (!diverged) {
            FOR_EACH (i, N)
                adamw_element(&args.factors, (float)((double)gradient.at[i] * scale), &state[0].at[i], &state[1].at[i],
                              &state[2].at[i]);
            FOR_EACH (t, 3)
                store(element<float>(*tensors_in_memory[t], 0, index * N), state[t]);
            if (args.weights_bf16.data)
                store(element<Bf16>(args.weights_bf16, 0, index * N), state[0]);
        }
        if (args.fingerprint.sum) {
            Piece piece = piece_at<N>(args.weights, index);
            sum += state_fingerprint(args.fingerprint, state, piece.row, piece.column);
        }
    }
    if (args.fingerprint.sum)
        block_add(reinterpret_cast<int64_t *>(args.fingerprint.sum), sum);
}

void cuda_adamw(Backend *backend, const AdamwArgs *args)
{
    bool aligned = args->weights.columns % 4 == 0 &&
                   are_aligned(tensor_flatten(args->weights), tensor_flatten(args->first_moment),
                               tensor_flatten(args->second_moment), tensor_flatten(args->gradient),
                               tensor_flatten(args->weights_bf16));
    dispatch_gradient_packing(args->gradient.dtype, aligned, [&]<typename G, int N>(Packing<G, N>) {
        LAUNCH(backend, (adamw_kernel<G, N>), grid_stride_launch<N>(backend, args->weights), *args);
    });
}
