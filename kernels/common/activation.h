/* The constants of GELU, which all backends share. */
#pragma once

/* GELU's gate is the normal distribution function. Its tanh form approximates that by sigmoid(x * (GELU_LINEAR +
 * GELU_CUBIC * x^2)), and QuickGELU by sigmoid(QUICK_GELU_SLOPE * x). */
#define GELU_LINEAR 1.59576912f
#define GELU_CUBIC 0.0713548163f
#define QUICK_GELU_SLOPE 1.702f

/* The distribution's tail beyond |x| is its density times t * (a polynomial in t), with t = 1 / (1 + TAIL_SCALE * |x|),
 * to within 1e-7. This is formula 26.2.17 of Abramowitz and Stegun. */
#define NORMAL_PEAK 0.398942280f
#define TAIL_SCALE 0.2316419f
#define TAIL_DEGREE 4
#define TAIL_POLYNOMIAL                                                        \
    {                                                                          \
        0.319381530f, -0.356563782f, 1.781477937f, -1.821255978f, 1.330274429f \
    }
