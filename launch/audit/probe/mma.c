/* The probe of the mma instruction. Each class of inputs is one matmul, so every row of a meets every column of b,
 * each pair with a c of its own. */
#include <math.h>

#include "core/math/rng.h"
#include "launch/audit/probe/probe.h"

enum { SIDE = 256, TINY_SIDE = 20, MAX_EXAMPLES = 3, SUBNORMAL = -127 };

/* Says which element is drawn. A bf16 is the upper half of the drawn float. */
typedef struct {
    Rng *rng;
    bool is_b;
    int64_t vector, k, inner;
} TermPosition;

typedef struct {
    const char *name;
    int64_t inner;
    float (*term)(TermPosition position);
    float (*start)(Rng *rng);
} InputClass;

/* Draws any sign and fraction, with an exponent in this range. */
static float float_draw(Rng *rng, int64_t min, int64_t max)
{
    uint32_t exponent = (uint32_t)(rng_integer(rng, min, max) + 127);
    return float_from_bits(((uint32_t)rng_integer(rng, 0, UINT32_MAX) & 0x807fffffu) | exponent << 23);
}

static float zero_draw(Rng *rng)
{
    return rng_one_in(rng, 2) ? 0.0f : -0.0f;
}

static float ordinary_start(Rng *rng)
{
    return float_draw(rng, -8, 8);
}

static float ordinary_term(TermPosition position)
{
    return float_draw(position.rng, -6, 4);
}

static float zero_start(Rng *rng)
{
    return rng_one_in(rng, 2) ? zero_draw(rng) : float_draw(rng, -70, -50);
}

/* Huge numbers meet only zeros. If the exponent of such a product counted, it would wipe out the small terms. */
static float zero_term(TermPosition position)
{
    if (position.k % 4 < 2)
        return position.k % 4 == position.is_b ? zero_draw(position.rng) : float_draw(position.rng, 100, 127);
    return position.vector % 8 == 7 || rng_one_in(position.rng, 2) ? zero_draw(position.rng)
                                                                   : float_draw(position.rng, -34, -26);
}

static float subnormal_start(Rng *rng)
{
    return rng_one_in(rng, 2) ? zero_draw(rng) : float_draw(rng, SUBNORMAL, SUBNORMAL + 2);
}

/* By b's column, the products lie below the adder's floor, among the subnormals, or far above them. */
static float subnormal_term(TermPosition position)
{
    static const int64_t exponents[] = {0, -4, -8, -12, -18, -24, 6, 100};
    int64_t exponent = exponents[position.vector % COUNT_OF(exponents)];
    return position.is_b ? float_draw(position.rng, exponent - 3, exponent)
                         : float_draw(position.rng, SUBNORMAL, SUBNORMAL + position.vector % 3);
}

static float nonfinite_start(Rng *rng)
{
    static const float specials[] = {INFINITY, -INFINITY, INFINITY, -INFINITY, 0.0f, -0.0f, NAN, -NAN};
    return rng_one_in(rng, 12) ? specials[rng_integer(rng, 0, COUNT_OF(specials) - 1)] : ordinary_start(rng);
}

static float nonfinite_term(TermPosition position)
{
    return position.k % 8 == 0 && rng_one_in(position.rng, 4) ? zero_draw(position.rng) : nonfinite_start(position.rng);
}

static float overflow_start(Rng *rng)
{
    return float_draw(rng, 120, 127);
}

static float overflow_term(TermPosition position)
{
    return float_draw(position.rng, 59, 64);
}

static float cancelling_start(Rng *rng)
{
    return rng_one_in(rng, 4) ? 0.0f : float_draw(rng, -24, -4);
}

/* Some terms miss their mirror image by a unit in the last place. */
static float cancelling_term(TermPosition position)
{
    return bf16_to_float(probe_operand(position.is_b, position.vector, position.k, position.inner) ^
                         rng_one_in(position.rng, 16));
}

static const InputClass classes[] = {
    {.name = "ordinary", .inner = MMA_K, .term = ordinary_term, .start = ordinary_start},
    {.name = "zeros", .inner = MMA_K, .term = zero_term, .start = zero_start},
    {.name = "subnormals", .inner = MMA_K, .term = subnormal_term, .start = subnormal_start},
    {.name = "NaNs and infinities", .inner = MMA_K, .term = nonfinite_term, .start = nonfinite_start},
    {.name = "overflow", .inner = MMA_K, .term = overflow_term, .start = overflow_start},
    {.name = "cancellation", .inner = MMA_K, .term = cancelling_term, .start = cancelling_start},
    {.name = "chains", .inner = 200, .term = ordinary_term, .start = ordinary_start},
    {.name = "cancelling chains", .inner = 200, .term = cancelling_term, .start = cancelling_start},
};

/* These lie on the host: `side` vectors each of a and b, and for each pair of them c and the GPU's d. */
typedef struct {
    int64_t side, inner;
    uint16_t *a, *b;
    float *c, *d;
} Results;

