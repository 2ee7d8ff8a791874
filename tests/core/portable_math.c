/* The deterministic maths functions against the C library's, and random permutations. */
#include "core/math/portable_math.h"

#include "core/math/rng.h"
#include "tests/support/suite.h"

SUITE(portable_math);

enum { SAMPLES = 100000 };

Test(portable_math, float_exp_is_within_two_ulps_of_the_c_library)
{
    Rng rng = rng_create("expf", 1);
    for (int i = 0; i < SAMPLES; i++) {
        float x = (float)rng_uniform(&rng, EXP_MIN_INPUT, EXP_MAX_INPUT);
        cr_assert_float_eq(portable_expf(x) / exp((double)x), 1.0, 0x1p-22, "at %a", x);
    }
    cr_expect(portable_expf(0.0f) == 1.0f && portable_expf(-INFINITY) == 0.0f && portable_expf(1e9f) == INFINITY);
    cr_expect(isnan(portable_expf(NAN)));
}

Test(portable_math, double_functions_follow_the_c_library)
{
    Rng rng = rng_create("doubles", 1);
    for (int i = 0; i < SAMPLES; i++) {
        double x = rng_uniform(&rng, -700.0, 700.0);
        double angle = x * rng_uniform(&rng, 0.0, 1e4);
        cr_assert_float_eq(portable_exp(x) / exp(x), 1.0, 1e-15, "at %a", x);
        cr_assert_float_eq(portable_log(exp(x)), x, 1e-15 * (1.0 + fabs(x)), "at %a", x);
        cr_assert_float_eq(portable_sin(angle), sin(angle), 1e-15, "at %a", angle);
        cr_assert_float_eq(portable_cos(angle), cos(angle), 1e-15, "at %a", angle);
        cr_assert_float_eq(portable_pow(0.99, fabs(x)) / pow(0.99, fabs(x)), 1.0, 1e-14, "at %a", x);
    }
}

Test(portable_math, edges_have_their_usual_values)
{
    cr_expect(portable_log(1.0) == 0.0 && portable_log(0.0) == -INFINITY && isnan(portable_log(-1.0)));
    cr_expect(portable_pow(0.0, 3.0) == 0.0 && portable_pow(0.0, 0.0) == 1.0);
    cr_expect(portable_cos(0.0) == 1.0 && portable_cos(PORTABLE_PI) == -1.0);
}

Test(portable_math, a_permutation_visits_every_index_once)
{
    for (uint64_t count = 1; count < 300; count++) {
        bool seen[300] = {0};
        for (uint64_t i = 0; i < count; i++) {
            uint64_t position = random_permute(count * 77, count, i);
            cr_assert(position < count && !seen[position]);
            seen[position] = true;
        }
    }
}
