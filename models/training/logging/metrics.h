/* A run's metrics.jsonl: one line for each step. TensorBoard's events are a copy, made again at every start. */
#pragma once

#include "models/training/checkpoint/retention.h"
#include "models/training/engine.h"
#include "models/training/logging/guarded_file.h"
#include "models/training/logging/tensorboard.h"

typedef struct {
    GuardedFile file;
    TensorBoardWriter tensorboard;
    Sha256 hash; /* of the file as it stands */
} TrainMetrics;

/* Keeps the lines up to `step` and drops the rest, which will be trained again. Fills in the losses of `saved`. */
MUST_CHECK bool train_metrics_open(Pool *pool, const char *run, int64_t step, SavedSteps saved, TrainMetrics *metrics,
                                   Error *error);

/* Whether the step was evaluated, and its validation loss was not finite. */
bool train_metrics_validation_diverged(const char *run, int64_t step);

/* A step's line, as a new object. */
json_t *train_metrics_line(const StepMetrics *record);

MUST_CHECK bool train_metrics_append(TrainMetrics *metrics, const StepMetrics *record, Error *error);
