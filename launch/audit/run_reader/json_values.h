/* Values in manifests and metrics, where any may be missing or of the wrong type. */
#pragma once

#include "models/training/config/recipe.h"

/* Reads the `layout` of a manifest or of an entry in its lineage. */
MUST_CHECK bool layout_at(const json_t *object, ParallelConfig *layout);

/* What an object has under a key, or "" where that is no text. */
const char *text_at(const json_t *object, const char *key);

/* Likewise, or NaN. */
double number_at(const json_t *object, const char *key);

/* Likewise, or -1. */
int64_t count_at(const json_t *object, const char *key);
