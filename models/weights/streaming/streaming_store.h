/* Weights for inference that lie in a container, and are in memory only as far as a division says. */
#pragma once

#include "core/io/event_log.h"
#include "models/weights/streaming/offload_plan.h"

typedef struct {
    const Placement *placement;
    Backend *backend;
    const OffloadPlan *plan;
    Log *log;
    EventLog *event_log;
} StreamingConfig;

/* The resident rows and the device's slot come from `arena`. */
Weights *streaming_store_create(Pool *pool, StreamingConfig streaming, Arena *arena);

/* Reads the resident rows from the verified container, and starts the readers. A read that fails later ends the process
 * with its message, since a pass cannot be taken back from the other ranks. */
MUST_CHECK bool streaming_store_start(Pool *pool, Weights *weights, Error *error);

ReadStats streaming_store_stats(Weights *weights);
