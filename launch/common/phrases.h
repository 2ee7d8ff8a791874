/* Phrases that several programs print. */
#pragma once

#include "models/training/logging/progress_logger.h"

const char *plural(int64_t count);
const char *layout_text(Pool *pool, const ParallelConfig *parallel);

/* "12 x 64 tokens", or for a classifier "12 images". */
const char *batch_text(Pool *pool, const Vision *vision, const CurriculumStage *stage);
