/* A pipeline schedule is a table: what one stage does, in order. */
#pragma once

#include "parallel/pipeline.h"

typedef struct {
    Direction direction;
    int64_t micro_batch;
    bool sends_alone; /* the neighbour will not be sending back at the same time, so its send is not held back */
} Action;

typedef struct {
    Action *actions;
    int64_t count;
    int64_t in_flight; /* the most micro-batches between their forward and backward passes */
} Schedule;

/* One forward, one backward (PipeDream-Flush, by Narayanan and others): a stage runs ahead only as far as it takes to
 * fill the stages after it. */
Schedule schedule_1f1b(Pool *pool, Axis pipeline, int64_t micro_batches);
