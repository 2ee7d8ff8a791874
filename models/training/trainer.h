/* The training loop: steps, validation, metrics and checkpoints, from wherever the run's folder says it stands. */
#pragma once

#include "core/folder_lock.h"
#include "models/training/start.h"

/* What the world outside asks of a run. */
typedef enum { URGE_NONE, URGE_SAVE, URGE_STOP } Urge;

typedef struct Training {
    const World *world;
    Backend *backend;
    Log *log;
    const Job *job;
    const Plan *plan;

    int64_t stop_after; /* a step, or 0 */
    /* Collective, once nothing can be refused any more and the output is there. */
    bool (*on_start)(const struct Training *training, const Start *start, const FolderLock *output, Error *error);
    void (*on_stage)(const struct Training *training, int stage);
    Urge (*urge_take)(void); /* asked after every step; one rank's word is enough, and a stop saves too */
    void *context;           /* the caller's own */
} Training;

/* Figures that this call did not measure are NaN. */
typedef struct {
    int64_t step;
    int64_t diverged_steps;
    const char *checkpoint;
    Label fingerprint;
    double loss, validation_loss, tokens_per_second;
    double data_wait_share; /* of the steps' time, on this rank */
} Outcome;

/* Collective. A requested stop fails with ERROR_INTERRUPTED, once the state is saved. */
MUST_CHECK bool trainer_run(Pool *pool, const Training *training, Outcome *outcome, Error *error);
