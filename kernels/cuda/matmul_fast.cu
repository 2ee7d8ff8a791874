/* Chooses who does a dense product of fast numerics, and in what pieces. */
#include "kernels/cuda/matmul_fast.cuh"

/* cuBLASLt's best kernels need every operand's contiguous dimension in whole chunks of 16 bytes. A long one that is
 * not, such as an odd vocabulary, is therefore multiplied as its whole chunks and the rest. */
constexpr int CHUNK = 8;
constexpr int MIN_CUT = 128;

/* From so many rows on, a product is bound by arithmetic, and cuBLASLt's gain there pays for widening its weights
 * first. */
constexpr int MIN_WIDENING_ROWS = 257;

static void own_multiply(Backend *backend, const CublasProduct &product)
{
    ExpertGroups dense = {.experts = 1};
    if (product.a_transposed)
        grouped_sum_tokens(backend, {.accumulator = {product.out},
                                     .d_out = product.a,
                                     .x = product.b,
                                     .groups = dense,
                                     .overwrites = !product.accumulates});
    else
        (product.b.in_panels ? grouped_multiply_quantized : grouped_multiply)(backend,
                                                                              {.out = product.out,
                                                                               .a = product.a,
                                                                               .expert_weights = product.b,
                                                                               .b_transposed = product.b_transposed,
                                                                               .groups = dense});
}

static CublasProduct product_rows(CublasProduct product, Range rows)
{
    product.out = tensor_slice_rows(product.out, rows);
    product.a = (product.a_transposed ? tensor_slice_columns : tensor_slice_rows)(product.a, rows);
    return product;
}

static CublasProduct product_columns(CublasProduct product, Range columns)
{
    product.out = tensor_slice_columns(product.out, columns);
    product.b = (product.b_transposed ? tensor_slice_rows : tensor_slice_columns)(product.b, columns);
    return product;
}

static CublasProduct product_terms(CublasProduct product, Range terms)
{
    product.a = tensor_slice_columns(product.a, terms);
    product.b = (product.b_transposed ? tensor_slice_columns : tensor_slice_rows)(product.b, terms);
    product.accumulates = terms.first > 0;
    return product;
}

static bool is_worth_cutting(const CublasProduct &product, int64_t extent)
{
    return extent % CHUNK && extent >= MIN_CUT && are_aligned(product.out, product.a, product.b);
}

static Range whole_chunks(int64_t extent)
{
    return {0, extent / CHUNK * CHUNK};
}

static Range remainder_of(int64_t extent)
{
    return {whole_chunks(extent).count, extent % CHUNK};
}

/* Only a weight's gradient accumulates, and its terms are tokens, which are never the contiguous dimension. */
static bool cublas_take(Gpu *gpu, const CublasProduct &product)
{
    int64_t depth = product.a.columns;
    if (product.a_transposed || !is_worth_cutting(product, depth))
        return cublas_multiply(gpu, &product);
    CublasProduct most = product_terms(product, whole_chunks(depth));
    CublasProduct rest = product_terms(product, remainder_of(depth));
    return cublas_multiply(gpu, &most) && cublas_multiply(gpu, &rest);
}

static void bf16_multiply(Backend *backend, const CublasProduct &product)
{
    Tensor out = product.out;
    if (is_worth_cutting(product, out.columns)) {
        bf16_multiply(backend, product_columns(product, whole_chunks(out.columns)));
        bf16_multiply(backend, product_columns(product, remainder_of(out.columns)));
    } else if (product.a_transposed && is_worth_cutting(product, out.rows)) {
        bf16_multiply(backend, product_rows(product, whole_chunks(out.rows)));
        bf16_multiply(backend, product_rows(product, remainder_of(out.rows)));
    } else if (!cublas_take(gpu_of(backend), product)) {
        own_multiply(backend, product);
    }
}

/* `wide` is the transpose of whole panels. A thread takes 8 rows of one column, in the order in which they lie. */
template <typename Stored> KERNEL(THREADS, 1) panels_widen(BY_VALUE Tensor wide, BY_VALUE Tensor panels)
{
    constexpr int N = 8;
    int64_t column = thread_index() / (PANEL_ROWS / N);
    int64_t row = (int64_t)blockIdx.y * PANEL_ROWS + threadIdx.x % (PANEL_ROWS / N) * N;
    if (column >= panels.columns)
        return;
    Floats<N> values = load<N>(panel_element<Stored>(panels, row, column));
    Floats<N> scales = load<N>(panel_scale(panels_typed<Stored>(panels), row, column));
    FOR_EACH (i, N)
        values.at[i] *= scales.at[i];
    store(element<Bf16>(wide, column, row), values);
}

/* Through the scratch memory behind cuBLASLt's workspace, so many rows of the weights at a time. */
static void widened_multiply(Backend *backend, const CublasProduct &product, int64_t rows_at_once)
{
    for (int64_t first = 0; first < product.b.rows; first += rows_at_once) {
        CublasProduct piece = product_columns(product, range_chunk(product.b.rows, first, rows_at_once));
        Tensor wide = tensor_shape(DTYPE_BF16, piece.b.columns, round_up(piece.b.rows, PANEL_ROWS));
        wide.data = backend->scratch + CUBLAS_WORKSPACE_BYTES;
        Launch launch = {ceil_div(wide.rows * PANEL_ROWS / 8, THREADS), wide.columns / PANEL_ROWS};
        auto widen = piece.b.dtype == DTYPE_FP8 ? panels_widen<Fp8> : panels_widen<int8_t>;
        LAUNCH(backend, widen, launch, wide, piece.b);
        piece.b = tensor_slice_columns(wide, {0, piece.b.rows});
        piece.b_transposed = false;
        bf16_multiply(backend, piece);
    }
}

void fast_multiply(Backend *backend, const CublasProduct &product)
{
    if (!product.b.in_panels) {
        bf16_multiply(backend, product);
        return;
    }
    int64_t room = gpu_of(backend)->scratch_bytes - CUBLAS_WORKSPACE_BYTES;
    int64_t panels = min_i64(UINT16_MAX, room / (product.b.columns * PANEL_ROWS * dtype_size(DTYPE_BF16)));
    if (product.out.rows >= MIN_WIDENING_ROWS && panels)
        widened_multiply(backend, product, panels * PANEL_ROWS);
    else
        own_multiply(backend, product);
}
