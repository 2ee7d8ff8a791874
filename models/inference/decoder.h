/* Runs one sequence through a model a few tokens at a time, keeping its keys and values in a paged cache. It is the
 * training forward pass, so a token gets the same logits here as it does there. */
#pragma once

#include "data/tokenizer.h"
#include "models/nn/flight.h"
#include "parallel/checkpoint.h"

enum {
    DECODER_CHUNK = 256, /* prompt tokens in one pass */
    DECODER_PAGE_ROWS = 16,
};

typedef struct {
    const World *world;
    Pass pass;
    Flight flight;
    Arena work;
    Tensor pages;
    int64_t length, capacity;
    float *logits;
    /* Host room for one pass's inputs. */
    int32_t positions[DECODER_CHUNK];
    int32_t logit_row;
    Segment segment;
} Decoder;

/* Room for `capacity` tokens, which it refuses if that needs more than the devices' memory. The weights are left to be
 * loaded. Free the pool on every rank at once. */
MUST_CHECK bool decoder_open(Pool *pool, const World *world, const Placement *place, Backend *backend, int64_t capacity,
                             Decoder *decoder, Error *error);

/* Collective. */
MUST_CHECK bool decoder_load(Decoder *decoder, const Checkpoint *checkpoint, Error *error);

/* Collective. Appends at least one token, and gives every rank the logits that follow the last. */
const float *decoder_feed(Decoder *decoder, Tokens tokens);
