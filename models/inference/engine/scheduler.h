/* Decides what goes into each pass: continuous batching (Yu and others) with chunked prefill (Agrawal and others). The
 * older request wins, so each ends however full the cache is; between plain and steered ones, turns.h comes first. It
 * knows no model, and runs on one thread. */
#pragma once

#include "models/inference/engine/priority.h"

/* A sequence's share of an order. */
typedef struct {
    Sequence *sequence;
    Range outputs; /* the positions whose logits the order gives */
} ScheduledChunk;

typedef struct {
    ScheduledBatch batch;
    ScheduledChunk *chunks; /* as many as the order has sequences */
} SchedulerOutput;

typedef struct {
    int64_t running, waiting;
    int64_t kv_blocks, kv_blocks_in_use; /* a page that is kept only for its prefix is not in use */
    int64_t prompt_tokens, cached_tokens, generated_tokens, preemptions, steps; /* since the start */
} EngineStats;

typedef struct {
    BlockPool block_pool;
    BatchLimits limits;
    int pipeline_stages; /* of the pipeline, among whose orders the running sequences are spread */
    Sequence *oldest, *youngest;
    PriorityPolicy priority;
    EngineStats stats;
} Scheduler;

/* The pages must hold a sequence of the room's context. */
Scheduler scheduler_create(Pool *pool, BatchLimits room, int64_t pages, int stages);

SchedulerOutput scheduler_output_create(Pool *pool, BatchLimits room);

void scheduler_add(Scheduler *scheduler, EngineRequest *request);

/* False if there is nothing to do until an order returns or a request comes. */
bool scheduler_schedule(Scheduler *scheduler, SchedulerOutput *dispatch);

/* For each order in turn, with a sample for each position that it judged, and the time that it took. Tells the
 * requests. */
void scheduler_update_from_output(Scheduler *scheduler, const SchedulerOutput *dispatch, const SamplerOutput *samples,
                                  double seconds);

/* Ends the requests that are done or cancelled and in no order, and frees their pages. */
void scheduler_free_finished(Scheduler *scheduler);
