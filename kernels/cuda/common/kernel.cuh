/* What most CUDA kernels are made of: launches, vectorised loads and stores, and warp and block reductions. One
 * source serves both numerics. It computes in fp32, over elements of type T that it loads N at a time. With floats
 * and N = 1, a warp's lanes are the reference's 32 lanes of a sum. */
#pragma once

#include <type_traits>

#include "kernels/cuda/common/hardware.cuh"
#include "kernels/cuda/cuda.h"

constexpr int WARP = 32;
constexpr int THREADS = 256;
constexpr int WARPS = THREADS / WARP;
constexpr int DEFAULT_SHARED_BYTES = 48 * KIB; /* a kernel must opt in to more */

struct Launch {
    int64_t blocks; /* gridDim.x */
    int64_t grid_y = 1;
    int threads = THREADS;
    size_t shared_bytes = 0;
};

/* Launches on the compute stream. `doing` is for the message if that fails. */
template <typename... Parameters, typename... Arguments>
void kernel_launch(const Backend *backend, const char *doing, void (*kernel)(Parameters...), Launch launch,
                   const Arguments &...arguments)
{
    if (!launch.blocks || !launch.grid_y)
        return;
    ASSERT(launch.blocks <= INT32_MAX);
    if (launch.shared_bytes > DEFAULT_SHARED_BYTES)
        gpu_check(cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       (int)launch.shared_bytes),
                  doing);
    kernel_enqueue(kernel, dim3((unsigned)launch.blocks, (unsigned)launch.grid_y), launch.threads, launch.shared_bytes,
                   gpu_of(backend)->streams[STREAM_COMPUTE], arguments...);
    gpu_check(cudaGetLastError(), doing);
}

#define LAUNCH(backend, kernel, ...) kernel_launch(backend, "launching " #kernel, kernel, __VA_ARGS__)

struct Bf16 {
    uint16_t bits;
};

struct F16 {
    uint16_t bits;
};

struct Fp8 {
    uint8_t bits;
};

template <typename T> constexpr bool IS_EXACT = std::is_same_v<T, float>;

/* These N elements are loaded and stored as one, or in parts of 16 bytes. */
template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T at[N];
};

template <int N> using Floats = Pack<float, N>;

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared
#define FOR_EACH(index, count) \
    UNROLLED                   \
    for (int index = 0; (index) < (count); (index)++)
// NOLINTEND(bugprone-macro-parentheses)

DEVICE float upcast(float value)
{
    return value;
}

DEVICE float upcast(Bf16 value)
{
    return bf16_to_float(value.bits);
}

DEVICE float upcast(F16 value)
{
    return f16_upcast(value.bits);
}

DEVICE float upcast(int8_t value)
{
    return value;
}

/* The result lacks the element's scale. */
DEVICE float upcast(Fp8 value)
{
    return f16_upcast(fp8_as_f16(value.bits)) * (float)FP8_GAIN;
}

template <int N> DEVICE Floats<N> load(const float *from)
{
    return global_load(reinterpret_cast<const Floats<N> *>(from));
}

template <int N> DEVICE void store(float *to, Floats<N> values)
{
    global_store(reinterpret_cast<Floats<N> *>(to), values);
}

template <int N> DEVICE Floats<N> load(const Bf16 *from)
{
    Floats<N> values;
    if constexpr (N == 1) {
        values.at[0] = bf16_to_float(global_load(&from->bits));
    } else {
        auto pairs = global_load(reinterpret_cast<const Pack<uint32_t, N / 2> *>(from));
        FOR_EACH (i, N)
            values.at[i] = float_from_bits(i % 2 ? pairs.at[i / 2] & 0xffff0000u : pairs.at[i / 2] << 16);
    }
    return values;
}

/* This is for the types that are only ever read: f16, int8 and FP8. */
template <int N, typename T>
requires(std::is_same_v<T, F16> || sizeof(T) == 1) DEVICE Floats<N> load(const T *from)
{
    auto stored = global_load(reinterpret_cast<const Pack<T, N> *>(from));
    Floats<N> values;
    FOR_EACH (i, N)
        values.at[i] = upcast(stored.at[i]);
    return values;
}

template <int N> DEVICE void store(Bf16 *to, Floats<N> values)
{
    if constexpr (N == 1) {
        global_store(&to->bits, (uint16_t)bf16_pair(values.at[0], 0.0f));
    } else {
        Pack<uint32_t, N / 2> pairs;
        FOR_EACH (i, N / 2)
            pairs.at[i] = bf16_pair(values.at[2 * i], values.at[2 * i + 1]);
        global_store(reinterpret_cast<Pack<uint32_t, N / 2> *>(to), pairs);
    }
}

