/* A model in training: it takes a job's steps one at a time, through every stage and change of layout, and writes no
 * file. Every call is collective. */
#pragma once

#include "data/feed.h"
#include "models/training/start.h"
#include "models/training/step.h"

/* What is trained, and where. */
typedef struct {
    const World *world;
    Backend *backend;
    Log *log;
    const Job *job;
    const Plan *plan;
} Lesson;

typedef struct {
    const char *source;
    double loss;
} SourceLoss;

typedef struct {
    int64_t step;
    const char *stage;
    StepResult result;
    double rate;
    int64_t tokens, total_tokens;
    int64_t counted_tokens;       /* the targets in its loss */
    double seconds, data_seconds; /* the second is the part spent waiting for the batch */
    Digest batch_digest;          /* on rank 0 */
    bool evaluated;
    double validation_loss;
    const SourceLoss *source_losses; /* of the sources that hold rows out, until the next step */
    int source_loss_count;
} StepRecord;

typedef struct {
    Lesson lesson;
    Progress progress;
    int64_t last_step;
    Sampler sampler;
    TrainState state;
    /* The caller may name a checkpoint of the present state. The next step forgets it, but if that step has another
     * layout, the state gets there through these files and not through a copy in the host's memory. */
    const char *saved_in;
    const bool *left_out_of_validation; /* the caller may set one for each source */

    Pool state_pool; /* for one layout */
    const Parallel *layout;
    Placement place;
    Pool stage_pool;
    Feed *feed; /* NULL before the first step */
    Executor executor;
    SourceLoss *source_losses; /* room for every source */
} Learner;

/* Takes the state from `start`: its snapshot, or else the recipe's model or seed. `last_step` is the last that will be
 * asked for, and lies after the start and within the curriculum. Free the pool on every rank at once. */
MUST_CHECK bool learner_open(Pool *pool, Lesson lesson, const Start *start, int64_t last_step, Learner *learner,
                             Error *error);

/* Trains the step after `progress.step`, and evaluates if the recipe says so. */
MUST_CHECK bool learner_step(Learner *learner, StepRecord *record, Error *error);
