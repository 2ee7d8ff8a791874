/* A flight is one micro-batch on its way through one of this rank's stages, with the arena and tapes that it owns.
 * Training, evaluation and decoding all go forward through here. */
#pragma once

#include "models/nn/tape.h"

enum { NO_UNIT = -1 };

typedef struct {
    Arena arena;
    Range units;
    Inputs inputs; /* without sequences for an empty micro-batch, which only keeps step with the other data ranks */
    Boundary *boundaries; /* before each unit, and after the last */
    Tape *tapes;          /* for each unit; NULL if none are kept, and only boundaries stay in the arena */
    Ticket traffic;       /* the last exchange that sends from it or receives for it */
} Flight;

/* The most units in one of this rank's stages. */
int64_t flight_most_units(const Placement *place);

Flight flight_create(Pool *pool, const Placement *place, Arena arena, bool keeps_tapes);

/* Empties the arena. The caller then sets the inputs. */
void flight_reset(Flight *flight, Range units);

static inline bool flight_has_rows(const Flight *flight)
{
    return flight->inputs.sequences.count > 0;
}

/* Takes room for what the stage before will send. It is empty if nothing is to come. */
const Boundary *flight_expect(const Pass *pass, Flight *flight);

/* Runs the units once their input has come, and gives their result. `work` is for what is not kept. `next_unit` will be
 * needed afterwards, and its weights are fetched meanwhile. */
const Boundary *flight_forward(Pass *pass, Flight *flight, Arena *work, int next_unit);

/* Whether a stage follows, to which the result goes. */
bool flight_goes_on(const Pass *pass, const Flight *flight);

/* Fetches a unit's weights, and behind them those of the next. */
void weights_prefetch(const Pass *pass, int unit, int next_unit);
void weights_release(const Pass *pass, int unit);
