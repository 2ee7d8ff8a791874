/* A model in training: it takes a job's steps one at a time, through every stage and change of layout, and writes no
 * file. Every call is collective. */
#pragma once

#include "data/data_loader.h"
#include "models/training/checkpoint/start_point.h"
#include "models/training/step/train_step.h"

/* What is trained, and where. */
typedef struct {
    const World *world;
    Backend *backend;
    Log *log;
    const TrainJob *job;
    const TrainPlan *plan;
} TrainContext;

typedef struct {
    const char *source;
    double loss;
} SourceLoss;

typedef struct {
    int64_t step;
    const char *stage_name;
    StepResult result;
    double lr;
    int64_t tokens, total_tokens;
    int64_t trained_tokens;       /* the targets in its loss */
    double seconds, data_seconds; /* the second is the part spent waiting for the batch */
    Digest batch_digest;          /* on rank 0 */
    bool evaluated;
    double validation_loss;
    const SourceLoss *source_losses; /* of the sources that hold rows out, until the next step */
    int source_loss_count;
} StepMetrics;

typedef struct {
    TrainContext context;
    TrainProgress progress;
    int64_t last_step;
    BatchSampler sampler;
    TrainState state;
    /* The caller may name a checkpoint of the present state. The next step forgets it, but if that step has another
     * layout, the state gets there through these files and not through a copy in the host's memory. */
    const char *checkpoint_folder;
    const bool *skips_validation; /* the caller may set one for each source */

    Pool state_pool; /* for one layout */
    const ParallelConfig *parallel;
    Placement placement;
    Pool stage_pool;
    DataLoader *data_loader; /* NULL before the first step */
    Executor executor;
    SourceLoss *source_losses; /* room for every source */
} TrainEngine;

/* Takes the state from `start`: its snapshot, or else the recipe's model or seed. `last_step` is the last that will be
 * asked for, and lies after the start and within the curriculum. Free the pool on every rank at once. */
MUST_CHECK bool train_engine_open(Pool *pool, TrainContext lesson, const StartPoint *start, int64_t last_step,
                                  TrainEngine *learner, Error *error);

/* Trains the step after `progress.step`, and evaluates if the recipe says so. */
MUST_CHECK bool train_engine_step(TrainEngine *learner, StepMetrics *record, Error *error);
