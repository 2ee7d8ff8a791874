/* A curriculum is a list of stages, run in order. Stages inherit nothing from each other. */
#pragma once

#include "optim/lr_scheduler.h"

typedef struct {
    const char *name;
    int64_t steps; /* 0 until `epochs` has been resolved against the data */
    int64_t tokens;
    double epochs;
    int64_t sequence_length; /* only a classifier may leave it out, which its job checks */
    int64_t encoder_length;  /* a sequence's rows for the model's encoder; 0 without one */
    int64_t batch_size;
    double *mixture; /* a share for each source; NULL until the default has been resolved against the data */
    LrSchedule lr_schedule;

    const Node *node, *mixture_node, *lr_schedule_node;
    const Node *parallel_node, *model_node; /* what it overrides of the recipe's, or NULL */
} CurriculumStage;

typedef struct {
    CurriculumStage *stages;
    int count;
} Curriculum;

/* A step as its stage knows it. */
typedef struct {
    int stage;
    int64_t step; /* from 1 */
} CurriculumPosition;

/* `sources` are the names that a mixture may use. */
MUST_CHECK bool curriculum_read(Pool *pool, const Node *node, StringList sources, Curriculum *curriculum, Error *error);

/* Needs every stage resolved. */
json_t *curriculum_write(const Curriculum *curriculum, StringList sources);

int64_t curriculum_steps(const Curriculum *curriculum);

/* `step` counts from 1 across stages. */
CurriculumPosition curriculum_locate(const Curriculum *curriculum, int64_t step);

bool curriculum_ends_stage(const Curriculum *curriculum, int64_t step);

/* The tokens in the first `steps` steps. */
int64_t curriculum_tokens(const Curriculum *curriculum, int64_t steps);

double curriculum_stage_lr(const CurriculumStage *stage, int64_t step);
