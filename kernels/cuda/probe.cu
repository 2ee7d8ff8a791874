/* The kernels of minx-audit probe. They are the yardstick for other code, so they are plain and slow: they use no
 * shared memory, no ldmatrix, and of the other kernels' parts only the launch. */
#include "kernels/cuda/common/kernel.cuh"

enum { TILE_ROWS = 16, TILE_COLUMNS = 8, STEP_K = 16, RUN_LENGTH = 32 };

/* These are the rows of a or the columns of b, however they are stored. The steps are in elements. */
struct Vectors {
    uint16_t *data;
    int64_t count, inner;
    int64_t vector_step, term_step;

    DEVICE uint16_t *at(int64_t vector, int64_t k) const
    {
        return data + vector * vector_step + k * term_step;
    }

    /* Returns elements k and k + 1 as one register of an mma. Beyond the edges they are zeros. */
    DEVICE uint32_t pair(int64_t vector, int64_t k) const
    {
        uint32_t low = vector < count && k < inner ? global_load(at(vector, k)) : 0;
        uint32_t high = vector < count && k + 1 < inner ? global_load(at(vector, k + 1)) : 0;
        return high << 16 | low;
    }
};

static Vectors vectors_of(Tensor tensor, bool are_rows)
{
    ASSERT(tensor.dtype == DTYPE_BF16);
    auto *data = static_cast<uint16_t *>(tensor.data);
    return are_rows ? Vectors{.data = data,
                              .count = tensor.rows,
                              .inner = tensor.columns,
                              .vector_step = tensor.stride,
                              .term_step = 1}
                    : Vectors{.data = data,
                              .count = tensor.columns,
                              .inner = tensor.rows,
                              .vector_step = 1,
                              .term_step = tensor.stride};
}

DEVICE int64_t grid_thread()
{
    return (int64_t)blockIdx.x * THREADS + threadIdx.x;
}

/* A warp has one tile. Lane 4r + c holds the rows r and r + 8, and the columns or terms 2c and 2c + 1. */
static KERNEL(THREADS, 1) mma_chain_kernel(Tensor out, Vectors a, Vectors b)
{
    int64_t tile = grid_thread() / WARP;
    int64_t across = ceil_div(out.columns, TILE_COLUMNS);
    int64_t r = threadIdx.x % WARP / 4;
    int64_t c = threadIdx.x % 4;
    int64_t row = tile / across * TILE_ROWS + r;
    int64_t first_column = tile % across * TILE_COLUMNS;
    float *results[4];
    float sums[4];
    FOR_EACH (i, 4) {
        int64_t own_row = row + i / 2 * 8;
        int64_t column = first_column + 2 * c + i % 2;
        bool inside = own_row < out.rows && column < out.columns;
        results[i] = inside ? static_cast<float *>(out.data) + own_row * out.stride + column : nullptr;
        sums[i] = inside ? global_load(results[i]) : 0.0f;
    }
    for (int64_t step = 0; step < a.inner; step += STEP_K) {
        int64_t k = step + 2 * c;
        uint32_t left[4] = {a.pair(row, k), a.pair(row + 8, k), a.pair(row, k + 8), a.pair(row + 8, k + 8)};
        mma_m16n8k16(sums, left, b.pair(first_column + r, k), b.pair(first_column + r, k + 8));
    }
    FOR_EACH (i, 4)
        if (results[i])
            global_store(results[i], sums[i]);
}

static void probe_mma_chain(Backend *backend, const ProbeMatmul *matmul)
{
    ASSERT(matmul->out.dtype == DTYPE_F32);
    int64_t tiles = ceil_div(matmul->out.rows, TILE_ROWS) * ceil_div(matmul->out.columns, TILE_COLUMNS);
    LAUNCH(backend, mma_chain_kernel, Launch{ceil_div(tiles, WARPS)}, matmul->out,
           vectors_of(matmul->a, !matmul->a_transposed), vectors_of(matmul->b, matmul->b_transposed));
}

static KERNEL(THREADS, 1) operands_fill_kernel(Vectors vectors, bool is_b)
{
    int64_t index = grid_thread();
    bool terms_adjoin = vectors.term_step == 1;
    int64_t vector = terms_adjoin ? index / vectors.inner : index % vectors.count;
    int64_t k = terms_adjoin ? index % vectors.inner : index / vectors.count;
    if (index < vectors.count * vectors.inner)
        global_store(vectors.at(vector, k), probe_operand(is_b, vector, k, vectors.inner));
}

static void probe_fill(Backend *backend, const ProbeMatmul *matmul)
{
    LAUNCH(backend, operands_fill_kernel, Launch{ceil_div(tensor_numel(matmul->a), THREADS)},
           vectors_of(matmul->a, !matmul->a_transposed), false);
    LAUNCH(backend, operands_fill_kernel, Launch{ceil_div(tensor_numel(matmul->b), THREADS)},
           vectors_of(matmul->b, matmul->b_transposed), true);
}

/* A thread takes a run of elements, so that the atomics stay few where all differ. */
static KERNEL(THREADS, 1) compare_kernel(Tensor found, Tensor expected, int64_t *count, int64_t *last)
{
    ProbeMismatches own = {0, 0};
    int64_t end = min_i64((grid_thread() + 1) * RUN_LENGTH, found.rows * found.columns);
    for (int64_t index = grid_thread() * RUN_LENGTH; index < end; index++) {
        int64_t row = index / found.columns;
        int64_t column = index % found.columns;
        int64_t offset = row * found.stride + column;
        float wanted = global_load(static_cast<const float *>(expected.data) + row * expected.stride + column);
        bool same = found.dtype == DTYPE_F32
                        ? global_load(static_cast<const uint32_t *>(found.data) + offset) == float_bits(wanted)
                        : global_load(static_cast<const uint16_t *>(found.data) + offset) == bf16_from_float(wanted);
        if (!same)
            own = {own.count + 1, index + 1};
    }
    if (own.count) {
        atomic_add(count, own.count);
        atomic_max(last, own.last);
    }
}

static void probe_compare(Backend *backend, Tensor found, Tensor expected, ProbeMismatches *mismatches)
{
    LAUNCH(backend, compare_kernel, Launch{ceil_div(tensor_numel(found), (int64_t)THREADS * RUN_LENGTH)}, found,
           expected, &mismatches->count, &mismatches->last);
}

static bool probe_cublas(Backend *backend, const ProbeMatmul *matmul)
{
    FastMatmul asked = {.out = matmul->out,
                        .a = matmul->a,
                        .b = matmul->b,
                        .a_transposed = matmul->a_transposed,
                        .b_transposed = matmul->b_transposed,
                        .without_split_k = true};
    return cublas_matmul(gpu_of(backend), &asked);
}

static int probe_capability(const Backend *backend)
{
    cudaDeviceProp properties;
    gpu_check(cudaGetDeviceProperties(&properties, gpu_of(backend)->index), "reporting its capability");
    return properties.major;
}

const Probes *gpu_probes(void)
{
    static const Probes probes = {.capability = probe_capability,
                                  .mma_chain = probe_mma_chain,
                                  .cublas = probe_cublas,
                                  .fill = probe_fill,
                                  .compare = probe_compare};
    return &probes;
}
