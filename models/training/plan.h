/* The plan: a layout with nothing left to `auto`, and the memory that it needs, known before anything is allocated. */
#pragma once

#include "data/sampler.h"
#include "models/training/executor.h"
#include "models/training/job.h"

/* Of one rank, on its device. With a GPU the data stays on the host, and is not counted. */
typedef struct {
    StateBytes state;
    int64_t activations;
    int64_t data;    /* tokens and the batch */
    int64_t process; /* code, libraries and threads */
} MemoryPlan;

/* The same on every rank. */
typedef struct {
    int ranks;
    int threads;    /* of each rank */
    int64_t memory; /* of each rank */
    bool uses_mpi;
} Resources;

typedef struct {
    Parallel parallel; /* its micro-batch is the first stage's */
    Numerics numerics;
    Workload *workloads; /* for each stage of the curriculum */
    MemoryPlan *memory;  /* for each pipeline stage, of its neediest rank */
    Resources resources;
    const World *world;
    int64_t peak;
    double step_flops; /* along the slowest path through a step of the first stage, with the pipeline's idle time */
} Plan;

/* Collective, so that ranks on different devices reach one plan. Refuses a layout that the ranks or the model rule out.
 * If nothing fits in memory, gives the smallest plan. */
MUST_CHECK bool plan_create(Pool *pool, const World *world, const Job *job, Backend *backend, Resources resources,
                            Plan *plan, Error *error);

static inline bool plan_fits(const Plan *plan)
{
    return plan->peak <= plan->resources.memory;
}

MUST_CHECK bool plan_check_fits(const Plan *plan, const Job *job, Error *error);

int64_t memory_plan_total(const MemoryPlan *memory);
