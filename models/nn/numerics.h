/* The one place that says in which dtypes a model computes. `exact` is fp32 with integer gradients, and deterministic
 * on every layout. `fast` is the usual bf16 mixed precision. */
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
    DType activation, weight, gradient; /* master weights and moments are fp32, whatever these are */
} Numerics;

extern const Numerics exact_numerics;
extern const Numerics fast_numerics;

/* Resolves a choice, and refuses `fast` where it cannot run. `auto` is `fast` if every rank has a GPU. */
MUST_CHECK bool numerics_choose(NumericsChoice choice, const World *world, Backend *backend, Numerics *numerics,
                                Error *error);
