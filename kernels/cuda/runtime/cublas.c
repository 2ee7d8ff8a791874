/* The dense matmuls of fast numerics, through cuBLASLt, with a cache of the algorithms that it chooses. */
#include <cublasLt.h>
#include <stdlib.h>

#include "kernels/cuda/cuda.h"

#define QUOTE(text) #text
#define TEXT_OF(macro) QUOTE(macro)

#define CUBLAS_FUNCTIONS(X)   \
    X(Create)                 \
    X(Destroy)                \
    X(GetVersion)             \
    X(GetStatusString)        \
    X(MatmulDescCreate)       \
    X(MatmulDescDestroy)      \
    X(MatmulDescSetAttribute) \
    X(MatrixLayoutCreate)     \
    X(MatrixLayoutDestroy)    \
    X(MatmulPreferenceCreate) \
    X(MatmulPreferenceDestroy) X(MatmulPreferenceSetAttribute) X(MatmulAlgoGetHeuristic) X(Matmul)

/* cuBLAS stores matrices column by column, so it sees each of ours transposed, and is asked for out^T = b^T a^T. */
enum { LEFT, RIGHT, RESULT, OPERANDS };

/* This is all that the choice of an algorithm depends on. It has no padding, so that it can be compared as bytes. */
typedef struct {
    struct {
        int64_t dtype, rows, columns, stride, alignment, transposed;
    } operands[OPERANDS];
    int64_t without_split_k;
} Shape;

typedef struct {
    Shape shape;
    cublasLtMatmulDesc_t operation; /* NULL in an unused plan */
    cublasLtMatrixLayout_t layouts[OPERANDS];
    bool has_algorithm;
    cublasLtMatmulAlgo_t algorithm;
} CublasPlan;

/* In serving the rows change with every step, so the cache holds a model's matmuls at several hundred row counts. It
 * is set-associative: a shape may take any of the WAYS slots from its hash on. */
enum { PLANS = 8192, WAYS = 8 };

struct Cublas {
    struct {
#define FUNCTION_MEMBER(name) __typeof__(cublasLt##name) *(name);
        CUBLAS_FUNCTIONS(FUNCTION_MEMBER)
    } call;
    cublasLtHandle_t handle;
    CublasPlan plans[PLANS];
    uint64_t evictions;
};

bool cublas_open(Gpu *gpu, Error *error)
{
#define FUNCTION_SYMBOL(name) "cublasLt" #name,
    static const char *const symbols[] = {CUBLAS_FUNCTIONS(FUNCTION_SYMBOL) NULL};
    Cublas *cublas = calloc(1, sizeof *cublas);
    ASSERT(cublas);
    bool ok = library_load(gpu->folders, "libcublasLt.so." TEXT_OF(CUBLAS_VER_MAJOR), symbols, &cublas->call, error);
    cublasStatus_t status = ok ? cublas->call.Create(&cublas->handle) : CUBLAS_STATUS_SUCCESS;
    if (status != CUBLAS_STATUS_SUCCESS)
        ok = FAIL_RUN(error, "cuBLAS does not start: %s", cublas->call.GetStatusString(status));
    if (!ok) {
        free(cublas);
        return false;
    }
    int version = (int)cublas->call.GetVersion();
    gpu_record_library(gpu, "cuBLAS", version / 10000, version / 100 % 100, version % 100);
    gpu->cublas = cublas;
    return true;
}

static void status_check(const Cublas *cublas, cublasStatus_t status)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        gpu_fail("multiplying with cuBLAS", cublas->call.GetStatusString(status));
}

static void plan_clear(const Cublas *cublas, CublasPlan *plan)
{
    for (int i = 0; plan->operation && i < OPERANDS; i++)
        status_check(cublas, cublas->call.MatrixLayoutDestroy(plan->layouts[i]));
    if (plan->operation)
        status_check(cublas, cublas->call.MatmulDescDestroy(plan->operation));
    plan->operation = NULL;
}

void cublas_close(Cublas *cublas)
{
    for (int i = 0; cublas && i < PLANS; i++)
        plan_clear(cublas, &cublas->plans[i]);
    if (cublas)
        status_check(cublas, cublas->call.Destroy(cublas->handle));
    free(cublas);
}

