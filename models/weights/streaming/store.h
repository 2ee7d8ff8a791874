/* Weights for inference that lie in a container, and are in memory only as far as a division says. */
#pragma once

#include "core/journal.h"
#include "models/weights/streaming/division.h"

typedef struct {
    const Placement *place;
    Backend *backend;
    const Division *division;
    Log *log;
    Journal *journal;
} Streaming;

/* The resident rows and the device's slot come from `arena`. */
Weights *streaming_take(Pool *pool, Streaming streaming, Arena *arena);

/* Reads the resident rows from the verified container, and starts the readers. A read that fails later ends the process
 * with its message, since a pass cannot be taken back from the other ranks. */
MUST_CHECK bool streaming_start(Pool *pool, Weights *weights, Error *error);

ReadTotals streaming_totals(Weights *weights);
