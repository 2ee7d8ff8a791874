/* The plan: for each stage of the curriculum a layout with nothing left to `auto`, and the memory that it needs, known
 * before anything is allocated. */
#pragma once

#include "data/sampler.h"
#include "models/training/job.h"
#include "models/training/planner/search.h"

typedef struct {
    Resources resources;
    Numerics numerics;
    StagePlan *stages;
    const StagePlan *neediest;
} Plan;

/* Collective. Refuses a layout that the ranks or the model rule out. If nothing fits in memory, gives the smallest. */
MUST_CHECK bool plan_create(Pool *pool, const World *world, const Job *job, Numerics numerics, Resources resources,
                            Plan *plan, Error *error);

/* Projects the times again, after a change to the hardware's rates. */
void plan_project(Plan *plan, const Job *job);

static inline bool plan_fits(const Plan *plan)
{
    return plan->neediest->peak <= plan->resources.memory;
}

MUST_CHECK bool plan_check_fits(const Plan *plan, const Job *job, Error *error);
