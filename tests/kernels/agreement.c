/* Every back end gives the reference's bits, or in fast numerics comes close. */
#include "kernels/check/cases.h"
#include "kernels/check/check.h"
#include "tests/support/backends.h"
#include "tests/support/suite.h"

enum { SEEDS = 30, EMULATED_SEEDS = 15 };

SUITE(agreement);

static Bench bench_on(Pool *pool, TestBackend which, int threads, CheckConfig trial)
{
    Bench bench;
    ASSERT_OK(bench_open(pool, test_backend_open(pool, which, threads), trial, &bench, test_error()));
    return bench;
}

static void case_check(const char *name, void (*run)(Bench *bench))
{
    double worst = 0.0;
    for (int seed = 0; seed < SEEDS; seed++) {
        Pool pool = {0};
        Bench expected = bench_on(&pool, TEST_REFERENCE, 1, (CheckConfig){name, seed});
        run(&expected);
        for (TestBackend which = TEST_NATIVE; which <= (seed < EMULATED_SEEDS ? TEST_CUDA_MPI : TEST_DEFERRED);
             which++) {
            Bench found = bench_on(&pool, which, 1 + (seed + (int)which) % 3, (CheckConfig){name, seed});
            run(&found);
            const char *difference = bench_difference(&expected, &found, &worst);
            cr_assert(!difference, "%s on %s, seed %d: %s", name, test_backend_names[which], seed, difference);
        }
        pool_free(&pool);
    }
    KernelReport fast;
    ASSERT_OK(kernel_check(test_backend_open(test_pool(), TEST_CUDA_MPI, 1), &(KernelCase){name, run},
                           (CheckConfig){.fast = true}, EMULATED_SEEDS, &fast, test_error()));
    cr_assert(!fast.failure[0] && fast.cases == EMULATED_SEEDS, "%s in fast numerics: %s", name, fast.failure);
}

#define CASE_TEST(name, Args, version, subject)   \
    Test(agreement, name##_matches_the_reference) \
    {                                             \
        case_check(#name, name##_case);           \
    }
KERNEL_LIST(CASE_TEST)

/* Whether two benches agree once `change` is added to the element at `offset` of one of their tensors. */
static bool agree_after(bool fast, int offset, float change)
{
    Bench benches[2];
    Tensor last = {0};
    double worst = 0.0;
    for (int i = 0; i < 2; i++) {
        benches[i] = bench_on(test_pool(), TEST_REFERENCE, 1, (CheckConfig){.name = "stray", .fast = fast});
        last = bench_floats(&benches[i], 2, 2, 1);
    }
    ((float *)last.data)[offset] += change;
    return !bench_difference(&benches[0], &benches[1], &worst);
}

Test(agreement, stray_writes_and_wrong_values_are_noticed)
{
    cr_expect(agree_after(false, 0, 0.0f) && agree_after(true, 0, 1e-3f));
    cr_expect(!agree_after(false, -1, 1e36f) && !agree_after(true, -1, 1e36f));
    cr_expect(!agree_after(false, 0, 1e-6f) && !agree_after(true, 0, 0.1f) && !agree_after(true, 0, NAN));
}
