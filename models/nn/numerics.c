#include "models/nn/numerics.h"

const char *const numerics_names[] = {"auto", "exact", "fast", NULL};

const Numerics exact_numerics = {
    .choice = NUMERICS_EXACT, .activation = DTYPE_F32, .weight = DTYPE_F32, .gradient = DTYPE_I64};

const Numerics fast_numerics = {
    .choice = NUMERICS_FAST, .activation = DTYPE_BF16, .weight = DTYPE_BF16, .gradient = DTYPE_F32};

bool numerics_choose(NumericsChoice choice, const World *world, Backend *backend, Numerics *numerics, Error *error)
{
    bool fast = choice == NUMERICS_FAST || (choice == NUMERICS_AUTO && world->on_gpus);
    *numerics = fast ? fast_numerics : exact_numerics;
    if (fast && !world->on_gpus)
        return FAIL_INPUT(error, "fast needs a GPU for every rank; use exact");
    return !fast || !backend->fast_unavailable_reason ||
           FAIL_INPUT(error, "fast cannot run, since %s; or use exact", backend->fast_unavailable_reason);
}
