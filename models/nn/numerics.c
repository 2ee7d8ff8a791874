#include "models/nn/numerics.h"

const char *const numerics_names[] = {"auto", "exact", "fast", NULL};

const Numerics exact_numerics = {NUMERICS_EXACT, .activation = DTYPE_F32, .weight = DTYPE_F32, .gradient = DTYPE_I64};

bool numerics_choose(NumericsChoice choice, const Backend *backend, Numerics *numerics, Error *error)
{
    *numerics = exact_numerics;
    return choice != NUMERICS_FAST ||
           FAIL_INPUT(error, "fast needs a GPU and this device is %s; use exact or auto", backend->device_name);
}
