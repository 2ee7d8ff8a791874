/* The model of the tensor cores, against cases worked by hand and against the rules written out in integers. */
#include "kernels/tensor_core.h"

#include <math.h>

#include "core/math/rng.h"
#include "tests/support/suite.h"

SUITE(tensor_core);

#define QUIET_NAN 0x7fffffffu
#define LARGEST 0x1.fffffep127f

/* Terms that are left out are zeros. */
typedef struct {
    const char *name;
    float a[MMA_K], b[MMA_K];
    float c;
    float hopper, ampere;
} WorkedCase;

static const WorkedCase worked[] = {
    {.name = "small integers are exact", .a = {1, 2, 3}, .b = {4, 5, -6}, .c = 7, .hopper = 3, .ampere = 3},

    {.name = "a zero result is positive",
     .a = {-0.0f, 1, 1},
     .b = {1, -1, 1},
     .c = -0.0f,
     .hopper = 0.0f,
     .ampere = 0.0f},
    {.name = "zeros of either sign give +0", .a = {-0.0f}, .b = {1}, .c = -0.0f, .hopper = 0.0f, .ampere = 0.0f},
    {.name = "a zero product has no exponent",
     .a = {0, 0x1p-60f},
     .b = {0x1p127f, 0x1p-60f},
     .hopper = 0x1p-120f,
     .ampere = 0x1p-120f},

    /* The ones cancel, and leave what the adder kept of the small term. */
    {.name = "both keep 24 bits", .a = {1, -1, 0x1p-24f}, .b = {1, 1, 1}, .hopper = 0x1p-24f, .ampere = 0x1p-24f},
    {.name = "hopper keeps 25 bits", .a = {1, -1, 0x1p-25f}, .b = {1, 1, 1}, .hopper = 0x1p-25f, .ampere = 0},
    {.name = "neither keeps 26 bits", .a = {1, -1, 0x1p-26f}, .b = {1, 1, 1}, .hopper = 0, .ampere = 0},
    {.name = "terms are cut toward zero",
     .a = {1, -1, -0x1.cp-24f},
     .b = {1, 1, 1},
     .hopper = -0x1.8p-24f,
     .ampere = -0x1p-24f},
    {.name = "c is cut too", .a = {1, -1}, .b = {1, 1}, .c = 0x1.fffffep-24f, .hopper = 0x1.8p-24f, .ampere = 0x1p-24f},
    {.name = "c's exponent counts", .a = {-0x1p-26f, -0x1p-26f}, .b = {1, 1}, .c = 1, .hopper = 1, .ampere = 1},
    /* 2.25 has the exponent 0, as its factors have, and not 1. */
    {.name = "products are not normalised",
     .a = {1.5f, -1.5f, 0x1.8p-24f},
     .b = {1.5f, 1.5f, 1},
     .hopper = 0x1.8p-24f,
     .ampere = 0x1p-24f},
    {.name = "the sum is cut, not rounded up", .a = {0x1.8p-24f}, .b = {1}, .c = 1, .hopper = 1, .ampere = 1},
    {.name = "the sum is cut toward zero", .a = {0x1p-25f}, .b = {1}, .c = -1, .hopper = -0x1.fffffep-1f, .ampere = -1},
    /* 16 * (255 / 128)^2, plus the 2 - 2^-23 of c cut to the sum's 2^-17. */
    {.name = "the widest sum fits",
     .a = {0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f,
           0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f},
     .b = {0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f,
           0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f, 0x1.fep0f},
     .c = 0x1.fffffep0f,
     .hopper = 65025.0f / 1024 + 2 - 0x1p-17f,
     .ampere = 65025.0f / 1024 + 2 - 0x1p-17f},
    {.name = "ampere's second step starts afresh",
     .a = {1, -1, [8] = 0x1p-40f},
     .b = {1, 1, [8] = 1},
     .hopper = 0,
     .ampere = 0x1p-40f},
    {.name = "ampere cuts between its steps",
     .a = {1, 0x1p-24f, [8] = -1},
     .b = {1, 1, [8] = 1},
     .hopper = 0x1p-24f,
     .ampere = 0},

    {.name = "a subnormal operand counts", .a = {0x1p-133f}, .b = {0x1p100f}, .hopper = 0x1p-33f, .ampere = 0x1p-33f},
    /* The cancelling products are 2^-33, but have the exponent -26. */
    {.name = "a subnormal has the exponent -126",
     .a = {0x1p-133f, -0x1p-133f, 0x1.cp-50f},
     .b = {0x1p100f, 0x1p100f, 1},
     .hopper = 0x1.8p-50f,
     .ampere = 0x1p-50f},
    {.name = "a subnormal c passes through",
     .a = {0},
     .b = {0},
     .c = -0x1p-149f,
     .hopper = -0x1p-149f,
     .ampere = -0x1p-149f},
    {.name = "a subnormal sum is cut",
     .a = {0x1.cp-100f},
     .b = {0x1p-48f},
     .hopper = 0x1.8p-148f,
     .ampere = 0x1.8p-148f},
    {.name = "a sum below the subnormals is +0", .a = {-0x1p-100f}, .b = {0x1p-50f}, .hopper = 0.0f, .ampere = 0.0f},
    /* The floors leave units of 2^-158 and of 2^-156. A term that is kept takes the sum below 2^-149. */
    {.name = "both floors keep 2^-156",
     .a = {0x1p-100f, -0x1p-100f},
     .b = {0x1p-49f, 0x1p-56f},
     .hopper = 0,
     .ampere = 0},
    {.name = "ampere's floor drops 2^-157",
     .a = {0x1p-100f, -0x1p-100f},
     .b = {0x1p-49f, 0x1p-57f},
     .hopper = 0,
     .ampere = 0x1p-149f},
    {.name = "hopper's floor keeps 2^-158",
     .a = {0x1p-100f, -0x1p-100f},
     .b = {0x1p-49f, 0x1p-58f},
     .hopper = 0,
     .ampere = 0x1p-149f},
    {.name = "hopper's floor drops 2^-159",
     .a = {0x1p-100f, -0x1p-100f},
     .b = {0x1p-49f, 0x1p-59f},
     .hopper = 0x1p-149f,
     .ampere = 0x1p-149f},

    {.name = "below 2^128 a sum is finite",
     .a = {0x1p103f},
     .b = {1},
     .c = LARGEST,
     .hopper = LARGEST,
     .ampere = LARGEST},
    {.name = "from 2^128 it is infinite",
     .a = {-0x1p104f},
     .b = {1},
     .c = -LARGEST,
     .hopper = -INFINITY,
     .ampere = -INFINITY},
    {.name = "products beyond a float may cancel",
     .a = {0x1p127f, -0x1p127f},
     .b = {0x1p127f, 0x1p127f},
     .c = 1,
     .hopper = 0,
     .ampere = 0},
    {.name = "ampere overflows between its steps",
     .a = {0x1p64f, [8] = -0x1p64f},
     .b = {0x1p64f, [8] = 0x1p64f},
     .hopper = 0,
     .ampere = INFINITY},

    {.name = "an infinity passes through",
     .a = {INFINITY, 0x1p127f},
     .b = {-0x1p-133f, 0x1p127f},
     .hopper = -INFINITY,
     .ampere = -INFINITY},
    {.name = "an infinite c passes through",
     .a = {-0x1p127f},
     .b = {0x1p127f},
     .c = INFINITY,
     .hopper = INFINITY,
     .ampere = INFINITY},
    {.name = "zero times infinity", .a = {0}, .b = {INFINITY}, .hopper = NAN, .ampere = NAN},
    {.name = "infinities of both signs",
     .a = {INFINITY, [15] = INFINITY},
     .b = {1, [15] = -1},
     .hopper = NAN,
     .ampere = NAN},
    {.name = "an infinity against c", .a = {INFINITY}, .b = {1}, .c = -INFINITY, .hopper = NAN, .ampere = NAN},
    {.name = "a NaN times zero", .a = {[9] = -NAN}, .b = {0}, .hopper = NAN, .ampere = NAN},
    {.name = "a NaN as c", .a = {1}, .b = {1}, .c = -NAN, .hopper = NAN, .ampere = NAN},
};

