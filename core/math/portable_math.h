/* Deterministic exp, log, pow, sin and cos, and casts between float and bf16, f16 and FP8. They use IEEE + - * / sqrt
 * and fma alone, so every machine gives the same bits, whereas the C library's functions differ between versions and
 * devices. C and CUDA share this header. */
#pragma once

#include <math.h>
#include <string.h>

#include "core/base.h"

#define PORTABLE_PI 3.14159265358979323846
#define PORTABLE_LN2 0.69314718055994530942

/* Vector kernels evaluate portable_expf from these same constants. */
#define EXP_MIN_INPUT (-87.0f) /* below it the result is 0, which keeps slow subnormals out of softmax */
#define EXP_MAX_INPUT 88.0f    /* above it the result is infinite */
#define EXP_LOG2E 1.44269504f
#define EXP_LN2_HIGH 0.693147182f
#define EXP_LN2_LOW (-1.90465430e-9f)
#define EXP_ROUNDER 12583039.0f /* 1.5 * 2^23 + 127: adding it leaves the biased exponent in the low bits */
#define EXP_DEGREE 7
#define EXP_TAYLOR                                                                     \
    {                                                                                  \
        1.0f, 1.0f, 1.0f / 2, 1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720, 1.0f / 5040 \
    }

HOST_DEVICE uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

HOST_DEVICE float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* bfloat16 is the upper half of a float. Downcasting rounds to nearest, ties to even, and makes a NaN quiet. */
HOST_DEVICE uint16_t bf16_from_float(float value)
{
    uint32_t bits = float_bits(value);
    uint32_t is_odd = bits >> 16 & 1u;
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40u : (bits + 0x7fffu + is_odd) >> 16);
}

HOST_DEVICE float bf16_to_float(uint16_t bits)
{
    return float_from_bits((uint32_t)bits << 16);
}

/* f16 has a sign, 5 bits of exponent and 10 of fraction. Float has 13 more of fraction, and a bias larger by 112. */
enum { F16_SIGN = 0x8000, F16_INFINITY = 0x7c00, F16_MIN_NORMAL = 0x400, F16_REBIAS = 112 << 23 };

HOST_DEVICE float f16_to_float(uint16_t bits)
{
    uint32_t sign = (uint32_t)(bits & F16_SIGN) << 16;
    uint32_t magnitude = bits & (F16_SIGN - 1u);
    if (magnitude < F16_MIN_NORMAL)
        return float_from_bits(sign | float_bits((float)magnitude * 0x1p-24f));
    if (magnitude < F16_INFINITY)
        return float_from_bits(sign | ((magnitude << 13) + F16_REBIAS));
    return float_from_bits(sign | magnitude << 13 | float_bits(INFINITY));
}

/* Rounds to nearest, ties to even. A NaN keeps the bits of its payload that fit. */
HOST_DEVICE uint16_t f16_from_float(float value)
{
    uint32_t sign = float_bits(value) >> 16 & F16_SIGN;
    uint32_t bits = float_bits(fabsf(value));
    uint32_t fraction = bits >> 13 & 0x3ffu;
    if (isnan(value))
        return (uint16_t)(sign | F16_INFINITY | (fraction ? fraction : 0x200u));
    if (fabsf(value) < 0x1p-14f)
        return (uint16_t)(sign | (uint32_t)rintf(fabsf(value) * 0x1p24f));
    uint32_t rounded = (bits - F16_REBIAS + 0xfffu + (fraction & 1u)) >> 13;
    return (uint16_t)(sign | min_i64(rounded, F16_INFINITY));
}

/* FP8 E4M3 has a sign, 4 bits of exponent and 3 of fraction. Shifted into an f16, its bits give the value divided by
 * FP8_GAIN. */
enum { FP8_SIGN = 0x80, FP8_NAN = 0x7f, FP8_SHIFT = 7, FP8_GAIN = 256, FP8_MAX = 448 };

HOST_DEVICE uint16_t fp8_as_f16(uint8_t bits)
{
    return (uint16_t)((bits & FP8_SIGN) << 8 | (bits & FP8_NAN) << FP8_SHIFT);
}

