/* How much an engine takes on, within its ranks' memory. */
#pragma once

#include "models/inference/memory_budget.h"

/* A member that is 0 is chosen by the engine. */
typedef struct {
    int64_t max_model_len;          /* the most tokens of a prompt and its reply together, and of an attended exhibit */
    int64_t kv_cache_tokens;        /* that the cache of keys and values holds */
    int64_t max_num_seqs;           /* that run at once; further ones wait */
    int64_t max_num_batched_tokens; /* the most in one pass, so that a long prompt holds the others up for no longer */
    bool steers;                    /* requests may have helms, which the model must allow */
    double interactive_share;       /* of the engine that those leave to the others; see turns.h */
} EngineConfig;

/* Collective. Fills in the limits, and plans for them. If they do not fit, they are the least that could be. */
MUST_CHECK bool limits_choose(Pool *pool, Site site, EngineConfig *limits, RunnerPlan *plan, MemoryBreakdown *memory,
                              Error *error);
