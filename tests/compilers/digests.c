/* Prints a digest of what each kernel gives on its drawn cases, and of each portable function on drawn arguments. The
 * lines must be the same for every compiler, processor and set of kernels. Usage: digests KERNELS */
#include <stdio.h>

#include "kernels/check/check.h"
#include "kernels/common/elements.h"

/* Between them the cases are aligned and unaligned, with and without special values, and of each stored type. */
enum { CASES = 10, ARGUMENTS = 20000, THREADS = 2, CANNOT_RUN_HERE = 77 };

static uint64_t double_canonical_bits(double value)
{
    uint64_t bits = CANONICAL_NAN_BITS;
    if (!isnan(value))
        memcpy(&bits, &value, sizeof bits);
    return bits;
}

static uint64_t element_bits(Tensor flat, int64_t at)
{
    if (flat.dtype == DTYPE_F32 || flat.dtype == DTYPE_BF16 || flat.dtype == DTYPE_F16)
        return float_canonical_bits(weight_at(flat, 0, at));
    uint64_t bits = 0;
    memcpy(&bits, (const char *)flat.data + at * dtype_size(flat.dtype), (size_t)dtype_size(flat.dtype));
    return bits;
}

/* The digest covers results, inputs and guard bands alike. */
static uint64_t kernel_digest(Backend *backend, const KernelCase *kernel)
{
    uint64_t digest = 0;
    for (int64_t seed = 0; seed < CASES; seed++) {
        Pool pool = {0};
        KernelFixture fixture;
        Error error;
        ASSERT(kernel_fixture_open(&pool, backend, (CheckConfig){kernel->name, seed}, &fixture, &error));
        kernel->run(&fixture);
        for (const GuardedTensor *guarded = fixture.tensors; guarded < fixture.tensors + fixture.tensor_count;
             guarded++)
            for (int64_t at = 0; at < guarded->whole.columns; at++)
                digest = random_bits(digest, element_bits(guarded->whole, at));
        pool_free(&pool);
    }
    return digest;
}

/* Draws a value of either sign and of any magnitude below 2^`max_exponent`, and now and then a special one. */
static double argument_draw(Rng *rng, int max_exponent)
{
    static const double specials[] = {0.0, -0.0, 1.0, 0x1p-1070, 0x1p-140};
    if (rng_one_in(rng, 50))
        return specials[rng_integer(rng, 0, COUNT_OF(specials) - 1)];
    double fraction = rng_uniform(rng, -1.0, 1.0);
    return ldexp(fraction, (int)rng_integer(rng, -max_exponent, max_exponent));
}

/* Each is an expression of x, the exponent that bounds x, and whether x may also be infinite or NaN. */
#define FUNCTION_LIST(X)                                                      \
    X(portable_expf((float)x), 8, true)                                       \
    X(portable_exp(x), 11, true)                                              \
    X(portable_log(x), 1023, true)                                            \
    X(portable_pow(fabs(x), rng_uniform(&rng, 0.0, 9.0)), 20, false)          \
    X(portable_shifted_sin(x, 3), 39, false)                                  \
    X(portable_sin(x), 39, false)                                             \
    X(portable_cos(x), 39, false)                                             \
    X(bf16_to_float(bf16_from_float((float)x)), 127, true)                    \
    X(f16_to_float((uint16_t)(float_bits((float)x) >> 4)), 1, false)          \
    X(random_normal(rng.key, double_canonical_bits(x)), 1, false)             \
    X((double)random_permute(double_canonical_bits(x), 1000003, 7), 1, false) \
    X((double)(random_key(double_canonical_bits(x), "\xc3\xa9") >> 11), 1, false)

static void functions_print(void)
{
    static const double beyond[] = {INFINITY, -INFINITY, NAN};
#define FUNCTION_PRINT(expression, max_exponent, takes_any)                                                 \
    {                                                                                                       \
        Rng rng = rng_create(#expression, 0);                                                               \
        uint64_t digest = 0;                                                                                \
        for (int i = 0; i < ARGUMENTS; i++) {                                                               \
            double x = (takes_any) && i < COUNT_OF(beyond) ? beyond[i] : argument_draw(&rng, max_exponent); \
            digest = random_bits(digest, double_canonical_bits(expression));                                \
        }                                                                                                   \
        printf("%016llx %s\n", (unsigned long long)digest, #expression);                                    \
    }
    FUNCTION_LIST(FUNCTION_PRINT)
}

int main(int count, char **words)
{
    KernelChoice choice = KERNELS_AUTO;
    while (count == 2 && kernel_set_names[choice] && strcmp(kernel_set_names[choice], words[1]) != 0)
        choice++;
    ASSERT(count == 2 && kernel_set_names[choice]);
    Backend *backend;
    Error error;
    if (!backend_open(choice, THREADS, &backend, &error))
        return CANNOT_RUN_HERE;
    for (const KernelCase *kernel = kernel_cases; kernel->name; kernel++)
        printf("%016llx %s\n", (unsigned long long)kernel_digest(backend, kernel), kernel->name);
    functions_print();
    backend_close(backend);
    return 0;
}
