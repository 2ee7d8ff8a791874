/* A flight is one micro-batch on its way through one of this rank's stages, with the arena and tapes that it owns.
 * Training, evaluation and decoding all go forward through here. */
#pragma once

#include "models/nn/tape.h"

enum { NO_UNIT = -1 };

typedef struct {
    Arena arena;
    Range units;
    Inputs inputs; /* without sequences for an empty micro-batch, which only keeps step with the other data ranks */
    HiddenStates *hidden_states; /* before each unit, and after the last */
    Tape *tapes;                 /* for each unit; NULL if none are kept, and only boundaries stay in the arena */
    ExchangeHandle transfer;     /* the last exchange that sends from it or receives for it */
} MicroBatch;

/* The most units in one of this rank's stages. */
int64_t micro_batch_max_units(const Placement *place);

MicroBatch micro_batch_create(Pool *pool, const Placement *place, Arena arena, bool keeps_tapes);

/* Empties the arena. The caller then sets the inputs. */
void micro_batch_reset(MicroBatch *flight, Range units);

static inline bool micro_batch_has_tokens(const MicroBatch *flight)
{
    return flight->inputs.sequences.count > 0;
}

/* Takes room for what the stage before will send. It is empty if nothing is to come. */
const HiddenStates *micro_batch_alloc_input(const Pass *pass, MicroBatch *flight);

/* Runs the units once their input has come, and gives their result. `work` is for what is not kept. `next_unit` will be
 * needed afterwards, and its weights are fetched meanwhile. */
const HiddenStates *micro_batch_forward(Pass *pass, MicroBatch *flight, Arena *work, int next_unit);

/* Whether a stage follows, to which the result goes. */
bool micro_batch_has_next_stage(const Pass *pass, const MicroBatch *flight);

/* Fetches a unit's weights, and behind them those of the next. */
void weights_prefetch(const Pass *pass, int unit, int next_unit);
void weights_release(const Pass *pass, int unit);
