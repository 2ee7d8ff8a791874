/* A request while the scheduler has it: its tokens, its pages, and how far it has got. */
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

typedef enum {
    KIND_PLAIN,
    KIND_STEERED, /* by a helm */
    KIND_COUNT,
} Kind;

static inline Kind sequence_kind(const Sequence *sequence)
{
    return sequence->request->helm ? KIND_STEERED : KIND_PLAIN;
}

/* Whether the logits at a position choose a token, or else score the prompt's. */
static inline bool sequence_draws_at(const Sequence *sequence, int64_t position)
{
    return position + 1 >= sequence->request->prompt.count;
}

/* The last token that a sequence may have is never fed, since nothing follows it. */
static inline int64_t sequence_unfed(const Sequence *sequence)
{
    return sequence->ended ? 0 : min_i64(sequence->tokens.count, sequence->most - 1) - sequence->fed;
}

/* Its own pool holds it. */
Sequence *sequence_create(Request *request, OrderRoom room);

/* What it takes of the host's memory, beyond what the plan has for each sequence that runs. */
int64_t sequence_waiting_bytes(const Request *request);

/* Only the first ending counts. */
void sequence_end(Sequence *sequence, Ending ending);

/* Those that it needs to start: a steered one takes all that it will ever need. */
int64_t sequence_pages_wanted(const Sequence *sequence);

/* Gives it those pages or none, reusing those of its longest prefix that needs no logits. */
bool sequence_take_pages(Sequence *sequence, Pages *pages, const Encoder *encoder);
void sequence_release_pages(Sequence *sequence, Pages *pages);

/* Adds as many of its tokens as the order has room for, if any, and says which positions the order will judge. */
bool sequence_feed(Sequence *sequence, Pages *pages, Order *order, Range *judged);

/* Takes the sample of a judged position, and tells the request. Gives whether the reply has grown by a token. */
bool sequence_tell(Sequence *sequence, int64_t position, const Sample *sample);
