/* The model of a tensor core's adder. Doubles hold every product, every truncated term and their sum exactly, so
 * nothing here rounds unasked. */
#include "kernels/tensor_core.h"

#include "core/math/portable_math.h"

const TensorCoreAdder hopper_adder = {.name = "hopper", .products = 16, .fraction_bits = 25, .min_exponent = -133};
const TensorCoreAdder ampere_adder = {.name = "ampere", .products = 8, .fraction_bits = 24, .min_exponent = -132};
const TensorCoreAdder *const adders[] = {&hopper_adder, &ampere_adder, NULL};

/* These stand for the exponents of zeros, and of infinities and NaNs. Their sum still counts as not finite. */
enum { ZERO_EXPONENT = -(1 << 12), NONFINITE_EXPONENT = 1 << 14, MAX_FINITE_EXPONENT = 2 * 127 };

const TensorCoreAdder *adder_of_capability(int major)
{
    return major >= 9 ? &hopper_adder : &ampere_adder;
}

static int32_t exponent_of(float value)
{
    int32_t biased = (int32_t)(float_bits(value) >> 23 & 0xff);
    if (biased == 0xff)
        return NONFINITE_EXPONENT;
    if (biased == 0)
        return value == 0.0f ? ZERO_EXPONENT : -126;
    return biased - 127;
}

MmaOperand mma_operand(const uint16_t *bf16, int64_t stride, int64_t count)
{
    MmaOperand operand;
    for (int k = 0; k < MMA_K; k++) {
        float value = k < count ? bf16_to_float(bf16[k * stride]) : 0.0f;
        operand.values[k] = value;
        operand.exponents[k] = exponent_of(value);
    }
    return operand;
}

static double power_of_two(int exponent)
{
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

static float float_toward_zero(double exact)
{
    if (fabs(exact) >= 0x1p128)
        return exact > 0.0 ? INFINITY : -INFINITY;
    float nearest = (float)exact;
    bool rounded_up = fabs((double)nearest) > fabs(exact);
    float truncated = rounded_up ? float_from_bits(float_bits(nearest) - 1) : nearest;
    return truncated == 0.0f ? 0.0f : truncated;
}

static float nonfinite_step(const MmaOperand *a, const MmaOperand *b, Range terms, float c)
{
    double sum = c;
    for (int64_t k = terms.first; k < range_end(terms); k++)
        sum += a->values[k] * b->values[k];
    return isnan(sum) ? float_from_bits(INT32_MAX) : (float)sum;
}

static inline float adder_step(const TensorCoreAdder *adder, const MmaOperand *a, const MmaOperand *b, Range terms,
                               float c)
{
    int32_t largest = (int32_t)max_i64(adder->min_exponent, exponent_of(c));
    for (int64_t k = terms.first; k < range_end(terms); k++) {
        int32_t exponent = a->exponents[k] + b->exponents[k];
        largest = exponent > largest ? exponent : largest;
    }
    if (largest > MAX_FINITE_EXPONENT)
        return nonfinite_step(a, b, terms, c);

    /* A product is below 4 times its power of two, so 16 of them fit in an int32_t at 25 bits of fraction. */
    double to_units = power_of_two(adder->fraction_bits - largest);
    int32_t units = 0;
    for (int64_t k = terms.first; k < range_end(terms); k++)
        units += (int32_t)(a->values[k] * b->values[k] * to_units);
    double sum = (double)units + (double)(int32_t)(c * to_units);
    return float_toward_zero(sum * power_of_two(largest - adder->fraction_bits));
}

/* The counts are constants, so that the compiler vectorises the steps. */
float mma_accumulate(const TensorCoreAdder *adder, const MmaOperand *a, const MmaOperand *b, float c)
{
    enum { HALF = MMA_K / 2 };
    if (adder->products == MMA_K)
        return adder_step(adder, a, b, (Range){0, MMA_K}, c);
    c = adder_step(adder, a, b, (Range){0, HALF}, c);
    return adder_step(adder, a, b, (Range){HALF, HALF}, c);
}

float mma_chain(const TensorCoreAdder *adder, const uint16_t *a, const uint16_t *b, int64_t inner, float c)
{
    for (int64_t first = 0; first < inner; first += MMA_K) {
        MmaOperand left = mma_operand(a + first, 1, inner - first);
        MmaOperand right = mma_operand(b + first, 1, inner - first);
        c = mma_accumulate(adder, &left, &right, c);
    }
    return c;
}
