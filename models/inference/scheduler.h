/* Decides what goes into each pass: continuous batching (Yu and others) with chunked prefill (Agrawal and others). The
 * older request always wins, so each ends however full the cache is. It knows no model, and runs on one thread. */
#pragma once

#include "models/inference/pages.h"
#include "models/inference/request.h"

typedef struct Sequence {
    Request *request;
    Tokens tokens;  /* the prompt and the reply so far */
    int64_t most;   /* tokens that it may come to */
    int64_t fed;    /* tokens whose keys and values are in the cache, or on their way there */
    int64_t judged; /* tokens whose logits have been asked for, or are not wanted */
    int32_t *pages;
    int64_t exhibit_pages; /* the first so many hold the keys and values of the exhibit that it attends to */
    int64_t page_count;    /* 0 while it waits */
    Prefix prefix;         /* up to its last full page */
    Digest *digests;       /* of each exhibit, with those before it */
    int flights;           /* orders under way that it has a part in */
    bool started, ended;
    Ending ending;
    struct Sequence *older, *younger;
    Pool pool;
} Sequence;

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
    EngineStatistics statistics;
} Scheduler;

/* The pages must hold a sequence of the room's context. */
Scheduler scheduler_create(Pool *pool, OrderRoom room, int64_t pages, int stages);

Dispatch dispatch_create(Pool *pool, OrderRoom room);

void scheduler_add(Scheduler *scheduler, Request *request);

/* False if there is nothing to do until an order returns or a request comes. */
bool scheduler_fill(Scheduler *scheduler, Dispatch *dispatch);

/* Whether the logits at a position choose a token, or else score the prompt's. */
static inline bool sequence_draws_at(const Sequence *sequence, int64_t position)
{
    return position + 1 >= sequence->request->prompt.count;
}

/* For each order in turn, with a sample for each of its logit rows. Tells the requests. */
void scheduler_return(Scheduler *scheduler, const Dispatch *dispatch, const Sample *samples);

/* Ends the requests that are done or cancelled and in no order, and frees their pages. */
void scheduler_sweep(Scheduler *scheduler);
