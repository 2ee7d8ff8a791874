/* What most kernels are made of. One source serves both numerics: it computes in floats, over elements of type T that
 * it loads N at a time. With floats and N = 1, a warp's lanes are the reference's 32 lanes of a sum. */
#pragma once

#include <type_traits>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/hardware.cuh"

constexpr int WARP = 32;
constexpr int THREADS = 256;
constexpr int WARPS = THREADS / WARP;
constexpr int PLAIN_SHARED_BYTES = 48 * KIB;

struct Launch {
    int64_t blocks;
    int64_t layers = 1; /* the grid's second dimension */
    int threads = THREADS;
    size_t shared_bytes = 0;
};

template <typename... Parameters, typename... Arguments>
void kernel_launch(const Backend *backend, const char *doing, void (*kernel)(Parameters...), Launch launch,
                   const Arguments &...arguments)
{
    if (!launch.blocks || !launch.layers)
        return;
    ASSERT(launch.blocks <= INT32_MAX);
    if (launch.shared_bytes > PLAIN_SHARED_BYTES)
        gpu_check(cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       (int)launch.shared_bytes),
                  doing);
    kernel_enqueue(kernel, dim3((unsigned)launch.blocks, (unsigned)launch.layers), launch.threads, launch.shared_bytes,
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

/* N elements that move as one, or in pieces of 16 bytes. */
template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T at[N];
};

template <int N> using Floats = Pack<float, N>;

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared
#define FOR_EACH(index, count) \
    UNROLLED                   \
    for (int index = 0; (index) < (count); (index)++)
// NOLINTEND(bugprone-macro-parentheses)

DEVICE float widen(float value)
{
    return value;
}

DEVICE float widen(Bf16 value)
{
    return bf16_to_float(value.bits);
}

DEVICE float widen(F16 value)
{
    return f16_widen(value.bits);
}

DEVICE float widen(int8_t value)
{
    return value;
}

