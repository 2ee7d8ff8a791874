/* The arithmetic of NVIDIA's tensor cores on bf16, to the bit: d = c + the sum of a[k] b[k]. It follows Khattak and
 * Mikaitis (arXiv:2512.07004). No product is normalised; every term is cut toward zero at a fixed distance below the
 * largest exponent; the terms add exactly; and the sum is cut toward zero to a float. */
#pragma once

#include "core/base.h"

/* The depth of one mma.m16n8k16 instruction. */
enum { MMA_K = 16 };

typedef struct {
    const char *name;
    int products;      /* in one step of the adder */
    int fraction_bits; /* that a term keeps below the largest exponent */
    int min_exponent;  /* the largest exponent counts as at least this */
} TensorCoreAdder;

extern const TensorCoreAdder hopper_adder;    /* H100, H200 and B200 */
extern const TensorCoreAdder ampere_adder;    /* A100 and Ada */
extern const TensorCoreAdder *const adders[]; /* all of them, and then NULL */

/* Of GPUs whose compute capability has this major number. */
const TensorCoreAdder *adder_of_capability(int major);

/* One instruction's share of a row of A or of a column of B, taken apart once for its many uses. */
typedef struct {
    double values[MMA_K];
    int32_t exponents[MMA_K];
} MmaOperand;

/* From `count` bf16 that lie `stride` apart, and zeros after those. */
MmaOperand mma_operand(const uint16_t *bf16, int64_t stride, int64_t count);

/* One element of one instruction's result. */
float mma_accumulate(const TensorCoreAdder *adder, const MmaOperand *a, const MmaOperand *b, float c);

/* As many instructions in a chain as dense vectors of `depth` need, from the first terms to the last. */
float mma_chain(const TensorCoreAdder *adder, const uint16_t *a, const uint16_t *b, int64_t depth, float c);