template <typename T> DEVICE float load_one(const T *from)
{
    return load<1>(from).at[0];
}

template <typename T> DEVICE void store_one(T *to, float value)
{
    store(to, Floats<1>{{value}});
}

/* Near the end of a row only `count` elements remain, or none. The others read as `fill` and are not written. */
template <int N, typename T> DEVICE Floats<N> load_some(const T *from, int64_t count, float fill = 0.0f)
{
    if (count >= N)
        return load<N>(from);
    Floats<N> values;
    FOR_EACH (i, N)
        values.at[i] = i < count ? load_one(from + i) : fill;
    return values;
}

template <int N, typename T> DEVICE void store_some(T *to, Floats<N> values, int64_t count)
{
    if (count >= N) {
        store(to, values);
        return;
    }
    FOR_EACH (i, N)
        if (i < count)
            store_one(to + i, values.at[i]);
}

template <typename T> DEVICE T *element(const Tensor &tensor, int64_t row, int64_t column = 0)
{
    return static_cast<T *>(tensor.data) + row * tensor.stride + column;
}

/* Makes the tensor's type a compile-time constant, so that the address arithmetic for other types falls away. */
template <typename T> DEVICE Tensor panels_typed(Tensor tensor)
{
    if constexpr (std::is_same_v<T, Fp8>)
        tensor.dtype = DTYPE_FP8;
    else if constexpr (std::is_same_v<T, int8_t>)
        tensor.dtype = DTYPE_I8;
    else
        tensor.dtype = DTYPE_F32;
    return tensor;
}

template <typename T> DEVICE const T *panel_element(const Tensor &tensor, int64_t row, int64_t column)
{
    return static_cast<const T *>(tensor.data) + panel_offset(panels_typed<T>(tensor), row, column);
}

/* Loads one column of N neighbouring rows, as weight_value gives them. */
template <int N, typename T> DEVICE Floats<N> panel_load_values(const Tensor &tensor, int64_t row, int64_t column)
{
    Floats<N> values = load<N>(panel_element<T>(tensor, row, column));
    if constexpr (sizeof(T) == 1) {
        Floats<N> scales = load<N>(panel_scale(panels_typed<T>(tensor), row, column));
        FOR_EACH (i, N)
            values.at[i] *= scales.at[i];
    }
    return values;
}

/* The same, as weight_at gives them. */
template <int N, typename T> DEVICE Floats<N> panel_load(const Tensor &tensor, int64_t row, int64_t column)
{
    if constexpr (std::is_same_v<T, int8_t>)
        return load<N>(panel_element<T>(tensor, row, column));
    else
        return panel_load_values<N, T>(tensor, row, column);
}

/* Returns whether every row starts on 16 bytes. */
inline bool is_aligned(Tensor tensor)
{
    int64_t row_bytes = tensor.rows > 1 ? tensor.stride * dtype_size(tensor.dtype) : 0;
    return (uintptr_t)tensor.data % 16 == 0 && row_bytes % 16 == 0;
}

template <typename... Tensors> bool are_aligned(Tensors... tensors)
{
    return (is_aligned(tensors) && ...);
}

/* Returns whether every row is aligned, and consists of whole chunks of 8 elements. */
template <typename... Tensors> bool are_in_chunks(Tensors... tensors)
{
    return ((is_aligned(tensors) && tensors.columns % 8 == 0) && ...);
}

/* This tag tells a generic lambda the element type, and how many elements a thread loads at a time. */
template <typename T, int N> struct Packing {
};

/* Calls `run` with the packing that suits the tensors. */
template <int WIDEST_FLOATS, typename Run> void dispatch_packing(DType dtype, bool aligned, Run run)
{
    ASSERT(dtype == DTYPE_F32 || dtype == DTYPE_BF16);
    if (dtype == DTYPE_BF16 && aligned)
        run(Packing<Bf16, 8>{});
    else if (dtype == DTYPE_BF16)
        run(Packing<Bf16, 1>{});
    else if (aligned)
        run(Packing<float, WIDEST_FLOATS>{});
    else
        run(Packing<float, 1>{});
}

/* Calls `run` with a value of the element type of a tensor in panels. */
template <typename Run> void dispatch_stored_type(const Tensor &tensor, Run run)
{
    switch (tensor.dtype) {
    case DTYPE_BF16:
        return run(Bf16{});
    case DTYPE_F16:
        return run(F16{});
    case DTYPE_I8:
        return run(int8_t{});
    case DTYPE_FP8:
        return run(Fp8{});
    default:
        return run(float{});
    }
}

