/* A model of NVIDIA's tensor cores on bf16, to the bit: d = c + the sum of a[k] b[k]. It follows Khattak and
 * Mikaitis (arXiv:2512.07004). No product is normalised, every term is truncated at a fixed distance below the
 * largest exponent, the terms add exactly, and the sum is truncated to a float. */
#pragma once

#include "core/base.h"

/* This is the K of one mma.m16n8k16 instruction. */
enum { MMA_K = 16 };

typedef struct {
    const char *name;
    int products;      /* how many it adds in one step */
    int fraction_bits; /* how many a term keeps below the largest exponent */
    int min_exponent;  /* the largest exponent counts as at least this */
} TensorCoreAdder;

extern const TensorCoreAdder hopper_adder;    /* H100, H200 and B200 */
extern const TensorCoreAdder ampere_adder;    /* A100 and Ada */
extern const TensorCoreAdder *const adders[]; /* all of them, and then NULL */

/* Returns the adder of the GPUs whose compute capability has this major number. */
const TensorCoreAdder *adder_of_capability(int major);

/* This is one instruction's part of a row of A or of a column of B, decoded once for its many uses. */
typedef struct {
    double values[MMA_K];
    int32_t exponents[MMA_K];
} MmaOperand;

/* Decodes `count` bf16 values that lie `stride` apart, and pads them with zeros. */
MmaOperand mma_operand(const uint16_t *bf16, int64_t stride, int64_t count);

/* Returns one element of one instruction's result. */
float mma_accumulate(const TensorCoreAdder *adder, const MmaOperand *a, const MmaOperand *b, float c);

/* Returns c plus the dot product of two contiguous vectors, by a chain of instructions in ascending order. */
float mma_chain(const TensorCoreAdder *adder, const uint16_t *a, const uint16_t *b, int64_t inner, float c);
