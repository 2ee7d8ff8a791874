/* Kernels over the training state: initialisation, the fingerprint, clipping and AdamW. They give the reference's bits
 * in both numerics. */
#include "kernels/cuda/kernel.cuh"

static KERNEL(THREADS, 1) values_draw(BY_VALUE InitNormalArgs args)
{
    const TensorRegion &patch = args.region;
    auto [row, column, count] = piece_at<1>(patch.values, thread_index());
    if (!count)
        return;
    uint64_t row_key = random_bits(patch.key, (uint64_t)(patch.first_row + row));
    float normal = random_normal(row_key, (uint64_t)(patch.first_column + column));
    store_one(element<float>(patch.values, row, column), fmaf(normal, args.init_std, args.mean));
}

void cuda_initialise(Backend *backend, const InitNormalArgs *args)
{
    LAUNCH(backend, values_draw, over_pieces<1>(args->region.values), *args);
}

/* For a sum over a whole tensor: just enough blocks to fill the GPU, since each ends with atomics on the same address.
 */
template <int N> static Launch over_all(const Backend *backend, Tensor tensor)
{
    int64_t blocks = min_i64(over_pieces<N>(tensor).blocks, 8 * (int64_t)gpu_of(backend)->processors);
    return {.blocks = blocks, .layers = 1, .threads = THREADS, .shared_bytes = sizeof(Pack<uint64_t, WARPS>)};
}

#define FOR_ALL_PIECES(index, tensor) \
    for (int64_t index = thread_index(); (index) < piece_count<N>(tensor); (index) += (int64_t)gridDim.x * THREADS)

static DEVICE void block_add(int64_t *total, uint64_t value)
{
    uint64_t sum = block_sum(value);
    if (threadIdx.x == 0)
        atomic_add(total, (int64_t)sum);
}

template <int N> KERNEL(THREADS, 1) values_mix(BY_VALUE FingerprintArgs args)
{
    const TensorRegion &patch = args.region;
    uint64_t sum = 0;
    FOR_ALL_PIECES (index, patch.values) {
        auto [row, column, count] = piece_at<N>(patch.values, index);
        Floats<N> values = load_some<N>(element<float>(patch.values, row, column), count);
        uint64_t row_key = random_bits(patch.key, (uint64_t)(patch.first_row + row));
        FOR_EACH (i, N)
            sum += i < count ? element_fingerprint(row_key, patch.first_column + column + i, values.at[i]) : 0;
    }
    block_add(reinterpret_cast<int64_t *>(args.sum), sum);
}

void cuda_fingerprint(Backend *backend, const FingerprintArgs *args)
{
    if (is_aligned(args->region.values))
        LAUNCH(backend, values_mix<8>, over_all<8>(backend, args->region.values), *args);
    else
        LAUNCH(backend, values_mix<1>, over_all<1>(backend, args->region.values), *args);
}

/* Of a gradient's integers or floats. */
template <int N, typename G> DEVICE Pack<G, N> gradient_load(const G *from, int64_t count)
{
    if (count >= N)
        return global_load(reinterpret_cast<const Pack<G, N> *>(from));
    Pack<G, N> values;
    FOR_EACH (i, N)
        values.at[i] = i < count ? global_load(from + i) : 0;
    return values;
}

/* Calls `run` with the form that suits a gradient. */
template <typename Run> static void gradient_form_choose(DType dtype, bool aligned, Run run)
{
    if (dtype == DTYPE_I64)
        aligned ? run(Form<int64_t, 4>{}) : run(Form<int64_t, 1>{});
    else
        aligned ? run(Form<float, 4>{}) : run(Form<float, 1>{});
}

/* The gradient is one row. The limbs are left for limbs_carry. */
template <typename G, int N> KERNEL(THREADS, 1) squares_add(BY_VALUE SumSquaresArgs args)
{
    WideSum sum = {};
    int64_t fault = 0;
    FOR_ALL_PIECES (index, args.gradient) {
        Pack<G, N> values =
            gradient_load<N>(element<G>(args.gradient, 0, index * N), args.gradient.columns - index * N);
        FOR_EACH (i, N) {
            if constexpr (std::is_same_v<G, int64_t>)
                wide_sum_add_square(&sum, values.at[i]);
            else if (fabsf(values.at[i]) < (float)(0x1p63 * GRADIENT_RESOLUTION))
                wide_sum_add_square(&sum, gradient_steps(values.at[i]));
            else
                fault = args.first_offset + index * N + i + 1;
        }
    }
    if (fault)
        atomic_max(args.overflow, fault);
    int64_t limbs[SUM_SQUARES_LIMBS] = {};
    wide_sum_store(sum, limbs);
    FOR_EACH (i, SUM_SQUARES_LIMBS)
        block_add(args.limbs + i, (uint64_t)limbs[i]);
}

