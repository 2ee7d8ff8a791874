/* Each operator's version, and where and how each back end computes it. */
#pragma once

#include <jansson.h>

/* A new array. `tables` is manifest.yaml. */
json_t *operators_describe(json_t *tables);
