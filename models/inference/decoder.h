/* Runs one sequence through a model a few tokens at a time, keeping its keys and values in a paged cache. It is the
 * training forward pass, so a token gets the same logits here as it does there. */
#pragma once

#include "data/tokenizer.h"
#include "models/nn/flight.h"
#include "models/weights/source.h"

enum {
    DECODER_CHUNK = 256, /* prompt tokens in one pass */
    DECODER_PAGE_ROWS = 16,
};

typedef enum {
    YIELD_LAST_LOGITS,
    YIELD_ALL_LOGITS,
    YIELD_LOSS,
} Yield;

typedef struct {
    int64_t capacity; /* in tokens */
    Yield yield;
} DecoderPlan;

typedef struct {
    const World *world;
    Pass pass;
    Flight flight;
    Arena work;
    Tensor pages;
    DecoderPlan plan;
    int64_t length; /* setting it back forgets the later tokens */
    Tensor loss;    /* a sum and its fault */
    float *logits;
    /* Host room for one pass's inputs. */
    int32_t positions[DECODER_CHUNK];
    int32_t logit_rows[DECODER_CHUNK];
    Segment segment;
} Decoder;

/* It refuses a plan that needs more than the devices' memory. The weights are left to be
 * loaded. Free the pool on every rank at once. */
MUST_CHECK bool decoder_open(Pool *pool, const World *world, const Placement *place, Backend *backend, DecoderPlan plan,
                             Decoder *decoder, Error *error);

/* Collective. */
MUST_CHECK bool decoder_load(Pool *pool, Log *log, Decoder *decoder, ModelSource *source, Error *error);

/* Collective. Appends at least one token, and gives every rank the logits that follow the last. If all are to be
 * yielded it takes up to a chunk, and gives those that follow each. */
const float *decoder_feed(Decoder *decoder, Tokens tokens);

/* Collective over one copy of the model. Starts afresh, and on one of its ranks adds to `*sum`, in steps of
 * GRADIENT_STEP, the loss of the id after each token, the last too. It gives false if that is not finite. */
MUST_CHECK bool decoder_score(Decoder *decoder, Tokens tokens, __int128 *sum);
