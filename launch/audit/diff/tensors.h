/* Compares the tensors of two sides element by element. */
#pragma once

#include "launch/audit/diff/side.h"
#include "launch/common/program.h"

typedef struct {
    const char *name;
    const char *mismatch; /* why its elements cannot be compared, or NULL */
    int64_t elements, differing;
    int64_t first_row, first_column; /* of the first element that differs */
    double largest;                  /* the largest absolute difference */
    double relative;                 /* the norm of the difference, over the larger of the two norms */
} TensorDifference;

typedef struct {
    int compared;
    TensorDifference *items; /* the tensors that differ: weights first, and among them the largest difference first */
    int count;
    StringList rounded_to; /* the dtypes to which one side's weights were rounded, to match the other's */
} TensorDiff;

/* Compares two sides whose models are open, with the optimizer's moments if both have them. It fails on a damaged
 * file. */
MUST_CHECK bool tensor_diff_find(const Session *session, DiffSide sides[2], TensorDiff *difference, Error *error);

json_t *tensor_diff_json(const TensorDiff *difference, const DiffSide sides[2]);
const char *tensor_difference_text(Pool *pool, const TensorDifference *tensor);
