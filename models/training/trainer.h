/* The training loop: steps, validation, metrics and checkpoints, from wherever the run's folder says it stands. */
#pragma once

#include "core/io/folder_lock.h"
#include "models/training/checkpoint/start_point.h"

/* What the world outside asks of a run. */
typedef enum { TRAIN_REQUEST_NONE, TRAIN_REQUEST_SAVE, TRAIN_REQUEST_STOP } TrainRequest;

typedef struct TrainerConfig {
    const World *world;
    Backend *backend;
    Log *log;
    const TrainJob *job;
    const TrainPlan *plan;

    int64_t stop_after; /* a step, or 0 */
    /* Collective, once nothing can be refused any more and the output is there. */
    bool (*on_start)(const struct TrainerConfig *training, const StartPoint *start, const FolderLock *output,
                     Error *error);
    void (*on_stage)(const struct TrainerConfig *training, int stage);
    TrainRequest (*poll_request)(void); /* asked after every step; one rank's word is enough, and a stop saves too */
    void *context;                      /* the caller's own */
} TrainerConfig;

/* Figures that this call did not measure are NaN. */
typedef struct {
    int64_t step;
    int64_t diverged_steps;
    const char *checkpoint;
    NumberText fingerprint;
    double loss, validation_loss, tokens_per_second;
    double data_wait_fraction; /* of the steps' time, on this rank */
} TrainOutcome;

/* Collective. A requested stop fails with ERROR_INTERRUPTED, once the state is saved. */
MUST_CHECK bool trainer_run(Pool *pool, const TrainerConfig *training, TrainOutcome *outcome, Error *error);
