/* The arguments of the elementwise kernels: copy (with gather, scatter and cast), clear, add, reduce and dropout. */
#pragma once

#include "core/tensor.h"

/* to[to_rows[i]] = from[from_rows[i]]. It may downcast fp32 to bf16 on the way. */
typedef struct {
    Tensor to, from;           /* [rows, columns] each, of any type */
    Tensor to_rows, from_rows; /* [copied rows, 1] int32; an absent one stands for i */
} CopyArgs;

typedef struct {
    Tensor tensor; /* contiguous, of any type */
} ClearArgs;

/* out = a + b, in floats or in wrapping int64. `out` may be either input. */
typedef struct {
    Tensor out, a, b; /* [rows, columns] */
} AddArgs;

typedef enum {
    REDUCE_SUM,
    REDUCE_MAX,
} Reduction;

/* Reduces the rows of `parts` in the tree of leaves.h. This is the arithmetic of a deterministic all-reduce. */
typedef struct {
    Tensor out;   /* [1, columns] */
    Tensor parts; /* [parts, columns] */
    Reduction reduction;
} TreeReduceArgs;

/* Whether an element is dropped is a function of the key and of its position in the global batch, so no mask is
 * stored. */
typedef struct {
    uint64_t key;
    uint32_t threshold; /* p * 2^32; with 0, attention applies no dropout and no scale */
    float scale;        /* multiplies the elements that are kept */
    int64_t first_row;  /* the position of the tensor's first row in the global batch */
    int64_t first_head; /* the index of this rank's first head in the whole model */
    float jitter;       /* if set, each element is instead multiplied by a uniform factor within this of 1 */
} Dropout;

/* Dropout is its own backward pass. With a threshold of 0 it only scales. Attention does not support jitter. */
typedef struct {
    Tensor out, x; /* [tokens, columns] */
    Dropout dropout;
    int64_t first_column; /* the index of this rank's first column in the whole row */
} DropoutArgs;
