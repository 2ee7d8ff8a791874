/* Each operator's version, and where and how each backend computes it. */
#pragma once

#include <jansson.h>

/* Returns a new JSON array. `tables` is the content of manifest.yaml. */
json_t *operators_describe(json_t *tables);
