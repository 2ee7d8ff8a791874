/* Runs one sequence through a model a chunk at a time, on every rank in step, for its logits or its loss. */
#pragma once

#include "models/inference/budget.h"

enum { DECODER_CHUNK = 256 };

typedef enum {
    YIELD_ALL_LOGITS,
    YIELD_LOSS,
} Yield;

typedef struct {
    int64_t capacity; /* in tokens, and in rows of an attended exhibit */
    Yield yield;
    int64_t encoder_rows; /* of all the exhibits of a sequence */
} DecoderPlan;

typedef struct {
    const World *world;
    Runner runner;
    Order order;
    int32_t *pages;    /* all, in order */
    int64_t length;    /* setting it back forgets the later tokens */
    Exhibits exhibits; /* of the sequence; the caller sets them */
    float *logits;
    int root; /* a rank that gets the logits */
} Decoder;

/* Collective. */
void decoder_plan(Pool *pool, Site site, DecoderPlan wanted, RunnerPlan *plan, Allotment *memory);

/* Collective, with that plan. Free the pool on every rank at once. */
MUST_CHECK bool decoder_open(Pool *pool, RunnerPlan plan, Decoder *decoder, Error *error);

/* Collective. Appends up to a chunk of tokens, and gives every rank the logits that follow each. */
const float *decoder_feed(Decoder *decoder, Tokens tokens);

/* Collective over one copy of the model. Starts afresh, and on one of its ranks adds to `*sum`, in steps of
 * GRADIENT_STEP, the loss of each token's target, unless that is IGNORED_TARGET. It gives false if that is not finite.
 */
MUST_CHECK bool decoder_score(Decoder *decoder, Tokens tokens, const int32_t *targets, __int128 *sum);