/* Without its scale. */
DEVICE float widen(Fp8 value)
{
    return f16_widen(fp8_as_f16(value.bits)) * (float)FP8_GAIN;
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

/* Of the types that are only ever read. */
template <int N, typename T>
requires(std::is_same_v<T, F16> || sizeof(T) == 1) DEVICE Floats<N> load(const T *from)
{
    auto narrow = global_load(reinterpret_cast<const Pack<T, N> *>(from));
    Floats<N> values;
    FOR_EACH (i, N)
        values.at[i] = widen(narrow.at[i]);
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

/* With a type that is known as the kernel is compiled, the sums for other types fall away. */
template <typename T> DEVICE Tensor panels_typed(Tensor tensor)
{
    tensor.dtype = std::is_same_v<T, Fp8> ? DTYPE_FP8 : std::is_same_v<T, int8_t> ? DTYPE_I8 : DTYPE_F32;
    return tensor;
}

template <typename T> DEVICE const T *panel_element(const Tensor &tensor, int64_t row, int64_t column)
{
    return static_cast<const T *>(tensor.data) + panel_offset(panels_typed<T>(tensor), row, column);
}

/* One column of neighbouring rows, as a product takes them. */
template <int N, typename T> DEVICE Floats<N> panel_load(const Tensor &tensor, int64_t row, int64_t column)
{
    Floats<N> values = load<N>(panel_element<T>(tensor, row, column));
    if constexpr (std::is_same_v<T, Fp8>) {
        Floats<N> scales = load<N>(panel_scale(panels_typed<T>(tensor), row, column));
        FOR_EACH (i, N)
            values.at[i] *= scales.at[i];
    }
    return values;
}

/* Whether every row starts on 16 bytes. */
inline bool is_aligned(Tensor tensor)
{
    return ((uintptr_t)tensor.data | (uintptr_t)(tensor.rows > 1 ? tensor.stride * dtype_size(tensor.dtype) : 0)) %
               16 ==
           0;
}

template <typename... Tensors> bool are_aligned(Tensors... tensors)
{
    return (is_aligned(tensors) && ...);
}

/* Whether every row is aligned, and is whole chunks of 8 elements. */
template <typename... Tensors> bool are_in_chunks(Tensors... tensors)
{
    return ((is_aligned(tensors) && tensors.columns % 8 == 0) && ...);
}

template <typename T, int N> struct Form {
};

/* Calls `run` with the form that suits the tensors. */
template <int WIDEST_FLOATS, typename Run> void form_choose(DType dtype, bool aligned, Run run)
{
    ASSERT(dtype == DTYPE_F32 || dtype == DTYPE_BF16);
    if (dtype == DTYPE_BF16)
        aligned ? run(Form<Bf16, 8>{}) : run(Form<Bf16, 1>{});
    else
        aligned ? run(Form<float, WIDEST_FLOATS>{}) : run(Form<float, 1>{});
}

/* Calls `run` with a value of the type of a tensor in panels. */
template <typename Run> void stored_type_choose(const Tensor &tensor, Run run)
{
    DType dtype = tensor.dtype;
    dtype == DTYPE_BF16  ? run(Bf16{})
    : dtype == DTYPE_F16 ? run(F16{})
    : dtype == DTYPE_I8  ? run(int8_t{})
    : dtype == DTYPE_FP8 ? run(Fp8{})
                         : run(float{});
}

/* For `form_choose`: kernels that sum along rows take floats singly. */
constexpr int POINTWISE = 4;
constexpr int SUMMING = 1;

DEVICE int lane_index()
{
    return (int)(threadIdx.x % WARP);
}

DEVICE int warp_index()
{
    return (int)(threadIdx.x / WARP);
}

/* In a grid of blocks of THREADS. */
DEVICE int64_t thread_index()
{
    return (int64_t)blockIdx.x * THREADS + threadIdx.x;
}

/* A piece of a tensor's row: up to N elements, of the `count` from `column` to the end of the row. */
struct Piece {
    int64_t row, column, count;
};

template <int N> HOST_DEVICE int64_t piece_count(const Tensor &tensor)
{
    return tensor.rows * ceil_div(tensor.columns, N);
}

template <int N> DEVICE Piece piece_at(const Tensor &tensor, int64_t index)
{
    int64_t in_a_row = ceil_div(tensor.columns, N);
    int64_t row = index / in_a_row;
    int64_t column = (index - row * in_a_row) * N;
    return {row, column, row < tensor.rows ? tensor.columns - column : 0};
}

/* A thread for each piece. The last block's spare threads find one with a count of 0. */
template <int N> Launch over_pieces(Tensor tensor)
{
    return {ceil_div(piece_count<N>(tensor), THREADS)};
}

/* The halving tree over neighbouring groups of LANES lanes, whose result all of them get. */
template <int LANES = WARP, typename Value> DEVICE Value lanes_sum(Value value)
{
    UNROLLED
    for (int half = LANES / 2; half > 0; half /= 2)
        value += warp_swap(value, half);
    return value;
}

template <int LANES = WARP> DEVICE float lanes_max(float value)
{
    UNROLLED
    for (int half = LANES / 2; half > 0; half /= 2)
        value = larger_of(value, warp_swap(value, half));
    return value;
}

/* The lanes that join take the next places of a queue, in their order. Gives this lane's, and lengthens the queue. */
DEVICE int warp_queue(bool joins, int &length)
{
    uint32_t joining = warp_ballot(joins);
    int place = length + set_bits(joining & ((1u << lane_index()) - 1));
    length += set_bits(joining);
    return place;
}

/* Every thread gives a value and gets the warps' results. Launch with a Pack of WARPS values in shared memory. */
template <typename Value> DEVICE Pack<Value, WARPS> warps_gather(Value of_this_warp)
{
    auto &shared = shared_memory<Pack<Value, WARPS>>();
    block_sync();
    if (lane_index() == 0)
        shared.at[warp_index()] = of_this_warp;
    block_sync();
    return shared;
}

template <typename Value> DEVICE Value block_sum(Value value)
{
    Pack<Value, WARPS> sums = warps_gather(lanes_sum(value));
    Value total = 0;
    FOR_EACH (warp, WARPS)
        total += sums.at[warp];
    return total;
}

constexpr float LOG2_E = 1.44269504f;

template <typename T> DEVICE float exponential(float x)
{
    return IS_EXACT<T> ? portable_expf(x) : quick_exp2(x * LOG2_E);
}

/* Scaling by a power of two is exact, so this is the reference's rounding. */
DEVICE int64_t gradient_steps(float chain)
{
    return llrintf(chain * (float)(1.0 / GRADIENT_RESOLUTION));
}

DEVICE void sink_give(const GradientAccumulator &sink, int64_t offset, float chain)
{
    if (fabsf(chain) < sink.limit)
        atomic_add(static_cast<int64_t *>(sink.sums.data) + offset, gradient_steps(chain));
    else
        atomic_max(sink.overflow, offset + 1);
}

/* The blocks of a tensor of activations, numbered through its sequences. */
DEVICE Range block_numbered(const Tensor &activations, int index)
{
    int in_a_sequence = (int)ceil_div(activations.length, GRADIENT_BLOCK_ROWS);
    int position = index % in_a_sequence * GRADIENT_BLOCK_ROWS;
    return {index / in_a_sequence * activations.length + position,
            min_i64(GRADIENT_BLOCK_ROWS, activations.length - position)};
}