typedef struct {
    uint16_t a[MMA_K], b[MMA_K];
    float c;
} Step;

static uint32_t result_bits(const TensorCoreAdder *adder, const Step *step)
{
    return float_bits(mma_chain(adder, step->a, step->b, MMA_K, step->c));
}

Test(tensor_core, cases_worked_by_hand)
{
    for (const WorkedCase *example = worked; example < worked + COUNT_OF(worked); example++) {
        Step step = {.c = example->c};
        for (int k = 0; k < MMA_K; k++) {
            step.a[k] = (uint16_t)(float_bits(example->a[k]) >> 16);
            step.b[k] = (uint16_t)(float_bits(example->b[k]) >> 16);
        }
        for (const TensorCoreAdder *const *adder = adders; *adder; adder++) {
            float expected = *adder == &hopper_adder ? example->hopper : example->ampere;
            uint32_t found = result_bits(*adder, &step);
            cr_expect_eq(found, isnan(expected) ? QUIET_NAN : float_bits(expected), "%s, on %s: %a, not %a",
                         example->name, (*adder)->name, float_from_bits(found), expected);
        }
    }
}

/* An eighth are zeros. An exponent of -127 or less gives a subnormal. */
static uint32_t bits_draw(Rng *rng, int64_t min, int64_t max)
{
    uint32_t exponent = (uint32_t)min_i64(254, max_i64(0, rng_integer(rng, min, max) + 127));
    uint32_t bits = ((uint32_t)rng_integer(rng, 0, UINT32_MAX) & 0x807fffffu) | exponent << 23;
    return rng_one_in(rng, 8) ? bits & 0x80000000u : bits;
}