/* These are values of WIDEST_FLOATS. Kernels that sum along rows load floats singly, to keep the reference's order. */
constexpr int ELEMENTWISE_FLOATS = 4;
constexpr int ROW_SUM_FLOATS = 1;

DEVICE int lane_index()
{
    return (int)(threadIdx.x % WARP);
}

DEVICE int warp_index()
{
    return (int)(threadIdx.x / WARP);
}

/* Returns the thread's index in a grid of blocks of THREADS. */
DEVICE int64_t thread_index()
{
    return (int64_t)blockIdx.x * THREADS + threadIdx.x;
}

/* A piece is up to N elements of a row. `count` elements remain from `column` to the end of the row. */
struct Piece {
    int64_t row, column, count;
};

template <int N> HOST_DEVICE int64_t piece_count(const Tensor &tensor)
{
    return tensor.rows * ceil_div(tensor.columns, N);
}

template <int N> DEVICE Piece piece_at(const Tensor &tensor, int64_t index)
{
    int64_t pieces_per_row = ceil_div(tensor.columns, N);
    int64_t row = index / pieces_per_row;
    int64_t column = (index - row * pieces_per_row) * N;
    return {row, column, row < tensor.rows ? tensor.columns - column : 0};
}

/* Plans a thread for each piece. The last block's spare threads find a piece with a count of 0. */
template <int N> Launch over_pieces(Tensor tensor)
{
    return {ceil_div(piece_count<N>(tensor), THREADS)};
}

/* Sums over each group of LANES neighbouring lanes, in the reference's binary tree. All of them get the result. */
template <int LANES = WARP, typename Value> DEVICE Value warp_reduce_sum(Value value)
{
    UNROLLED
    for (int half = LANES / 2; half > 0; half /= 2)
        value += warp_shuffle_xor(value, half);
    return value;
}

template <int LANES = WARP> DEVICE float warp_reduce_max(float value)
{
    UNROLLED
    for (int half = LANES / 2; half > 0; half /= 2)
        value = larger_of(value, warp_shuffle_xor(value, half));
    return value;
}

/* The lanes that join take the next positions of a list, in their order. Returns this lane's position, and lengthens
 * the list. */
DEVICE int warp_compact_index(bool joins, int &length)
{
    uint32_t joining = warp_ballot(joins);
    int position = length + popcount(joining & ((1u << lane_index()) - 1));
    length += popcount(joining);
    return position;
}

/* Every thread gives its warp's value, and gets those of all warps. Launch with a Pack of WARPS values in shared
 * memory. */
template <typename Value> DEVICE Pack<Value, WARPS> block_gather_warps(Value of_this_warp)
{
    auto &shared = shared_memory<Pack<Value, WARPS>>();
    block_sync();
    if (lane_index() == 0)
        shared.at[warp_index()] = of_this_warp;
    block_sync();
    return shared;
}

template <typename Value> DEVICE Value block_reduce_sum(Value value)
{
    Pack<Value, WARPS> sums = block_gather_warps(warp_reduce_sum(value));
    Value total = 0;
    FOR_EACH (warp, WARPS)
        total += sums.at[warp];
    return total;
}

constexpr float LOG2_E = 1.44269504f;

template <typename T> DEVICE float exponential(float x)
{
    return IS_EXACT<T> ? portable_expf(x) : fast_exp2(x * LOG2_E);
}

/* Scaling by a power of two is exact, so this is the reference's rounding. */
DEVICE int64_t to_fixed_point(float chain)
{
    return llrintf(chain * (float)(1.0 / GRADIENT_RESOLUTION));
}

DEVICE void accumulator_add_atomic(const GradientAccumulator &accumulator, int64_t offset, float chain)
{
    if (fabsf(chain) < accumulator.limit)
        atomic_add(static_cast<int64_t *>(accumulator.sums.data) + offset, to_fixed_point(chain));
    else
        atomic_max(accumulator.overflow, offset + 1);
}

/* Returns the rows of a gradient block. The blocks are numbered through all sequences of the tensor. */
DEVICE Range gradient_block_by_index(const Tensor &activations, int index)
{
    int blocks_per_sequence = (int)ceil_div(activations.length, GRADIENT_BLOCK_ROWS);
    int position = index % blocks_per_sequence * GRADIENT_BLOCK_ROWS;
    return {index / blocks_per_sequence * activations.length + position,
            min_i64(GRADIENT_BLOCK_ROWS, activations.length - position)};
}
