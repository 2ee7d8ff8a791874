/* The shapes of real models, as one tensor-parallel rank holds them, for the commands that try kernels at full size. */
#pragma once

#include "core/base.h"

typedef struct {
    const char *name;
    int64_t hidden_size, heads, kv_heads, head_dim;
    int64_t intermediate_size; /* of the MLP, or of one expert */
    int64_t vocab_size;
    bool gated;
    int64_t experts, top_k;
} ModelShape;

extern const ModelShape gpt2_shape, llama_1b_shape, llama_8b_shape, llama_8b_tensor_8_shape, llama_70b_tensor_8_shape;
extern const ModelShape moe_shape, tiny_shape, tiny_moe_shape;

typedef enum {
    MATRIX_QKV,
    MATRIX_OUT,
    MATRIX_UP, /* with the gate, if there is one */
    MATRIX_DOWN,
    MATRIX_HEAD,
    MATRIX_COUNT,
} Matrix;

extern const char *const matrix_names[];

typedef struct {
    int64_t outputs, inputs;
} MatrixShape;

MatrixShape matrix_shape(const ModelShape *model, Matrix matrix);
