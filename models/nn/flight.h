/* A flight is one micro-batch on its way through this rank's units, with the arena and tapes that it owns. Training,
 * evaluation and decoding all go forward through here. */
#pragma once

#include "models/nn/tape.h"

enum { NO_UNIT = -1 };

typedef struct {
    Arena arena;
    Inputs inputs;        /* without rows for an empty micro-batch, which only keeps step with the other data ranks */
    Boundary *boundaries; /* before each of this rank's units, and after the last */
    Tape *tapes;          /* for each unit; NULL if none are kept, and only boundaries stay in the arena */
} Flight;

Flight flight_create(Pool *pool, const Placement *place, Arena arena, bool keeps_tapes);

/* Empties the arena. The caller then sets the inputs. */
void flight_reset(Flight *flight);

/* Receives from the stage before, runs this rank's units and sends on. `work` is for what is not kept. `next_unit`
 * will be needed afterwards, and its weights are fetched meanwhile. */
void flight_forward(Pass *pass, Flight *flight, Arena *work, Relay *relay, int next_unit);

/* Fetches a unit's weights, and behind them those of the next. */
void weights_prefetch(const Pass *pass, int unit, int next_unit);
void weights_release(const Pass *pass, int unit);
