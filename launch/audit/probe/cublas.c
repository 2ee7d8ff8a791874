/* The probe of cuBLASLt, at the shapes of real models. Operands are made and results compared on the GPU, since
 * those of an LM head are gigabytes. */
#include "launch/audit/common/model_shapes.h"
#include "launch/audit/probe/probe.h"

/* Rows start on 16 bytes, as those of a model's logits do. */
enum { ROW_MULTIPLE = 8 };

typedef enum {
    DIRECTION_FORWARD,
    DIRECTION_INPUT_GRADIENT,
    DIRECTION_WEIGHT_GRADIENT,
} MatmulDirection;

typedef struct {
    const char *name;
    MatmulDirection direction;
    int64_t rows, tiny_rows;
} MatmulUse;

static const MatmulUse uses[] = {
    {.name = "forward", .direction = DIRECTION_FORWARD, .rows = 8192, .tiny_rows = 40},
    {.name = "input gradient", .direction = DIRECTION_INPUT_GRADIENT, .rows = 8192, .tiny_rows = 40},
    {.name = "weight gradient", .direction = DIRECTION_WEIGHT_GRADIENT, .rows = 8192, .tiny_rows = 40},
    {.name = "decoding", .direction = DIRECTION_FORWARD, .rows = 1, .tiny_rows = 1},
    {"decoding", DIRECTION_FORWARD, 8},
    {"decoding", DIRECTION_FORWARD, 64},
    {"decoding", DIRECTION_FORWARD, 256},
};

static const ModelShape *const models[] = {&gpt2_shape, &llama_1b_shape, &llama_8b_shape, &llama_70b_tensor_8_shape,
                                           NULL};
static const ModelShape *const tiny_models[] = {&tiny_shape, NULL};

typedef struct {
    const ModelShape *model;
    Matrix matrix;
    const MatmulUse *use;
    int64_t rows;
    ProbeMatmul chained; /* its `out` takes the plain kernel's results */
    Tensor results[2];   /* cuBLASLt's, in floats and in bf16 */
    Tensor mismatches[2];
} Comparison;

static Tensor padded_alloc(Arena *arena, DType dtype, int64_t rows, int64_t columns)
{
    Tensor padded = arena_alloc_tensor(arena, tensor_shape(dtype, rows, round_up(columns, ROW_MULTIPLE)));
    return tensor_slice_columns(padded, (Range){0, columns});
}

static void tensors_alloc(Comparison *comparison, Arena *arena)
{
    MatrixShape weight = matrix_shape(comparison->model, comparison->matrix);
    MatmulDirection direction = comparison->use->direction;
    bool of_weight = direction == DIRECTION_WEIGHT_GRADIENT;
    bool forward = direction == DIRECTION_FORWARD;
    ProbeMatmul *matmul = &comparison->chained;
    *matmul = (ProbeMatmul){.a_transposed = of_weight, .b_transposed = forward};
    matmul->a = padded_alloc(arena, DTYPE_BF16, comparison->rows, forward ? weight.inputs : weight.outputs);
    matmul->b = padded_alloc(arena, DTYPE_BF16, of_weight ? comparison->rows : weight.outputs, weight.inputs);
    int64_t rows = of_weight ? weight.outputs : comparison->rows;
    int64_t columns = forward ? weight.outputs : weight.inputs;
    matmul->out = padded_alloc(arena, DTYPE_F32, rows, columns);
    for (int i = 0; i < 2; i++) {
        comparison->results[i] = padded_alloc(arena, i ? DTYPE_BF16 : DTYPE_F32, rows, columns);
        comparison->mismatches[i] = arena_alloc_tensor(arena, tensor_shape(DTYPE_I64, 1, 2));
    }
}

/* Returns an element's bits as those of a float. */
static uint32_t element_fetch(Backend *backend, Tensor tensor, int64_t row, int64_t column)
{
    uint32_t bits = 0;
    backend_download(backend, &bits,
                     tensor_slice_columns(tensor_slice_rows(tensor, (Range){row, 1}), (Range){column, 1}));
    backend_synchronize(backend, STREAM_COMPUTE);
    return tensor.dtype == DTYPE_BF16 ? bits << 16 : bits;
}

/* Describes one result from cuBLASLt, the plain kernel and the host's model. The last says which of the others has
 * left the chain. */
static json_t *example_json(const ProbeRun *probe, Pool *pool, const ProbeMatmul *chained, Tensor found, int64_t index)
{
    Backend *backend = probe->session->backend;
    int64_t row = index / found.columns;
    int64_t column = index % found.columns;
    int64_t inner = probe_inner_size(chained);
    uint16_t *terms = POOL_NEW(pool, uint16_t, 2 * inner);
    for (int64_t k = 0; k < inner; k++) {
        terms[k] = probe_operand(false, row, k, inner);
        terms[inner + k] = probe_operand(true, column, k, inner);
    }
    json_t *example = json_pack("{s:I,s:I}", "row", (json_int_t)row, "column", (json_int_t)column);
    json_object_set_new(example, "cublas", json_sprintf("%08x", element_fetch(backend, found, row, column)));
    json_object_set_new(example, "chain", json_sprintf("%08x", element_fetch(backend, chained->out, row, column)));
    json_object_set_new(example, "model",
                        json_sprintf("%08x", float_bits(mma_chain(probe->adder, terms, terms + inner, inner, 0.0f))));
    return example;
}

