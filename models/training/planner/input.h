/* What the planner is given, and what it chooses among. */
#pragma once

#include "models/training/config/recipe.h"
#include "models/training/planner/hardware.h"
#include "models/training/rollout/generator.h"
#include "models/training/step/executor.h"

/* The ranks to plan for. Everything but the backend is the same on every rank. */
typedef struct {
    int world_size;
    int64_t memory; /* what each rank may use */
    bool uses_mpi;
    HardwareProfile hardware;
    bool peak_is_known; /* the profile describes these very devices, and is not merely the closest built-in one */
    Backend backend;    /* a tracing backend, which launches nothing */
} TrainResources;

/* One curriculum stage, for which a layout is wanted. */
typedef struct {
    const Recipe *recipe;
    const CurriculumStage *stage;
    ParallelConfig asked; /* the stage's `parallel` keys */
    const Model *model;
    Numerics numerics;
    const TrainResources *resources;
    GeneratorConfig replies; /* for `eval.prompts`, which have no say in the layout */
} PlannerInput;

/* Returns the forward passes that give a step log-probabilities before it trains: the reference's and the policy's. In
 * exact numerics, GRPO's samples come with the policy's. */
static inline int planner_scoring_passes(const PlannerInput *input)
{
    const Objective *objective = &input->stage->objective;
    if (!objective_needs_reference(objective))
        return 0;
    return objective->kind == OBJECTIVE_GRPO && input->numerics.choice == NUMERICS_EXACT ? 1 : 2;
}

/* Two such stages get the same plan from the same keys. */
static inline bool stages_have_same_batch(const CurriculumStage *a, const CurriculumStage *b)
{
    return a->sequence_length == b->sequence_length && a->encoder_length == b->encoder_length &&
           a->batch_size == b->batch_size && a->objective.kind == b->objective.kind &&
           a->objective.group_size == b->objective.group_size && a->objective.max_tokens == b->objective.max_tokens &&
           objective_needs_reference(&a->objective) == objective_needs_reference(&b->objective);
}

/* A parallel config with nothing left to `auto`, and the configs that follow from it. */
typedef struct {
    ParallelConfig parallel;
    ExecutorConfig executor;
    GeneratorConfig rollouts, replies; /* for GRPO's samples, and for `eval.prompts` */
} TrainLayout;
