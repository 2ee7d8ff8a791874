/* The training loop. It resumes from wherever the run's folder stands, and then for each step calls the train engine,
 * logs the metrics and saves checkpoints. One step leads from here to the kernels like this:
 *
 *   trainer.c          train_loop
 *   engine.c           train_engine_step           finds the stage, and asks the lr scheduler
 *   objectives/        sft_train                   loads the batch; dpo.c and grpo.c score and sample first
 *   step/train_step.c  train_step                  forward and backward, gradient clipping, AdamW
 *   step/executor.c    executor_forward_backward   the micro-batches, in the order of the pipeline schedule
 *   models/nn/         micro_batch_forward, unit_forward and unit_backward, and the ops */
#pragma once

#include "core/io/folder_lock.h"
#include "models/training/checkpoint/start_point.h"

/* What a signal asks of a run. A stop saves a checkpoint too. */
typedef enum { TRAIN_REQUEST_NONE, TRAIN_REQUEST_SAVE, TRAIN_REQUEST_STOP } TrainRequest;

typedef struct TrainerConfig {
    const World *world;
    Backend *backend;
    Log *log;
    const TrainJob *job;
    const TrainPlan *plan;
    int64_t stop_after; /* the last step to train, or 0 for the whole curriculum */

    /* This is called once all input has been accepted and the output folder exists. It is collective, and must
     * succeed on every rank or on none. */
    bool (*on_start)(const struct TrainerConfig *config, const StartPoint *start, const FolderLock *output,
                     Error *error);
    /* This is called before the first step, and at the start of each curriculum stage. */
    void (*on_stage)(const struct TrainerConfig *config, int stage);
    /* This is called after every step. A request on one rank counts for all. */
    TrainRequest (*poll_request)(void);
    void *context; /* for the callbacks */
} TrainerConfig;

/* Figures that this call of trainer_run did not measure are NaN. */
typedef struct {
    int64_t step;
    int64_t diverged_steps;
    bool stopped_early;     /* by `eval.patience` */
    const char *checkpoint; /* the path of the last one */
    NumberText fingerprint;
    double loss, validation_loss, tokens_per_second;
    double mfu, peak_flops;    /* over all the steps, and the FLOP/s of one rank that it is a share of */
    double data_wait_fraction; /* the part of the steps' time in which this rank waited for the data loader */
} TrainOutcome;

/* Collective. A requested stop fails with ERROR_INTERRUPTED, once the state is saved. */
MUST_CHECK bool trainer_run(Pool *pool, const TrainerConfig *config, TrainOutcome *outcome, Error *error);
