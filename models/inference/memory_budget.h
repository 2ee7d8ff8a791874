/* Shares a rank's memory out among passes, the cache and the weights, before any of it is taken. */
#pragma once

#include "models/inference/engine/model_runner.h"

/* What does not depend on the size of the passes or of the cache. */
typedef struct {
    int64_t limit;    /* the budget, or the memory that there is */
    int64_t process;  /* what the process has without the model. It counts only against a budget */
    int64_t headroom; /* the least that is left for what cannot be planned */
    int64_t weights;  /* the least that they need */
    int64_t page;     /* of the cache */
    const WeightAccess *uses;
} Budget;

/* For a plan with any room. */
Budget budget_open(Pool *pool, RunnerPlan plan);

/* What is left for passes, the cache and further weights. It may be negative. */
static inline int64_t budget_spare(const Budget *budget)
{
    return budget->limit - budget->process - budget->headroom - budget->weights;
}

/* The first five add up to the limit, if it fits. */
typedef struct {
    int64_t working_set, resident, staging, cache, headroom;
    int64_t limit;
    int64_t process;    /* within the working set */
    int64_t unplanned;  /* within the headroom: what it has beyond the least */
    int64_t kv_cache;   /* within the cache, of which the rest is for experts */
    int64_t streamed;   /* bytes that every pass reads, besides experts and rows of tables */
    int64_t min_budget; /* the least memory with which every rank could run these passes and this cache */
    bool fits;          /* on every rank */
} MemoryBreakdown;

/* Collective. Gives the weights all that the plan's pages and `working` bytes for its passes leave. */
MemoryBreakdown budget_divide(Pool *pool, const Budget *budget, int64_t working, RunnerPlan *plan);

json_t *allotment_describe(const MemoryBreakdown *memory);

/* Fails, saying what would do, unless it fits. */
MUST_CHECK bool allotment_check(const MemoryBreakdown *memory, const RunnerPlan *plan, Error *error);
