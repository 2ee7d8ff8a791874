/* The train engine's state through a run: loaded at the start, and moved to each curriculum stage's layout. Every call
 * is collective. */
#pragma once

#include "models/training/engine.h"

static inline CurriculumPosition next_position(const TrainEngine *engine)
{
    return curriculum_locate(&engine->context.job->recipe.curriculum, engine->progress.step + 1);
}

static inline const CurriculumStagePlan *next_stage_plan(const TrainEngine *engine)
{
    return &engine->context.plan->stages[next_position(engine).stage];
}

/* Allocates the state in the layout of the next step, and fills it as train_engine_open says. */
MUST_CHECK bool engine_state_open(Pool *pool, TrainEngine *engine, const StartPoint *start, Error *error);

/* Readies the state for the stage of the next step, which a resume may enter midway. */
MUST_CHECK bool engine_state_enter_stage(TrainEngine *engine, Error *error);
