/* Phrases that several programs print. */
#pragma once

#include "models/training/recipe.h"

const char *plural(int64_t count);
const char *layout_text(Pool *pool, const Parallel *parallel);
