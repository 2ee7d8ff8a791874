/* How a replay uses a run's samples.jsonl. It draws a GRPO step's samples again, and takes from the log only what it
 * cannot compute: a command's rewards, and the samples themselves where its numerics do not repeat the run's. */
#pragma once

#include "launch/audit/replay/replay.h"
#include "models/training/logging/sample_log.h"

typedef struct {
    Replay *replay;
    const char *path;
    SampleLogReader *reader; /* on rank 0 */

    /* These describe the present step. */
    Pool pool;
    json_t *logged[SAMPLE_SPLITS]; /* arrays of its lines */
    bool recalls;                  /* the completions are taken from those */
} ReplaySamples;

ReplaySamples *replay_samples_open(Replay *replay);

SampleHooks replay_samples_hooks(ReplaySamples *samples);

/* Collective. Reads the lines for a step that is about to be trained. */
void replay_samples_read(ReplaySamples *samples, int64_t step);

/* Collective. Ends the replay, and returns false, unless those have the digests in the step's line of metrics. */
bool replay_samples_check(ReplaySamples *samples, int64_t step, const json_t *recorded);

/* The rest is for rank 0. */

/* If the samples came from the log, this gives a replayed line the recorded logprob_gap, and the recorded KL term in
 * its loss. */
void replay_samples_adopt_figures(const ReplaySamples *samples, const json_t *recorded, json_t *replayed);

/* Counts a step that agrees towards the coverage. */
void replay_samples_count(const ReplaySamples *samples, const StepMetrics *metrics);

/* For a step that differs, adds the first sample that does to the reasons. */
void replay_samples_explain(const ReplaySamples *samples, const StepMetrics *metrics);