/* Chooses by cuBLAS's own heuristic, never by timing, which would not be reproducible. Partial sums stay fp32. */
static void algorithm_choose(const Cublas *cublas, CublasPlan *plan)
{
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        int64_t value;
    } preferences[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         plan->shape.without_split_k ? CUBLASLT_REDUCTION_SCHEME_NONE : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, plan->shape.operands[LEFT].alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, plan->shape.operands[RIGHT].alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, plan->shape.operands[RESULT].alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, plan->shape.operands[RESULT].alignment},
    };
    cublasLtMatmulPreference_t preference = NULL;
    uint64_t workspace = CUBLAS_WORKSPACE_BYTES;
    status_check(cublas, cublas->call.MatmulPreferenceCreate(&preference));
    status_check(cublas, cublas->call.MatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                                   &workspace, sizeof workspace));
    for (int i = 0; i < COUNT_OF(preferences); i++) {
        uint32_t value = (uint32_t)preferences[i].value;
        status_check(cublas,
                     cublas->call.MatmulPreferenceSetAttribute(preference, preferences[i].name, &value, sizeof value));
    }
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    cublasStatus_t status =
        cublas->call.MatmulAlgoGetHeuristic(cublas->handle, plan->operation, plan->layouts[LEFT], plan->layouts[RIGHT],
                                            plan->layouts[RESULT], plan->layouts[RESULT], preference, 1, &best, &found);
    plan->has_algorithm = status == CUBLAS_STATUS_SUCCESS && found && best.state == CUBLAS_STATUS_SUCCESS;
    status_check(cublas, cublas->call.MatmulPreferenceDestroy(preference));
    plan->algorithm = best.algo;
}

static void plan_make(const Cublas *cublas, CublasPlan *plan, const Shape *shape)
{
    plan->shape = *shape;
    status_check(cublas, cublas->call.MatmulDescCreate(&plan->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    for (int i = 0; i < OPERANDS; i++) {
        int32_t operation = shape->operands[i].transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
        if (i != RESULT)
            status_check(cublas, cublas->call.MatmulDescSetAttribute(plan->operation,
                                                                     i == LEFT ? CUBLASLT_MATMUL_DESC_TRANSA
                                                                               : CUBLASLT_MATMUL_DESC_TRANSB,
                                                                     &operation, sizeof operation));
        status_check(cublas, cublas->call.MatrixLayoutCreate(
                                 &plan->layouts[i], shape->operands[i].dtype == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_32F,
                                 (uint64_t)shape->operands[i].columns, (uint64_t)shape->operands[i].rows,
                                 shape->operands[i].stride));
    }
    algorithm_choose(cublas, plan);
}

static const CublasPlan *plan_find(Cublas *cublas, const Shape *shape)
{
    uint64_t hash = 0;
    for (int i = 0; i < OPERANDS; i++)
        hash = random_bits(hash, (uint64_t)(shape->operands[i].rows << 32 ^ shape->operands[i].columns));
    CublasPlan *plan = NULL;
    for (uint64_t way = 0; way < WAYS && (!plan || plan->operation); way++) {
        plan = &cublas->plans[(hash + way) % PLANS];
        if (plan->operation && memcmp(&plan->shape, shape, sizeof *shape) == 0)
            return plan;
    }
    if (plan->operation)
        plan = &cublas->plans[(hash + cublas->evictions++ % WAYS) % PLANS];
    plan_clear(cublas, plan);
    plan_make(cublas, plan, shape);
    return plan;
}

static void operand_describe(Shape *shape, int index, Tensor tensor, bool transposed)
{
    /* The alignment is that of the first row, up to the default of 256 bytes. Where that of any row is less than 16,
     * it is that. */
    uintptr_t starts = (uintptr_t)tensor.data | (uintptr_t)(tensor.stride * dtype_size(tensor.dtype));
    int64_t alignment = (int64_t)1 << __builtin_ctzl(starts % 16 ? starts : (uintptr_t)tensor.data | 256);
    shape->operands[index] = (__typeof__(shape->operands[0])){.dtype = tensor.dtype,
                                                              .rows = tensor.rows,
                                                              .columns = tensor.columns,
                                                              .stride = tensor.stride,
                                                              .alignment = alignment,
                                                              .transposed = transposed};
}

bool cublas_matmul(Gpu *gpu, const FastMatmul *matmul)
{
    Cublas *cublas = gpu->cublas;
    Shape shape = {.without_split_k = matmul->without_split_k};
    operand_describe(&shape, LEFT, matmul->b, matmul->b_transposed);
    operand_describe(&shape, RIGHT, matmul->a, matmul->a_transposed);
    operand_describe(&shape, RESULT, matmul->out, false);
    const CublasPlan *plan = plan_find(cublas, &shape);
    if (!plan->has_algorithm)
        return false;
    float alpha = 1.0f;
    float beta = matmul->accumulates ? 1.0f : 0.0f;
    status_check(cublas,
                 cublas->call.Matmul(cublas->handle, plan->operation, &alpha, matmul->b.data, plan->layouts[LEFT],
                                     matmul->a.data, plan->layouts[RIGHT], &beta, matmul->out.data,
                                     plan->layouts[RESULT], matmul->out.data, plan->layouts[RESULT], &plan->algorithm,
                                     gpu->interface.scratch, CUBLAS_WORKSPACE_BYTES, gpu->streams[STREAM_COMPUTE]));
    return true;
}
