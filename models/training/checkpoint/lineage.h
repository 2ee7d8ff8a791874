/* How a run came to its state: the checkpoint before, and every layout and machine on the way from the seed. */
#pragma once

#include "models/training/engine.h"

/* Beyond this, the oldest stretches that begin no run and record no change to the metrics are forgotten. */
enum { LINEAGE_MAX_SPANS = 2000 };

typedef struct {
    json_t *keys; /* `parent` and `lineage`, as the next manifest will have them */

    /* Of the next stretch. */
    bool resumed, forked, metrics_changed;
    const ParallelConfig *parallel; /* of the last one, if this process trained it */
} Lineage;

/* Takes over the past of the start's snapshot. `metrics` is the digest of the lines that the run now goes on from. */
MUST_CHECK bool lineage_open(Pool *pool, const StartPoint *start, Digest metrics, Lineage *lineage, Error *error);

/* Call before the first step, and before the first of each stage. */
void lineage_begin_span(Lineage *lineage, const TrainContext *lesson, int64_t step);

/* Makes the run's newly saved checkpoint the parent of the next. */
MUST_CHECK bool lineage_set_parent(Lineage *lineage, const char *run, int64_t step, const char *fingerprint,
                                   Error *error);
