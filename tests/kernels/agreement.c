/* Every back end gives the reference's bits. */
#include "tests/kernels/cases.h"
#include "tests/support/backends.h"
#include "tests/support/suite.h"

enum { SEEDS = 30 };

SUITE(agreement);

static void case_check(const char *name, void (*run)(Bench *bench))
{
    for (int seed = 0; seed < SEEDS; seed++) {
        Pool pool = {0};
        Bench expected = bench_open(&pool, test_backend_open(&pool, TEST_REFERENCE, 1), name, seed);
        run(&expected);
        for (TestBackend which = TEST_NATIVE; which < TEST_BACKEND_COUNT; which++) {
            Bench found = bench_open(&pool, test_backend_open(&pool, which, 1 + (seed + (int)which) % 3), name, seed);
            run(&found);
            const char *difference = bench_difference(&expected, &found);
            cr_assert(!difference, "%s on %s, seed %d: %s", name, test_backend_names[which], seed, difference);
        }
        pool_free(&pool);
    }
}

#define CASE_TEST(name, Args, version)            \
    Test(agreement, name##_matches_the_reference) \
    {                                             \
        case_check(#name, name##_case);           \
    }
KERNEL_LIST(CASE_TEST)

Test(agreement, one_stray_write_is_noticed)
{
    Bench benches[2];
    Tensor last = {0};
    for (int i = 0; i < 2; i++) {
        benches[i] = bench_open(test_pool(), test_backend_open(test_pool(), TEST_REFERENCE, 1), "stray", 0);
        last = bench_floats(&benches[i], 2, 2, 1);
    }
    cr_assert_null(bench_difference(&benches[0], &benches[1]));
    ((float *)last.data)[-1] = 0.0f;
    cr_assert_not_null(bench_difference(&benches[0], &benches[1]));
}
