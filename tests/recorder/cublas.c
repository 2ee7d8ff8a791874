/* The recorder's stand-in for cuBLASLt. Its heuristic always finds an algorithm. */
#include "tests/recorder/recorder.h"

#ifndef RECORDER_WITHOUT_HEADERS

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

/* Both lie in the header's opaque structs. */
typedef struct {
    int32_t transposed[2];
} Operation;

typedef struct {
    uint64_t element_bytes, rows, columns, stride;
} Layout;

static cublasStatus_t allocated(const void *object)
{
    return object ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

static cublasStatus_t released(void *object)
{
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    return allocated(*lightHandle = malloc(1));
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    return released(lightHandle);
}

size_t cublasLtGetVersion(void)
{
    return CUBLAS_VERSION;
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return "the operands do not match, or lie outside the device's memory";
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType)
{
    return allocated(*matmulDesc = calloc(1, sizeof **matmulDesc));
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc)
{
    return released(matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void *buf, size_t sizeInBytes)
{
    if (attr != CUBLASLT_MATMUL_DESC_TRANSA && attr != CUBLASLT_MATMUL_DESC_TRANSB)
        return CUBLAS_STATUS_SUCCESS;
    if (sizeInBytes != sizeof(int32_t))
        return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(&((Operation *)matmulDesc)->transposed[attr == CUBLASLT_MATMUL_DESC_TRANSB], buf, sizeInBytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld)
{
    uint64_t bytes = type == CUDA_R_32F ? 4 : type == CUDA_R_16BF || type == CUDA_R_16F ? 2 : 1;
    if (!rows || !cols || ld < (int64_t)rows)
        return CUBLAS_STATUS_INVALID_VALUE;
    *matLayout = malloc(sizeof **matLayout);
    if (*matLayout)
        *(Layout *)*matLayout = (Layout){.element_bytes = bytes, .rows = rows, .columns = cols, .stride = (uint64_t)ld};
    return allocated(*matLayout);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout)
{
    return released(matLayout);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref)
{
    return allocated(*pref = malloc(sizeof **pref));
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref)
{
    return released(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes)
{
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount)
{
    heuristicResultsArray[0] = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS};
    *returnAlgoCount = 1;
    return CUBLAS_STATUS_SUCCESS;
}

static bool operand_is_on_device(const void *start, const Layout *layout)
{
    uint64_t elements = (layout->columns - 1) * layout->stride + layout->rows;
    return recorder_memory_kind(start, elements * layout->element_bytes) == MEMORY_DEVICE;
}

/* The fast kernels move 16 bytes at a time along a matrix's contiguous dimension, which here is a column. */
static bool operand_is_aligned(const void *start, const Layout *layout)
{
    return ((uintptr_t)start | layout->rows * layout->element_bytes | layout->stride * layout->element_bytes) % 16 == 0;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *A, cublasLtMatrixLayout_t Adesc, const void *B, cublasLtMatrixLayout_t Bdesc,
                              const void *beta, const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream)
{
    const int32_t *transposed = ((const Operation *)computeDesc)->transposed;
    const Layout *a = (const Layout *)Adesc;
    const Layout *b = (const Layout *)Bdesc;
    const Layout *d = (const Layout *)Ddesc;
    size_t m = transposed[0] ? a->columns : a->rows;
    size_t k = transposed[0] ? a->rows : a->columns;
    size_t n = transposed[1] ? b->rows : b->columns;
    if (m != d->rows || n != d->columns || k != (transposed[1] ? b->columns : b->rows) || !operand_is_on_device(A, a) ||
        !operand_is_on_device(B, b) || !operand_is_on_device(D, d))
        return CUBLAS_STATUS_INVALID_VALUE;
    bool aligned = operand_is_aligned(A, a) && operand_is_aligned(B, b) && operand_is_aligned(D, d);
    recorder_enqueue("gemm", ", \"m\": %zu, \"n\": %zu, \"k\": %zu, \"form\": \"%c%c\", \"beta\": %g, \"aligned\": %d",
                     m, n, k, "NT"[transposed[0] != 0], "NT"[transposed[1] != 0], *(const float *)beta, aligned);
    return CUBLAS_STATUS_SUCCESS;
}

#endif
