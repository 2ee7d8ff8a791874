/* The numerics policy: the one place that says in which types a model computes. */
#pragma once

#include "parallel/world.h"

typedef enum {
    NUMERICS_AUTO,
    NUMERICS_EXACT,
    NUMERICS_FAST,
} NumericsChoice;

extern const char *const numerics_names[];

typedef struct {
    NumericsChoice choice;              /* never auto */
    DType activation, weight, gradient; /* the optimizer keeps weights and moments in floats, whatever these are */
} Numerics;

extern const Numerics exact_numerics;
extern const Numerics fast_numerics;

/* `auto` is fast if every rank has a GPU. */
MUST_CHECK bool numerics_choose(NumericsChoice choice, const World *world, Backend *backend, Numerics *numerics,
                                Error *error);
