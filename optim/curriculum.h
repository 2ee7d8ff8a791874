/* A curriculum is a list of training stages, such as pretraining and then an anneal, which run in order. Each has its
 * own objective, batch shape, data mixture and lr schedule, and inherits nothing from the others. */
#pragma once

#include "optim/lr_scheduler.h"
#include "optim/objective.h"

typedef struct {
    const char *name;
    /* A recipe gives one of these three. `steps` stays 0 until `epochs` has been resolved against the data. */
    int64_t steps;
    int64_t tokens;
    double epochs;
    int64_t sequence_length; /* only a classifier may leave it out, which the job checks */
    int64_t encoder_length;  /* the rows of each sequence for the model's encoder; 0 without an encoder */
    int64_t batch_size;      /* the global batch size, in sequences; in DPO in pairs, and in GRPO in prompts */
    double *mixture;         /* a weight for each data source; NULL until the default has been resolved */
    LrSchedule lr_schedule;
    Objective objective;

    const Node *node, *mixture_node, *lr_schedule_node, *objective_node;
    const Node *parallel_node, *model_node; /* what the stage overrides of the recipe's, or NULL */
} CurriculumStage;

typedef struct {
    CurriculumStage *stages;
    int count;
} Curriculum;

/* Where a global step lies in the curriculum. */
typedef struct {
    int stage;
    int64_t step; /* within that stage, from 1 */
} CurriculumPosition;

/* Reads a recipe's `curriculum`. `sources` are the names that a mixture may use. */
MUST_CHECK bool curriculum_read(Pool *pool, const Node *node, StringList sources, Curriculum *curriculum, Error *error);

/* Returns the stages as a new array. Their steps and mixtures must have been resolved. */
json_t *curriculum_write(const Curriculum *curriculum, StringList sources);

/* Returns the sequences in one of a stage's batches. */
static inline int64_t stage_sequences(const CurriculumStage *stage)
{
    return stage->batch_size * objective_sequences_per_record(&stage->objective);
}

/* Returns the tokens in one of its batches, if each of DPO's and GRPO's sequences is as long as it may be. */
static inline int64_t stage_max_tokens(const CurriculumStage *stage)
{
    return stage_sequences(stage) * stage->sequence_length;
}

/* Returns the steps of all stages together. */
int64_t curriculum_steps(const Curriculum *curriculum);

/* `step` counts from 1 across all stages. */
CurriculumPosition curriculum_locate(const Curriculum *curriculum, int64_t step);

static inline const CurriculumStage *curriculum_stage_at(const Curriculum *curriculum, int64_t step)
{
    return &curriculum->stages[curriculum_locate(curriculum, step).stage];
}

/* Returns whether `step` is the last of its stage. */
bool curriculum_ends_stage(const Curriculum *curriculum, int64_t step);

/* Returns the first step whose validation loss can be compared with that of `step`. Each DPO or GRPO stage has a
 * measure of its own, and SFT stages that follow each other share one. */
int64_t curriculum_comparable_since(const Curriculum *curriculum, int64_t step);

/* Returns whether a later stage with another measure follows `step`. */
static inline bool curriculum_ends_comparison(const Curriculum *curriculum, int64_t step)
{
    return step < curriculum_steps(curriculum) && curriculum_comparable_since(curriculum, step + 1) == step + 1;
}

/* Returns the tokens in the first `steps` steps, without those of DPO and GRPO, which no recipe can tell. */
int64_t curriculum_tokens(const Curriculum *curriculum, int64_t steps);

/* Returns the lr of `step`, which counts from 1 within the stage. */
double curriculum_stage_lr(const CurriculumStage *stage, int64_t step);