static Results inputs_draw(Pool *pool, const InputClass *inputs, int64_t side)
{
    Rng rng = rng_create(inputs->name, 1);
    Results results = {.side = side, .inner = inputs->inner};
    results.a = POOL_NEW(pool, uint16_t, side * inputs->inner);
    results.b = POOL_NEW(pool, uint16_t, side * inputs->inner);
    for (int is_b = 0; is_b < 2; is_b++) {
        uint16_t *terms = is_b ? results.b : results.a;
        for (int64_t i = 0; i < side * inputs->inner; i++) {
            TermPosition position = {
                .rng = &rng, .is_b = is_b, .vector = i / inputs->inner, .k = i % inputs->inner, .inner = inputs->inner};
            terms[i] = (uint16_t)(float_bits(inputs->term(position)) >> 16);
        }
    }
    results.c = POOL_NEW(pool, float, side *side);
    results.d = POOL_NEW(pool, float, side *side);
    for (int64_t i = 0; i < side * side; i++)
        results.c[i] = inputs->start(&rng);
    return results;
}

static bool results_fetch(Pool *pool, Backend *backend, const Results *results, Error *error)
{
    Tensor vectors = tensor_shape(DTYPE_BF16, results->side, results->inner);
    Tensor out = tensor_shape(DTYPE_F32, results->side, results->side);
    Arena arena;
    if (!backend_reserve(pool, backend, 2 * tensor_bytes(vectors) + tensor_bytes(out) + 4 * KIB, &arena, error))
        return false;
    ProbeMatmul matmul = {.out = arena_alloc_tensor(&arena, out), .b_transposed = true};
    matmul.a = arena_alloc_tensor(&arena, vectors);
    matmul.b = arena_alloc_tensor(&arena, vectors);
    backend_upload(backend, matmul.a, results->a);
    backend_upload(backend, matmul.b, results->b);
    backend_upload(backend, matmul.out, results->c);
    backend->probes->mma_chain(backend, &matmul);
    backend_download(backend, results->d, matmul.out);
    backend_synchronize(backend, STREAM_COMPUTE);
    return true;
}

static json_t *terms_json(Pool *pool, const uint16_t *terms, int64_t inner)
{
    char *text = POOL_NEW(pool, char, 5 * inner + 1);
    for (int64_t k = 0; k < inner; k++)
        snprintf(text + 5 * k, 6, "%04x ", terms[k]);
    return json_stringn(text, (size_t)(5 * inner - 1));
}

static json_t *float_json(float value)
{
    return json_sprintf("%08x", float_bits(value));
}

/* Returns the number of mismatches, and appends the first few to `examples`, which may be NULL. */
static int64_t mismatches_find(Pool *pool, const Results *results, const TensorCoreAdder *adder, json_t *examples)
{
    int64_t count = 0;
    for (int64_t i = 0; i < results->side * results->side; i++) {
        const uint16_t *a = results->a + i / results->side * results->inner;
        const uint16_t *b = results->b + i % results->side * results->inner;
        float model = mma_chain(adder, a, b, results->inner, results->c[i]);
        if (float_bits(model) == float_bits(results->d[i]))
            continue;
        count++;
        if (examples && count <= MAX_EXAMPLES)
            json_array_append_new(examples,
                                  json_pack("{s:o,s:o,s:o,s:o,s:o}", "a", terms_json(pool, a, results->inner), "b",
                                            terms_json(pool, b, results->inner), "c", float_json(results->c[i]), "gpu",
                                            float_json(results->d[i]), "model", float_json(model)));
    }
    return count;
}

/* Returns the name of an adder whose model gives all of the results, or NULL. */
static const char *matching_adder(Pool *pool, const Results *results)
{
    for (const TensorCoreAdder *const *adder = adders; *adder; adder++)
        if (!mismatches_find(pool, results, *adder, NULL))
            return (*adder)->name;
    return NULL;
}

static void examples_print(const Session *session, const json_t *examples)
{
    for (size_t i = 0; i < json_array_size(examples); i++) {
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach (json_array_get(examples, i), key, value)
            session_print(session, "    %-6s%s\n", key, json_string_value(value));
        session_print(session, "\n");
    }
}

static void class_report(ProbeRun *probe, Pool *pool, const char *name, const Results *results)
{
    const Session *session = probe->session;
    json_t *examples = json_array();
    int64_t count = results->side * results->side;
    int64_t mismatches = mismatches_find(pool, results, probe->adder, examples);
    const char *matching = mismatches ? matching_adder(pool, results) : probe->adder->name;
    if (mismatches)
        probe->failures++;
    json_array_append_new(probe->rows,
                          json_pack("{s:s,s:s,s:I,s:I,s:s?,s:o}", "class", name, "verdict",
                                    mismatches ? "differs" : "identical", "results", (json_int_t)count, "mismatches",
                                    (json_int_t)mismatches, "matching_adder", matching, "examples", examples));
    if (session->json)
        return;
    if (mismatches)
        session_print(session, "%-24s%lld of %lld differ; %s adder matches\n", name, (long long)mismatches,
                      (long long)count, matching ? pool_format(pool, "the %s", matching) : "no other");
    else
        session_print(session, "%-24sall %lld identical\n", name, (long long)count);
    examples_print(session, examples);
    fflush(stdout);
}

bool mma_probe(ProbeRun *probe, Error *error)
{
    if (!probe->session->json)
        session_print(probe->session, "\nmma against the model of the %s adder\n", probe->adder->name);
    bool ok = true;
    for (const InputClass *inputs = classes; ok && inputs < classes + COUNT_OF(classes); inputs++) {
        Pool pool = {0};
        Results results = inputs_draw(&pool, inputs, probe->tiny ? TINY_SIDE : SIDE);
        ok = results_fetch(&pool, probe->session->backend, &results, error);
        if (ok)
            class_report(probe, &pool, inputs->name, &results);
        pool_free(&pool);
    }
    return ok;
}