static json_t *result_compare(ProbeRun *probe, Pool *pool, const Comparison *comparison, int type)
{
    Backend *backend = probe->session->backend;
    ProbeMatmul matmul = comparison->chained;
    matmul.out = comparison->results[type];
    if (!backend->probes->cublas(backend, &matmul)) {
        probe->failures++;
        return json_pack("{s:s}", "verdict", "no_algorithm");
    }
    ProbeMismatches mismatches;
    backend->probes->compare(backend, matmul.out, comparison->chained.out, comparison->mismatches[type].data);
    backend_download(backend, &mismatches, comparison->mismatches[type]);
    backend_synchronize(backend, STREAM_COMPUTE);
    if (!mismatches.count)
        return json_pack("{s:s}", "verdict", "identical");
    probe->failures++;
    return json_pack("{s:s,s:I,s:o}", "verdict", "differs", "mismatches", (json_int_t)mismatches.count, "example",
                     example_json(probe, pool, &comparison->chained, matmul.out, mismatches.last - 1));
}

static const char *result_text(Pool *pool, const json_t *result, Tensor out)
{
    double mismatches = json_number_value(json_object_get(result, "mismatches"));
    return mismatches > 0.0 ? pool_format(pool, "%.3g%% differ", 100.0 * mismatches / (double)tensor_numel(out))
                            : json_string_value(json_object_get(result, "verdict"));
}

static void comparison_report(ProbeRun *probe, Pool *pool, const Comparison *comparison)
{
    Tensor out = comparison->chained.out;
    json_int_t inner = probe_inner_size(&comparison->chained);
    json_t *in_fp32 = result_compare(probe, pool, comparison, 0);
    json_t *in_bf16 = result_compare(probe, pool, comparison, 1);
    const char *matrix = matrix_names[comparison->matrix];
    json_array_append_new(probe->rows,
                          json_pack("{s:s,s:s,s:s,s:I,s:I,s:I,s:o,s:o}", "model", comparison->model->name, "matrix",
                                    matrix, "use", comparison->use->name, "m", (json_int_t)out.rows, "n",
                                    (json_int_t)out.columns, "k", inner, "f32", in_fp32, "bf16", in_bf16));
    if (probe->session->json)
        return;
    session_print(probe->session, "%-20s%-6s%-16s%7lld%7lld%7lld%16s%16s\n", comparison->model->name, matrix,
                  comparison->use->name, (long long)out.rows, (long long)out.columns, inner,
                  result_text(pool, in_fp32, out), result_text(pool, in_bf16, out));
    fflush(stdout);
}

/* New memory is zeroed, so the chains start from +0. */
static bool comparison_run(ProbeRun *probe, Comparison comparison, Error *error)
{
    Backend *backend = probe->session->backend;
    Pool pool = {0};
    Arena arena = arena_create_dry_run();
    tensors_alloc(&comparison, &arena);
    bool ok = backend_reserve(&pool, backend, arena.peak, &arena, error);
    if (ok) {
        tensors_alloc(&comparison, &arena);
        backend->probes->fill(backend, &comparison.chained);
        backend->probes->mma_chain(backend, &comparison.chained);
        /* If no kernel did anything, zeros would agree with zeros. */
        ok = element_fetch(backend, comparison.chained.out, 0, PROBE_ORDINARY_COLUMN) != 0 ||
             FAIL_RUN(error, "the plain chain of mma gave no result, so there is nothing to compare with");
    }
    if (ok)
        comparison_report(probe, &pool, &comparison);
    pool_free(&pool);
    return ok;
}

bool cublas_probe(ProbeRun *probe, Error *error)
{
    const Session *session = probe->session;
    if (session->backend->fast_unavailable_reason)
        return FAIL_INPUT(error, "cuBLASLt cannot be probed, since %s; or use --only mma",
                          session->backend->fast_unavailable_reason);
    if (!session->json)
        session_print(session, "\ncuBLASLt without split-K against a chain of mma\n%-42s%7s%7s%7s%16s%16s\n", "product",
                      "m", "n", "k", "f32", "bf16");
    for (const ModelShape *const *model = probe->tiny ? tiny_models : models; *model; model++) {
        for (Matrix matrix = 0; matrix < MATRIX_COUNT; matrix++) {
            for (const MatmulUse *use = uses; use < uses + COUNT_OF(uses); use++) {
                Comparison comparison = {
                    .model = *model, .matrix = matrix, .use = use, .rows = probe->tiny ? use->tiny_rows : use->rows};
                if (comparison.rows && !comparison_run(probe, comparison, error))
                    return false;
            }
        }
    }
    return true;
}
