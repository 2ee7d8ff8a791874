/* The memory accounts behind plan.c: what a rank has, what it needs whatever the limits are, and how the rest is
 * divided among the activations, the KV cache and the weights. */
#pragma once

#include "models/inference/plan.h"

/* These figures, in bytes, depend neither on the batch limits nor on the size of the KV cache. */
typedef struct {
    int64_t limit;        /* the memory budget, or else all that the rank has */
    int64_t process;      /* what the process has without the model; it counts only against a budget */
    int64_t min_headroom; /* for what cannot be planned */
    int64_t min_weights;  /* with as much offloaded as can be */
    int64_t kv_block_bytes;
    const WeightAccess *accesses; /* for each parameter, if the weights can be streamed; otherwise NULL */
} MemoryBudget;

/* Collective. The plan needs its config, and batch limits of any size. */
MemoryBudget memory_budget_measure(Pool *pool, const InferencePlan *plan);

/* Returns what is left for the activations, the KV cache and further weights. It may be negative. */
static inline int64_t memory_budget_spare(const MemoryBudget *budget)
{
    return budget->limit - budget->process - budget->min_headroom - budget->min_weights;
}

/* Collective. Gives the weights all that the KV cache and `working_bytes` leave, and sets the plan's `offload` and
 * `memory`. */
void memory_budget_divide(Pool *pool, const MemoryBudget *budget, int64_t working_bytes, InferencePlan *plan);

/* Returns this rank's peak so far in the memory that a budget bounds: the GPU's, or on a CPU the host's. */
int64_t inference_memory_peak(const Backend *backend);