/* The two NaN codes read as 480 and -480, so whatever loads a file must check for them. */
HOST_DEVICE float fp8_to_float(uint8_t bits)
{
    return f16_to_float(fp8_as_f16(bits)) * (float)FP8_GAIN;
}

/* Processors disagree on the sign and payload of a NaN. */
#define CANONICAL_NAN_BITS 0x7fc00000u

HOST_DEVICE uint32_t float_canonical_bits(float value)
{
    return isnan(value) ? CANONICAL_NAN_BITS : float_bits(value);
}

/* e^x = 2^n * e^r with |r| <= ln(2) / 2. */
HOST_DEVICE float portable_expf(float x)
{
    if (x < EXP_MIN_INPUT)
        return 0.0f;
    if (x > EXP_MAX_INPUT)
        return INFINITY;
    const float taylor[] = EXP_TAYLOR;
    float rounded = fmaf(x, EXP_LOG2E, EXP_ROUNDER);
    float n = rounded - EXP_ROUNDER;
    float r = fmaf(n, -EXP_LN2_LOW, fmaf(n, -EXP_LN2_HIGH, x));
    float sum = taylor[EXP_DEGREE];
    for (int power = EXP_DEGREE - 1; power >= 0; power--)
        sum = fmaf(sum, r, taylor[power]);
    return sum * float_from_bits(float_bits(rounded) << 23);
}

HOST_DEVICE double portable_exp(double x)
{
    if (isnan(x) || x > 709.0)
        return x + INFINITY;
    if (x < -708.0)
        return 0.0;
    double n = rint(x / PORTABLE_LN2);
    double r = fma(n, -2.3190468138462996e-17, fma(n, -PORTABLE_LN2, x));
    double sum = 1.0;
    for (int power = 14; power >= 1; power--)
        sum = fma(sum, r / power, 1.0);
    return ldexp(sum, (int)n);
}

/* log(m * 2^n) = n * ln(2) + 2 * atanh((m - 1) / (m + 1)), with m near 1. */
HOST_DEVICE double portable_log(double x)
{
    if (x == 0.0)
        return -(double)INFINITY;
    if (!(x > 0.0) || isinf(x))
        return x > 0.0 ? x : (double)NAN;
    int n;
    double m = frexp(x, &n);
    if (m < 0.70710678118654752) {
        m *= 2.0;
        n--;
    }
    double s = (m - 1.0) / (m + 1.0);
    double sum = 0.0;
    UNROLL_WHOLLY
    for (int power = 21; power >= 1; power -= 2)
        sum = fma(sum, s * s, 1.0 / power);
    return fma((double)n, PORTABLE_LN2, 2.0 * s * sum);
}

/* Requires base >= 0 and exponent >= 0. */
HOST_DEVICE double portable_pow(double base, double exponent)
{
    return exponent == 0.0 ? 1.0 : portable_exp(exponent * portable_log(base));
}

/* Returns sin(x + quarter_turns * pi / 2), for |x| < 2^40. */
HOST_DEVICE double portable_shifted_sin(double x, int quarter_turns)
{
    double n = rint(x * (2.0 / PORTABLE_PI));
    double r = fma(n, -6.123233995736766e-17, fma(n, -PORTABLE_PI / 2.0, x));
    int64_t quadrant = (int64_t)n + quarter_turns;
    double sine = 1.0;
    double cosine = 1.0;
    UNROLL_WHOLLY
    for (int power = 16; power >= 2; power -= 2) {
        sine = fma(sine, r * r * (-1.0 / (power * (power + 1))), 1.0);
        cosine = fma(cosine, r * r * (-1.0 / (power * (power - 1))), 1.0);
    }
    double value = quadrant & 1 ? cosine : r * sine;
    return quadrant & 2 ? -value : value;
}

HOST_DEVICE double portable_sin(double x)
{
    return portable_shifted_sin(x, 0);
}

HOST_DEVICE double portable_cos(double x)
{
    return portable_shifted_sin(x, 1);
}
