/* Chooses between cuBLASLt and our own kernels for a dense matmul of fast numerics, and splits it where that helps. */
#include "kernels/cuda/matmul/fast.cuh"

/* cuBLASLt's best kernels need every operand's contiguous dimension in whole chunks of 16 bytes. A long one that is
 * not, such as an odd vocabulary, is therefore multiplied as its whole chunks and the rest. */
constexpr int CHUNK = 8;
constexpr int MIN_SPLIT_EXTENT = 128;

/* From this many rows on, a matmul is compute-bound, and cuBLASLt's gain pays for dequantizing its weights first. */
constexpr int MIN_DEQUANTIZING_ROWS = 257;

static void own_matmul(Backend *backend, const FastMatmul &matmul)
{
    ExpertGroups dense = {.experts = 1};
    if (matmul.a_transposed) {
        GroupedWeightGradientArgs args = {
            .accumulator = {matmul.out},
            .d_out = matmul.a,
            .x = matmul.b,
            .groups = dense,
            .overwrites = !matmul.accumulates,
        };
        grouped_weight_gradient_bf16(backend, args);
        return;
    }
    GroupedMatmulArgs args = {
        .out = matmul.out,
        .a = matmul.a,
        .expert_weights = matmul.b,
        .b_transposed = matmul.b_transposed,
        .groups = dense,
        .accumulates = matmul.accumulates,
    };
    grouped_matmul_fast(backend, args);
}

static FastMatmul matmul_slice_rows(FastMatmul matmul, Range rows)
{
    matmul.out = tensor_slice_rows(matmul.out, rows);
    matmul.a = (matmul.a_transposed ? tensor_slice_columns : tensor_slice_rows)(matmul.a, rows);
    return matmul;
}

static FastMatmul matmul_slice_columns(FastMatmul matmul, Range columns)
{
    matmul.out = tensor_slice_columns(matmul.out, columns);
    matmul.b = (matmul.b_transposed ? tensor_slice_rows : tensor_slice_columns)(matmul.b, columns);
    return matmul;
}

static FastMatmul matmul_slice_inner(FastMatmul matmul, Range inner)
{
    matmul.a = tensor_slice_columns(matmul.a, inner);
    matmul.b = (matmul.b_transposed ? tensor_slice_columns : tensor_slice_rows)(matmul.b, inner);
    matmul.accumulates = inner.first > 0;
    return matmul;
}

static bool is_worth_splitting(const FastMatmul &matmul, int64_t extent)
{
    return extent % CHUNK && extent >= MIN_SPLIT_EXTENT && are_aligned(matmul.out, matmul.a, matmul.b);
}

static Range whole_chunks(int64_t extent)
{
    return {0, extent / CHUNK * CHUNK};
}

static Range remainder_of(int64_t extent)
{
    return {whole_chunks(extent).count, extent % CHUNK};
}

/* A weight gradient's K is the tokens, which are never the contiguous dimension. A matmul that accumulates stays whole
 * too, since the fallback could not undo its first part. */
static bool cublas_try(Gpu *gpu, const FastMatmul &matmul)
{
    int64_t inner = matmul.a.columns;
    if (matmul.a_transposed || matmul.accumulates || !is_worth_splitting(matmul, inner))
        return cublas_matmul(gpu, &matmul);
    FastMatmul aligned_part = matmul_slice_inner(matmul, whole_chunks(inner));
    FastMatmul rest = matmul_slice_inner(matmul, remainder_of(inner));
    return cublas_matmul(gpu, &aligned_part) && cublas_matmul(gpu, &rest);
}

static void bf16_matmul(Backend *backend, const FastMatmul &matmul)
{
    Tensor out = matmul.out;
    if (is_worth_splitting(matmul, out.columns)) {
        bf16_matmul(backend, matmul_slice_columns(matmul, whole_chunks(out.columns)));
        bf16_matmul(backend, matmul_slice_columns(matmul, remainder_of(out.columns)));
    } else if (matmul.a_transposed && is_worth_splitting(matmul, out.rows)) {
        bf16_matmul(backend, matmul_slice_rows(matmul, whole_chunks(out.rows)));
        bf16_matmul(backend, matmul_slice_rows(matmul, remainder_of(out.rows)));
    } else if (!cublas_try(gpu_of(backend), matmul)) {
        own_matmul(backend, matmul);
    }
}

/* `dequantized` is the transpose of whole panels, from `first_column` on. A thread takes 8 rows of one column, in the
 * order in which they lie. */
template <typename Stored>
KERNEL(THREADS, 1)
dequantize_kernel(BY_VALUE Tensor dequantized, BY_VALUE Tensor panels, int64_t first_column)
{
    constexpr int N = 8;
    int64_t column = thread_index() / (PANEL_ROWS / N);
    int64_t row = (int64_t)blockIdx.y * PANEL_ROWS + threadIdx.x % (PANEL_ROWS / N) * N;
    if (column < dequantized.rows)
        store(element<Bf16>(dequantized, column, row),
              panel_load_values<N, Stored>(panels, row, first_column + column));
}

/* Returns the transpose of some columns of the weights, in the scratch memory behind cuBLASLt's workspace. */
static Tensor transpose_dequantize(Backend *backend, Tensor panels, Range columns)
{
    Tensor dequantized = tensor_shape(DTYPE_BF16, columns.count, round_up(panels.rows, PANEL_ROWS));
    dequantized.data = backend->scratch + CUBLAS_WORKSPACE_BYTES;
    Launch launch = {ceil_div(dequantized.rows * PANEL_ROWS / 8, THREADS), dequantized.columns / PANEL_ROWS};
    auto kernel = panels.dtype == DTYPE_FP8 ? dequantize_kernel<Fp8> : dequantize_kernel<int8_t>;
    LAUNCH(backend, kernel, launch, dequantized, panels, columns.first);
    return tensor_slice_columns(dequantized, {0, panels.rows});
}

/* Dequantizes the weights for so many columns of the result at a time. */
static void dequantized_matmul(Backend *backend, const FastMatmul &matmul, int64_t columns_at_once)
{
    for (int64_t first = 0; first < matmul.out.columns; first += columns_at_once) {
        Range columns = range_chunk(matmul.out.columns, first, columns_at_once);
        FastMatmul piece = matmul;
        piece.out = tensor_slice_columns(matmul.out, columns);
        piece.b = matmul.b_transposed
                      ? transpose_dequantize(backend, tensor_slice_rows(matmul.b, columns), {0, matmul.b.columns})
                      : transpose_dequantize(backend, matmul.b, columns);
        piece.b_transposed = !matmul.b_transposed;
        bf16_matmul(backend, piece);
    }
}

void fast_matmul(Backend *backend, const FastMatmul &matmul)
{
    if (!matmul.b.in_panels) {
        bf16_matmul(backend, matmul);
        return;
    }
    int64_t capacity = gpu_of(backend)->scratch_bytes - CUBLAS_WORKSPACE_BYTES;
    int64_t inner = matmul.b_transposed ? matmul.b.columns : round_up(matmul.b.rows, PANEL_ROWS);
    int64_t panels = min_i64(UINT16_MAX, capacity / (inner * PANEL_ROWS * dtype_size(DTYPE_BF16)));
    if (matmul.out.rows >= MIN_DEQUANTIZING_ROWS && panels)
        dequantized_matmul(backend, matmul, panels * PANEL_ROWS);
    else
        own_matmul(backend, matmul);
}