/* Draws finite inputs, with a's and b's exponents each around some number within `reach` of 0, and c's around their
 * sum. */
static Step step_draw(Rng *rng, int64_t reach)
{
    int64_t of_a = rng_integer(rng, -reach, reach);
    int64_t of_b = rng_integer(rng, -reach, reach);
    int64_t spread = rng_integer(rng, 0, 10);
    Step step = {.c = float_from_bits(bits_draw(rng, of_a + of_b - 3 * spread, of_a + of_b + 3 * spread))};
    for (int k = 0; k < MMA_K; k++) {
        step.a[k] = (uint16_t)(bits_draw(rng, of_a - spread, of_a + spread) >> 16);
        step.b[k] = (uint16_t)(bits_draw(rng, of_b - spread, of_b + spread) >> 16);
    }
    return step;
}

/* A term is significand * 2^(exponent - 23), and the significand has the sign. */
typedef struct {
    int64_t significand, exponent;
} Term;

static Term term_of(uint32_t bits)
{
    int64_t biased = bits >> 23 & 0xff;
    int64_t magnitude = (bits & 0x7fffff) | (biased ? 1 << 23 : 0);
    return (Term){bits >> 31 ? -magnitude : magnitude, max_i64(biased, 1) - 127};
}

static int64_t scale_truncating(int64_t value, int64_t shift)
{
    return shift >= 0 ? value * ((int64_t)1 << shift) : value / ((int64_t)1 << min_i64(-shift, 62));
}

static uint32_t integer_step(const TensorCoreAdder *adder, const uint16_t *a, const uint16_t *b, uint32_t c)
{
    Term terms[MMA_K + 1] = {term_of(c)};
    for (int k = 0; k < adder->products; k++) {
        Term left = term_of((uint32_t)a[k] << 16);
        Term right = term_of((uint32_t)b[k] << 16);
        terms[k + 1] =
            (Term){scale_truncating(left.significand * right.significand, -23), left.exponent + right.exponent};
    }
    int64_t largest = adder->min_exponent;
    for (int i = 0; i <= adder->products; i++)
        largest = terms[i].significand ? max_i64(largest, terms[i].exponent) : largest;
    int64_t unit = largest - adder->fraction_bits;
    int64_t sum = 0;
    for (int i = 0; i <= adder->products; i++)
        sum += terms[i].significand ? scale_truncating(terms[i].significand, terms[i].exponent - 23 - unit) : 0;
    if (!sum)
        return 0;
    int64_t exponent = max_i64(-126, unit + 63 - __builtin_clzll((uint64_t)llabs(sum)));
    int64_t magnitude =
        min_i64(0x7f800000, ((exponent + 126) << 23) + scale_truncating(llabs(sum), unit - (exponent - 23)));
    return (uint32_t)magnitude | (sum < 0 && magnitude ? 0x80000000u : 0);
}

