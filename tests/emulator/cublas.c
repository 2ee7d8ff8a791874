/* Stands in for cuBLASLt: D = alpha op(A) op(B) + beta C, on matrices stored column by column. */
#include <cublasLt.h>
#include <stdlib.h>

#include "core/math/portable_math.h"
#include "tests/emulator/emulator.h"

struct EmulatedOperation {
    int32_t transposed[2];
};

struct EmulatedLayout {
    cudaDataType type;
    int64_t rows, columns, leading;
};

/* This is a matrix as the matmul sees it, after op(). */
typedef struct {
    char *data;
    int64_t size, rows, columns, row_step, column_step;
} Matrix;

typedef struct {
    Matrix a, b, c, d;
    float alpha, beta;
    void *workspace;
    bool splits;
} Matmul;

#define CREATE(address, ...)                                                                        \
    (*(address) = malloc(sizeof **(address)), **(address) = (__typeof__(**(address))){__VA_ARGS__}, \
     CUBLAS_STATUS_SUCCESS)
#define DESTROY(object) (free(object), CUBLAS_STATUS_SUCCESS)

size_t cublasLtGetVersion(void)
{
    return 0;
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return "an emulated error";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    emulator_device();
    *handle = malloc(1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    return DESTROY(handle);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation, cublasComputeType_t compute,
                                        cudaDataType scale)
{
    REQUIRE(scale == CUDA_R_32F, "CUBLAS_COMPUTE_32F scales in floats");
    return CREATE(operation, {CUBLAS_OP_N, CUBLAS_OP_N});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation)
{
    return DESTROY(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t size)
{
    REQUIRE(size == sizeof(int32_t), "a transposition is an int32_t");
    memcpy(&operation->transposed[name], value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading)
{
    REQUIRE(rows > 0 && columns > 0 && leading >= (int64_t)rows, "a matrix is empty, or its columns overlap");
    return CREATE(layout, .type = type, .rows = (int64_t)rows, .columns = (int64_t)columns, .leading = leading);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout)
{
    return DESTROY(layout);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference)
{
    return CREATE(preference, {256, 256, 256, 256, 7, 0});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference)
{
    return DESTROY(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void *value,
                                                    size_t size)
{
    bool wide = name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
    REQUIRE(size == (wide ? sizeof(uint64_t) : sizeof(uint32_t)), "a preference has another size");
    preference->allowed[name] = wide ? *(const uint64_t *)value : *(const uint32_t *)value;
    return CUBLAS_STATUS_SUCCESS;
}

/* Tests read these counters. */
int64_t emulated_heuristic_calls;
int64_t emulated_misaligned_terms; /* the multiplications of matmuls that the best kernels could not take */

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results, int *found)
{
    emulated_heuristic_calls++;
    *found = handle && wanted > 0 && a->type == CUDA_R_16BF && b->type == CUDA_R_16BF && c->type == d->type &&
             !emulator_has_fault("heuristic");
    results[0] = (cublasLtMatmulHeuristicResult_t){*preference, CUBLAS_STATUS_SUCCESS};
    return CUBLAS_STATUS_SUCCESS;
}

static Matrix matrix_of(const void *data, cublasLtMatrixLayout_t layout, bool transposed, uint64_t alignment)
{
    int64_t size = layout->type == CUDA_R_16BF ? 2 : 4;
    REQUIRE((uintptr_t)data % alignment == 0, "a matrix is less aligned than the heuristic was told");
    emulator_require_device(data, (size_t)(((layout->columns - 1) * layout->leading + layout->rows) * size));
    return transposed ? (Matrix){.data = (char *)data,
                                 .size = size,
                                 .rows = layout->columns,
                                 .columns = layout->rows,
                                 .row_step = layout->leading * size,
                                 .column_step = size}
                      : (Matrix){.data = (char *)data,
                                 .size = size,
                                 .rows = layout->rows,
                                 .columns = layout->columns,
                                 .row_step = size,
                                 .column_step = layout->leading * size};
}

static float matrix_get(const Matrix *matrix, int64_t row, int64_t column)
{
    const void *address = matrix->data + row * matrix->row_step + column * matrix->column_step;
    return matrix->size == 2 ? bf16_to_float(*(const uint16_t *)address) : *(const float *)address;
}

static void matrix_set(const Matrix *matrix, int64_t row, int64_t column, float value)
{
    void *address = matrix->data + row * matrix->row_step + column * matrix->column_step;
    if (matrix->size == 2)
        *(uint16_t *)address = bf16_from_float(value);
    else
        *(float *)address = value;
}

/* Returns each vector's operands, one after another. The steps are in bytes. */
static MmaOperand *operands_decode(const char *data, int64_t vectors, int64_t vector_step, int64_t inner,
                                   int64_t term_step)
{
    MmaOperand *operands = malloc(sizeof *operands * (size_t)(vectors * ceil_div(inner, MMA_K)));
    MmaOperand *next = operands;
    for (int64_t vector = 0; vector < vectors; vector++)
        for (int64_t k = 0; k < inner; k += MMA_K)
            *next++ =
                mma_operand((const uint16_t *)(data + vector * vector_step + k * term_step), term_step / 2, inner - k);
    return operands;
}

/* Each result is a chain of mma instructions from +0. Where it may, it splits K in two, and adds the halves. */
static bool matmul_run(void *data)
{
    const Matmul *matmul = data;
    const Matrix *a = &matmul->a;
    const Matrix *b = &matmul->b;
    const TensorCoreAdder *adder = emulator_adder();
    int64_t steps = ceil_div(a->columns, MMA_K);
    int64_t first_half = matmul->splits ? ceil_div(steps, 2) : steps;
    MmaOperand *rows = operands_decode(a->data, a->rows, a->row_step, a->columns, a->column_step);
    MmaOperand *columns = operands_decode(b->data, b->columns, b->column_step, b->rows, b->row_step);
    memset(matmul->workspace, 0xff, 256);
    for (int64_t j = 0; j < matmul->d.columns; j++) {
        for (int64_t i = 0; i < matmul->d.rows; i++) {
            float halves[2] = {0};
            for (int64_t step = 0; step < steps; step++) {
                float *half = &halves[step >= first_half];
                *half = mma_accumulate(adder, &rows[i * steps + step], &columns[j * steps + step], *half);
            }
            float prior = matmul->beta != 0.0f ? matmul->beta * matrix_get(&matmul->c, i, j) : 0.0f;
            matrix_set(&matmul->d, i, j, matmul->alpha * (halves[0] + halves[1]) + prior);
        }
    }
    free(rows);
    free(columns);
    return true;
}

static bool operand_is_aligned(const void *data, cublasLtMatrixLayout_t layout)
{
    int64_t size = layout->type == CUDA_R_16BF ? 2 : 4;
    return ((uintptr_t)data | (uintptr_t)(layout->rows * size) | (uintptr_t)(layout->leading * size)) % 16 == 0;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
                              const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream)
{
    const uint64_t *allowed = algorithm->allowed;
    REQUIRE((uintptr_t)workspace % 256 == 0 && workspace_bytes >= allowed[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES],
            "the workspace is misaligned, or smaller than the heuristic was told");
    emulator_require_device(workspace, workspace_bytes);
    Matmul p = {.a = matrix_of(a, a_layout, operation->transposed[0], allowed[0]),
                .b = matrix_of(b, b_layout, operation->transposed[1], allowed[1]),
                .c = matrix_of(c, c_layout, false, allowed[2]),
                .d = matrix_of(d, d_layout, false, allowed[3]),
                .alpha = *(const float *)alpha,
                .beta = *(const float *)beta,
                .workspace = workspace,
                .splits = allowed[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] || emulator_has_fault("split")};
    REQUIRE(p.a.columns == p.b.rows && p.a.rows == p.d.rows && p.b.columns == p.d.columns && p.c.rows == p.d.rows &&
                p.c.columns == p.d.columns,
            "the matrices' shapes do not fit");
    if (!(operand_is_aligned(a, a_layout) && operand_is_aligned(b, b_layout) && operand_is_aligned(d, d_layout)))
        emulated_misaligned_terms += p.d.rows * p.d.columns * p.a.columns;
    emulator_note_launch();
    emulator_enqueue(stream, matmul_run, memcpy(malloc(sizeof p), &p, sizeof p));
    return CUBLAS_STATUS_SUCCESS;
}