static KERNEL(1, 1) limbs_carry(int64_t *limbs)
{
    wide_sum_store(WideSum{}, limbs);
}

void cuda_square_sum(Backend *backend, const SumSquaresArgs *given)
{
    SumSquaresArgs args = *given;
    args.gradient = tensor_flatten(args.gradient);
    gradient_form_choose(args.gradient.dtype, is_aligned(args.gradient), [&]<typename G, int N>(Form<G, N>) {
        LAUNCH(backend, (squares_add<G, N>), over_all<N>(backend, args.gradient), args);
    });
    LAUNCH(backend, limbs_carry, Launch{1, 1, 1}, args.limbs);
}

static KERNEL(WARP, 1) verdict_reach(BY_VALUE ClipGradientNormArgs args)
{
    const int64_t *totals = element<int64_t>(args.totals, 0);
    bool faulted = false;
    for (int64_t i = SUM_SQUARES_LIMBS + lane_index(); i < args.totals.columns; i += WARP)
        faulted |= global_load(totals + i) != 0;
    bool diverged = warp_ballot(faulted) != 0;
    if (lane_index() == 0)
        *args.result = verdict_of(totals, args.max_norm, diverged);
}

void cuda_clip(Backend *backend, const ClipGradientNormArgs *args)
{
    LAUNCH(backend, verdict_reach, Launch{1, 1, WARP}, *args);
}

/* The fingerprint's share of N neighbours in a row of the weights and of both moments. */
template <int N>
DEVICE uint64_t state_mix(const StateFingerprint &place, const Floats<N> (&tensors)[3], int64_t row, int64_t column)
{
    uint64_t sum = 0;
    FOR_EACH (t, 3) {
        uint64_t row_key = random_bits(place.keys[t], (uint64_t)(place.first_row + row));
        FOR_EACH (i, N)
            sum += element_fingerprint(row_key, place.first_column + column + i, tensors[t].at[i]);
    }
    return sum;
}

/* One pass scales the gradient, updates weights and moments, narrows the weights, and takes the fingerprint. N divides
 * the length of a row. */
template <typename G, int N> KERNEL(THREADS, 4) weights_update(BY_VALUE AdamwArgs args)
{
    constexpr bool IN_INTEGERS = std::is_same_v<G, int64_t>;
    const Tensor *places[] = {&args.weights, &args.first_moment, &args.second_moment};
    bool diverged = args.clip->diverged;
    double scale = IN_INTEGERS ? args.clip->scale : args.clip->scale * (1.0 / GRADIENT_RESOLUTION);
    uint64_t sum = 0;
    FOR_ALL_PIECES (index, args.weights) {
        auto *sums = reinterpret_cast<Pack<G, N> *>(element<G>(args.gradient, 0, index * N));
        Pack<G, N> gradient = global_load(sums);
        Floats<N> state[3];
        FOR_EACH (t, 3)
            state[t] = load<N>(element<float>(*places[t], 0, index * N));
        if (IN_INTEGERS)
            global_store(sums, Pack<G, N>{});
        if (!diverged) {
            FOR_EACH (i, N)
                adamw_element(&args.factors, (float)((double)gradient.at[i] * scale), &state[0].at[i], &state[1].at[i],
                              &state[2].at[i]);
            FOR_EACH (t, 3)
                store(element<float>(*places[t], 0, index * N), state[t]);
            if (args.weights_bf16.data)
                store(element<Bf16>(args.weights_bf16, 0, index * N), state[0]);
        }
        if (args.fingerprint.sum) {
            Piece piece = piece_at<N>(args.weights, index);
            sum += state_mix(args.fingerprint, state, piece.row, piece.column);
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
    gradient_form_choose(args->gradient.dtype, aligned, [&]<typename G, int N>(Form<G, N>) {
        LAUNCH(backend, (weights_update<G, N>), over_all<N>(backend, args->weights), *args);
    });
}
