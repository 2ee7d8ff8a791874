/* Writes a run's checkpoints and prunes the old ones. Where memory allows, the state is copied to the host and a thread
 * does the rest, while the ranks agree between steps on how far it has come. Every call is collective. */
#pragma once

#include "models/training/lineage.h"
#include "models/training/metrics.h"

typedef struct Saver Saver;

/* Only rank 0 needs the metrics and the lineage. Wait for the saver before the pool is freed. */
Saver *saver_open(Pool *pool, Learner *learner, const Metrics *metrics, Lineage *lineage);

/* Saves the learner's present state, once any earlier save is complete. Without `waits`, the checkpoint comes about
 * during later calls. A save that waits also gives up the copy's memory, so a stage must end with one. */
MUST_CHECK bool saver_save(Saver *saver, Label fingerprint, bool waits, Error *error);

/* The newest save has proved sound, and once it is complete may replace older ones. */
void saver_trust(Saver *saver);

/* Moves the work on, and with `waits` to its end. A failure in the background shows here, or in the next save. */
MUST_CHECK bool saver_advance(Saver *saver, bool waits, Error *error);

/* The last checkpoint that this saver completed, or NULL. */
const char *saver_newest(const Saver *saver);
