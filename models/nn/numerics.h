/* The numerics policy: the one place that says in which types a model computes. */
#pragma once

#include "kernels/backend.h"

typedef enum {
    NUMERICS_AUTO,
    NUMERICS_EXACT,
    NUMERICS_FAST,
} NumericsChoice;

extern const char *const numerics_names[];

typedef struct {
    NumericsChoice choice; /* never auto */
    DType activation, weight, gradient;
} Numerics;

extern const Numerics exact_numerics;

MUST_CHECK bool numerics_choose(NumericsChoice choice, const Backend *backend, Numerics *numerics, Error *error);
