/* How far the tensors of two checkpoints lie apart. */
#pragma once

#include "launch/audit/dossier/dossier.h"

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
} StateDifference;

/* It compares moments only if both have them. It fails on a damaged file. */
MUST_CHECK bool states_compare(Pool *pool, int threads, const Saved *const pair[2], StateDifference *difference,
                               Error *error);

json_t *state_difference_json(const StateDifference *difference, const Saved *const pair[2]);
const char *tensor_difference_text(Pool *pool, const TensorDifference *tensor);
