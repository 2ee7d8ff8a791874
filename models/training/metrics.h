/* A run's metrics.jsonl: one line for each step. TensorBoard's events are a copy, made again at every start. */
#pragma once

#include <stdio.h>

#include "core/log.h"
#include "models/training/events.h"
#include "models/training/learner.h"

typedef struct {
    const char *path;
    FILE *file;
    Events events;
    Sha256 hash; /* of the file as it stands */
} Metrics;

/* Keeps the lines up to `step` and drops the rest, which will be trained again. A run that does not resume sets an
 * earlier file aside. */
MUST_CHECK bool metrics_open(Pool *pool, Log *log, const char *run, int64_t step, bool resumes, Metrics *metrics,
                             Error *error);

/* A step's line, as a new object. */
json_t *metrics_line(const StepRecord *record);

MUST_CHECK bool metrics_append(Metrics *metrics, const StepRecord *record, Error *error);
