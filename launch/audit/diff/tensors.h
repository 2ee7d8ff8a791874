/* How far the tensors of two sides lie apart. */
#pragma once

#include "launch/audit/diff/side.h"
#include "launch/common/program.h"

typedef struct {
    const char *name;
    const char *mismatch; /* why its elements cannot be compared, or NULL */
    int64_t elements, differing;
    int64_t first_row, first_column; /* of the first that differs */
    double largest;                  /* of the absolute differences */
    double relative;                 /* the norm of the difference, over the larger of the two norms */
} TensorDifference;

typedef struct {
    int compared;
    TensorDifference *items; /* those that differ: weights first, and the largest first */
    int count;
    StringList rounded_to; /* the types in which one side holds weights that the other has in a wider one */
} TensorDiff;

/* Of sides whose models are open. It compares moments only if both have them, and fails on a damaged file. */
MUST_CHECK bool tensor_diff_find(const Session *session, DiffSide sides[2], TensorDiff *difference, Error *error);

json_t *tensor_diff_json(const TensorDiff *difference, const DiffSide sides[2]);
const char *tensor_difference_text(Pool *pool, const TensorDifference *tensor);
