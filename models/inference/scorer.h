/* Runs one sequence through a model a chunk at a time, on every rank in step, for its logits or its loss. */
#pragma once

#include "models/inference/memory_budget.h"

enum { SCORER_CHUNK_TOKENS = 256 };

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
    ModelRunner runner;
    ScheduledBatch batch;
    int32_t *block_table;         /* all, in order */
    int64_t num_computed_tokens;  /* setting it back forgets the later tokens */
    EncoderInputs encoder_inputs; /* of the sequence; the caller sets them */
    float *logits;
    int root; /* a rank that gets the logits */
} Scorer;

/* Collective. */
void decoder_plan(Pool *pool, Site site, DecoderPlan wanted, RunnerPlan *plan, MemoryBreakdown *memory);

/* Collective, with that plan. Free the pool on every rank at once. */
MUST_CHECK bool scorer_open(Pool *pool, RunnerPlan plan, Scorer *decoder, Error *error);

/* Collective. Appends up to a chunk of tokens, and gives every rank the logits that follow each. */
const float *scorer_logits(Scorer *decoder, Tokens tokens);

/* Collective over one copy of the model. Starts afresh, and on one of its ranks adds to `*sum`, in steps of
 * GRADIENT_RESOLUTION, the loss of each token's target, unless that is IGNORE_INDEX. It gives false if that is not
 * finite.
 */
MUST_CHECK bool scorer_add_loss(Scorer *decoder, Tokens tokens, const int32_t *targets, __int128 *sum);
