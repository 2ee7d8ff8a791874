/* The arguments of the vocabulary-parallel embedding lookup, and of its gradient. */
#pragma once

#include "kernels/ops/gradient.h"

/* An id that this rank does not hold gives -0. That changes no bit of what it is added to, so an all-reduce copies the
 * owner's row. */
typedef struct {
    Tensor out;            /* [tokens, hidden] */
    Tensor table;          /* [local vocab, hidden]; it may lie in panels */
    Tensor ids;            /* [tokens, 1] int32 */
    int64_t first_id;      /* the id of the table's first row */
    bool keeps_other_rows; /* other ids' rows of `out` stay as they are; not for a table in panels */
} EmbeddingForwardArgs;

typedef struct {
    GradientAccumulator accumulator; /* [local vocab, hidden] */
    Tensor d_out;                    /* [tokens, hidden] */
    Tensor ids;                      /* [tokens, 1] int32 */
    int64_t first_id;
} EmbeddingBackwardArgs;
