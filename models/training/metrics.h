/* A run's metrics.jsonl: one line for each step. TensorBoard's events are a copy, made again at every start. */
#pragma once

#include "models/training/events.h"
#include "models/training/guarded_file.h"
#include "models/training/learner.h"
#include "models/training/retention.h"

typedef struct {
    GuardedFile file;
    Events events;
    Sha256 hash; /* of the file as it stands */
} Metrics;

/* Keeps the lines up to `step` and drops the rest, which will be trained again. Fills in the losses of `saved`. */
MUST_CHECK bool metrics_open(Pool *pool, const char *run, int64_t step, SavedSteps saved, Metrics *metrics,
                             Error *error);

/* Whether the step was evaluated, and its validation loss was not finite. */
bool metrics_validation_diverged(const char *run, int64_t step);

/* A step's line, as a new object. */
json_t *metrics_line(const StepRecord *record);

MUST_CHECK bool metrics_append(Metrics *metrics, const StepRecord *record, Error *error);