Test(tensor_core, the_rules_in_integers_agree_over_the_whole_range)
{
    for (int seed = 0; seed < 40000; seed++) {
        Rng rng = rng_create("integers", seed);
        const TensorCoreAdder *adder = adders[seed % 2];
        Step step = step_draw(&rng, 130);
        uint32_t expected = float_bits(step.c);
        for (int k = 0; k < MMA_K && isfinite(float_from_bits(expected)); k += adder->products)
            expected = integer_step(adder, step.a + k, step.b + k, expected);
        if (result_bits(adder, &step) != expected)
            cr_assert_fail("seed %d: %08x, not %08x", seed, result_bits(adder, &step), expected);
    }
}

Test(tensor_core, the_order_within_a_step_does_not_matter)
{
    for (int seed = 0; seed < 1000; seed++) {
        Rng rng = rng_create("order", seed);
        const TensorCoreAdder *adder = adders[seed % 2];
        Step step = step_draw(&rng, 70);
        Step permuted = step;
        for (int k = 0; k < MMA_K; k++) {
            int own = k % adder->products;
            int from = k - own + (int)random_permute(rng.key, (uint64_t)adder->products, (uint64_t)own);
            permuted.a[k] = step.b[from];
            permuted.b[k] = step.a[from];
        }
        cr_assert_eq(result_bits(adder, &permuted), result_bits(adder, &step), "seed %d", seed);
    }
}

Test(tensor_core, scaling_by_a_power_of_two_commutes)
{
    for (int seed = 0; seed < 1000; seed++) {
        Rng rng = rng_create("scaling", seed);
        const TensorCoreAdder *adder = adders[seed % 2];
        Step step = step_draw(&rng, 15);
        float scale = ldexpf(1.0f, (int)rng_integer(&rng, -30, 30));
        Step scaled = step;
        scaled.c *= scale;
        for (int k = 0; k < MMA_K; k++)
            scaled.a[k] = bf16_from_float(bf16_to_float(step.a[k]) * scale);
        cr_assert_eq(result_bits(adder, &scaled), float_bits(float_from_bits(result_bits(adder, &step)) * scale),
                     "seed %d", seed);
    }
}

Test(tensor_core, a_step_of_zero_products_returns_c)
{
    for (int seed = 0; seed < 1000; seed++) {
        Rng rng = rng_create("zeros", seed);
        Step step = step_draw(&rng, 130);
        for (int k = 0; k < MMA_K; k++)
            *(rng_one_in(&rng, 2) ? &step.a[k] : &step.b[k]) &= 0x8000;
        cr_assert_eq(result_bits(adders[seed % 2], &step), float_bits(step.c + 0.0f), "seed %d", seed);
    }
}

/* Within one instruction the ones would cut the small term off, and a term past the end would add 1. */
Test(tensor_core, a_chain_runs_in_ascending_order_and_ends_at_its_length)
{
    const uint16_t one = 0x3f80;
    const uint16_t small = bf16_from_float(0x1p-40f);
    const uint16_t a[2 * MMA_K] = {one, one | 0x8000, [MMA_K] = small, one};
    const uint16_t b[2 * MMA_K] = {one, one, [MMA_K] = one, one};
    for (const TensorCoreAdder *const *adder = adders; *adder; adder++) {
        cr_expect_eq(mma_chain(*adder, a, b, MMA_K + 1, 0x1p-41f), 0x1p-40f);
        cr_expect_eq(mma_chain(*adder, a, b, 0, 0x1p-41f), 0x1p-41f);
    }
}

Test(tensor_core, a_gpus_capability_gives_its_adder)
{
    cr_expect_eq(adder_of_capability(8), &ampere_adder);
    cr_expect_eq(adder_of_capability(9), &hopper_adder);
    cr_expect_eq(adder_of_capability(10), &hopper_adder);
}
