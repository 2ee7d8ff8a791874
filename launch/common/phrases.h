/* Phrases that several programs print. */
#pragma once

#include "models/training/logging/progress_logger.h"

/* Returns the ending of a plural noun: "s", or for a count of 1 "". */
const char *plural(int64_t count);

/* Returns a parallel config in the words of a recipe, as in "data 2 x tensor 4 x pipeline 1, micro_batch 8, ...". */
const char *layout_text(Pool *pool, const ParallelConfig *parallel);

/* Returns "12 x 64 tokens", or for a classifier "12 images". */
const char *batch_text(Pool *pool, const Vision *vision, const CurriculumStage *stage);
