/* The plan: for each stage of the curriculum a layout with nothing left to `auto`, and the memory that it needs, known
 * before anything is allocated. */
#pragma once

#include "data/batch_sampler.h"
#include "models/training/config/job.h"
#include "models/training/planner/search.h"

typedef struct {
    TrainResources resources;
    Numerics numerics;
    CurriculumStagePlan *stages;
    const CurriculumStagePlan *peak_stage;
} TrainPlan;

/* Collective. Refuses a layout that the ranks or the model rule out. If nothing fits in memory, gives the smallest. */
MUST_CHECK bool train_plan_create(Pool *pool, const World *world, const TrainJob *job, Numerics numerics,
                                  TrainResources resources, TrainPlan *plan, Error *error);

/* Projects the times again, after a change to the hardware's rates. */
void train_plan_estimate_times(TrainPlan *plan, const TrainJob *job);

static inline bool train_plan_fits(const TrainPlan *plan)
{
    return plan->peak_stage->peak_bytes <= plan->resources.memory;
}

MUST_CHECK bool train_plan_check_fits(const TrainPlan *plan, const TrainJob *job, Error *error);
