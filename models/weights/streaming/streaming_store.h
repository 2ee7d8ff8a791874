/* Weight streaming: inference on a model that is larger than memory. The weights stay in a container on the disk, but
 * for those that an offload plan makes resident, and ops get the rest a tile at a time. */
#pragma once

#include "core/io/event_log.h"
#include "models/weights/streaming/offload_plan.h"

typedef struct {
    const Placement *placement;
    const ModelSource *source;
    Backend *backend;
    const OffloadPlan *plan;
    Log *log;
    EventLog *event_log;
} StreamingConfig;

/* Allocates the resident rows, and the device's buffer for one tile, from `arena`. */
Weights *streaming_store_create(Pool *pool, StreamingConfig config, Arena *arena);

/* Loads the resident rows from the verified source, and starts the reader threads. A read that fails later ends the
 * process with its message, since other ranks may already hold the pass's partial sums. */
MUST_CHECK bool streaming_store_start(Pool *pool, Weights *weights, Error *error);

ReadStats streaming_store_stats(Weights *weights);
