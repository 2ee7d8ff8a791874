/* Decides what goes into each pass: continuous batching (Yu and others) with chunked prefill (Agrawal and others). The
 * older request wins, so each ends however full the cache is; between plain and steered ones, turns.h comes first. It
 * knows no model, and runs on one thread. */
#pragma once

#include "models/inference/turns.h"

/* A sequence's share of an order. */
typedef struct {
    Sequence *sequence;
    Range judged; /* the positions whose logits the order gives */
} Share;

typedef struct {
    Order order;
    Share *shares; /* as many as the order has sequences */
} Dispatch;

typedef struct {
    int64_t running, waiting;
    int64_t pages, pages_in_use; /* a page that is kept only for its prefix is not in use */
    int64_t prompt_tokens, cached_tokens, generated_tokens, preemptions, passes; /* since the start */
} EngineStatistics;

typedef struct {
    Pages pages;
    OrderRoom room;
    int stages; /* of the pipeline, among whose orders the running sequences are spread */
    Sequence *oldest, *youngest;
    Turns turns;
    EngineStatistics statistics;
} Scheduler;

/* The pages must hold a sequence of the room's context. */
Scheduler scheduler_create(Pool *pool, OrderRoom room, int64_t pages, int stages);

Dispatch dispatch_create(Pool *pool, OrderRoom room);

void scheduler_add(Scheduler *scheduler, Request *request);

/* False if there is nothing to do until an order returns or a request comes. */
bool scheduler_fill(Scheduler *scheduler, Dispatch *dispatch);

/* For each order in turn, with a sample for each position that it judged, and the time that it took. Tells the
 * requests. */
void scheduler_return(Scheduler *scheduler, const Dispatch *dispatch, const Sample *samples, double seconds);

/* Ends the requests that are done or cancelled and in no order, and frees their pages. */
void scheduler_sweep(Scheduler *scheduler);
