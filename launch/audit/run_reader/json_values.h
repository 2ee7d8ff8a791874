/* Reads values from manifests and metrics, where any may be missing or of the wrong type. */
#pragma once

#include "models/training/config/recipe.h"

/* Reads the `layout` of a manifest or of an entry in its lineage. */
MUST_CHECK bool layout_at(const json_t *object, ParallelConfig *layout);

/* Returns the string under a key, or "" if there is none. */
const char *text_at(const json_t *object, const char *key);

/* Returns the number under a key, or NaN if there is none. */
double number_at(const json_t *object, const char *key);

/* Returns the integer under a key, or -1 if there is none or it is negative. */
int64_t count_at(const json_t *object, const char *key);
