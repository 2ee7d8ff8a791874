/* Every backend gives the reference's bits, or in fast numerics comes close. */
#include "kernels/check/cases/cases.h"
#include "kernels/check/check.h"
#include "tests/support/backends.h"
#include "tests/support/suite.h"

enum { SEEDS = 30, EMULATED_SEEDS = 15 };

SUITE(agreement);

static KernelFixture fixture_on(Pool *pool, TestBackend which, int threads, CheckConfig config)
{
    KernelFixture fixture;
    ASSERT_OK(kernel_fixture_open(pool, test_backend_open(pool, which, threads), config, &fixture, test_error()));
    return fixture;
}

static void case_check(const char *name, void (*run)(KernelFixture *fixture))
{
    double worst = 0.0;
    for (int seed = 0; seed < SEEDS; seed++) {
        Pool pool = {0};
        KernelFixture expected = fixture_on(&pool, TEST_REFERENCE, 1, (CheckConfig){name, seed});
        run(&expected);
        TestBackend last = seed < EMULATED_SEEDS ? TEST_CUDA_MPI : TEST_DEFERRED;
        for (TestBackend which = TEST_NATIVE; which <= last; which++) {
            int threads = 1 + (seed + (int)which) % 3;
            KernelFixture found = fixture_on(&pool, which, threads, (CheckConfig){name, seed});
            run(&found);
            const char *difference = kernel_fixture_difference(&expected, &found, &worst);
            cr_assert(!difference, "%s on %s, seed %d: %s", name, test_backend_names[which], seed, difference);
        }
        pool_free(&pool);
    }
    KernelReport fast;
    ASSERT_OK(kernel_check(test_backend_open(test_pool(), TEST_CUDA_MPI, 1), &(KernelCase){name, run},
                           (CheckConfig){.fast = true}, EMULATED_SEEDS, &fast, test_error()));
    cr_assert(!fast.failure[0] && fast.cases == EMULATED_SEEDS, "%s in fast numerics: %s", name, fast.failure);
}

#define CASE_TEST(name, Args, subject, operator_name, ...) \
    Test(agreement, name##_matches_the_reference)          \
    {                                                      \
        case_check(operator_name, name##_case);            \
    }
KERNEL_LIST(CASE_TEST)

/* Returns whether two fixtures agree once `change` is added to the element at `offset` of one of their tensors. */
static bool agree_after(bool fast, int offset, float change)
{
    KernelFixture fixtures[2];
    Tensor last = {0};
    double worst = 0.0;
    for (int i = 0; i < 2; i++) {
        fixtures[i] = fixture_on(test_pool(), TEST_REFERENCE, 1, (CheckConfig){.name = "stray", .fast = fast});
        last = fixture_activations(&fixtures[i], 2, 2, 1);
    }
    ((float *)last.data)[offset] += change;
    return !kernel_fixture_difference(&fixtures[0], &fixtures[1], &worst);
}

Test(agreement, stray_writes_and_wrong_values_are_noticed)
{
    enum { IN_GUARD_BAND = -1 };
    static const struct {
        bool fast;
        int offset;
        float change;
        bool agrees;
    } cases[] = {
        {.change = 0.0f, .agrees = true},
        {.change = 1e-6f},
        {.offset = IN_GUARD_BAND, .change = 1e36f},
        {.fast = true, .change = 1e-3f, .agrees = true},
        {.fast = true, .change = 0.1f},
        {.fast = true, .change = NAN},
        {.fast = true, .offset = IN_GUARD_BAND, .change = 1e36f},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        cr_expect_eq(agree_after(cases[i].fast, cases[i].offset, cases[i].change), cases[i].agrees, "case %d", i);
}
