/* The train engine: a model, its optimizer state and its data loader. It takes a job's steps one at a time, through
 * every curriculum stage and change of layout. It writes no file, so the trainer and an audit's replay share it. Every
 * call is collective. */
#pragma once

#include "data/data_loader.h"
#include "models/training/checkpoint/start_point.h"
#include "models/training/rewards/samples.h"
#include "models/training/rollout/generator.h"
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

/* A figure that only some objectives have, under its key in metrics.jsonl. */
typedef struct {
    const char *name;
    double value;
} Scalar;

enum { MAX_SCALARS = 16 };

/* All that is logged of one step. */
typedef struct {
    int64_t step;
    const char *stage_name;
    ObjectiveKind objective;
    StepResult result;
    double lr;
    int64_t tokens;         /* in this step's batch; in DPO and GRPO, without its padding */
    int64_t trained_tokens; /* those of them that the loss mask keeps */
    int64_t total_tokens;   /* in all steps up to this one */
    double seconds;
    double data_seconds; /* the part of `seconds` that was spent waiting for the batch */
    double mfu;          /* the trainer sets it */
    Digest batch_digest;
    Scalar scalars[MAX_SCALARS];
    int scalar_count;
    Text sample_lines[SAMPLE_SPLITS]; /* for samples.jsonl, on rank 0; valid until the next step */

    bool evaluated; /* validation ran after this step, and set the rest */
    double validation_loss;
    const SourceLoss *source_losses; /* for each source that has validation data; valid until the next step */
    int source_loss_count;

    json_t *replies; /* to `eval.prompts`, or NULL; valid until the next step */
} StepMetrics;

static inline void step_metrics_add(StepMetrics *metrics, const char *name, double value)
{
    ASSERT(metrics->scalar_count < MAX_SCALARS);
    metrics->scalars[metrics->scalar_count++] = (Scalar){name, value};
}

typedef struct {
    TrainContext context;
    TrainProgress progress;
    int64_t last_step;
    BatchSampler sampler;
    SourceLoss *source_losses; /* [sources]: what StepMetrics points to */
    Pool replies_pool;

    /* The caller may name a checkpoint of the present state. If the next step has another layout, the state is then
     * resharded through those files, and not through a copy in host memory. Each step resets it. */
    const char *checkpoint_folder;
    /* [sources]. The caller may set this to leave sources out of validation. */
    const bool *skips_validation;
    /* The caller sets this before the first step of a GRPO stage. */
    SampleHooks sample_hooks;

    ObjectiveKind trained_objective; /* of the last step, which in a fork may be its parent's */

    /* These last as long as the layout does. */
    Pool state_pool;
    const ParallelConfig *parallel;
    Placement placement;
    TrainState state;

    /* These last for one curriculum stage. */
    Pool stage_pool;
    Executor executor;
    Generator *generator;                 /* NULL in a stage that generates nothing */
    const struct ObjectiveOps *objective; /* NULL before the first step */
    void *objective_state;
    DataLoader *data_loader; /* in an SFT stage */
} TrainEngine;

/* Loads the state from the start point's checkpoint, or else from the recipe's pretrained model, or initializes it from
 * the seed. `last_step` is the last step that will be asked for; it lies after the start and within the curriculum.
 * Free the pool on every rank at once. */
MUST_CHECK bool train_engine_open(Pool *pool, TrainContext context, const StartPoint *start, int64_t last_step,
                                  TrainEngine *engine, Error *error);

/* Trains the step after `progress.step`, and then runs validation if that is due. */
MUST_CHECK bool train_engine_step(TrainEngine *engine, StepMetrics *metrics, Error *error);

/* Returns whether the step is followed by a validation that needs a reward command. It is not collective. */
bool validation_runs_command(const Recipe *recipe, int64_t step);
