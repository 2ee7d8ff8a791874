/* The scheduler decides which tokens go into each step: continuous batching (Yu and others) with chunked prefill
 * (Agrawal and others). Decodes come first, and prompts fill the rest of `max_num_batched_tokens`.
 *
 * Within a priority class it is first come, first served. When the KV cache is full, the youngest sequence is preempted
 * and later recomputed, so every request finishes. priority.h decides between the classes.
 *
 * The scheduler knows no model and no device, and runs on one thread. */
#pragma once

#include "models/inference/engine/priority.h"

/* One sequence's part of a batch. */
typedef struct {
    Sequence *sequence;
    Range outputs; /* the positions whose logits or hidden states the batch gives */
} ScheduledChunk;

typedef struct {
    ScheduledBatch batch;   /* what every rank needs for the forward pass */
    ScheduledChunk *chunks; /* [sequences]; only the driver needs them */
} SchedulerOutput;

typedef struct {
    int64_t running, waiting;
    int64_t kv_blocks, kv_blocks_in_use; /* a block that only the prefix cache keeps is not in use */

    /* These are totals since the start. Prompt and cached tokens are counted for interactive requests only. */
    int64_t prompt_tokens, cached_tokens, generated_tokens, preemptions, steps;
} EngineStats;

typedef struct {
    BlockPool block_pool;
    BatchLimits limits;
    int pipeline_stages;         /* this many batches may be in flight, and the decodes are spread over them */
    Sequence *oldest, *youngest; /* the ends of the list of all sequences, waiting or running */
    PriorityPolicy priority;
    EngineStats stats;
} Scheduler;

/* `kv_blocks` must be enough for one sequence of `max_model_len`. */
Scheduler scheduler_create(Pool *pool, BatchLimits limits, int64_t kv_blocks, int pipeline_stages);

SchedulerOutput scheduler_output_create(Pool *pool, BatchLimits limits);

void scheduler_add(Scheduler *scheduler, EngineRequest *request);

static inline bool scheduler_has_requests(const Scheduler *scheduler)
{
    return scheduler->oldest != NULL;
}

/* Fills the next batch. Returns false if nothing can run until a batch in flight completes or a request arrives. */
bool scheduler_schedule(Scheduler *scheduler, SchedulerOutput *scheduled);

/* Hands a completed batch's outputs to its requests. Batches must complete in the order in which they were scheduled.
 * `outputs` has an entry for each output position of each chunk, and `seconds` is how long the step took. */
void scheduler_update_from_output(Scheduler *scheduler, const SchedulerOutput *scheduled, const SamplerOutput *outputs,
                                  double seconds);

/* Removes the sequences that have finished or been aborted and have no chunk in flight. It releases their KV blocks and
 * calls their `on_finish`. */
void scheduler_free_finished(Scheduler *scheduler);
