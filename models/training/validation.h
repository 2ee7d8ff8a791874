/* Validation: the loss on the held-out rows, of all of them together and of each data source's. */
#pragma once

#include "models/training/engine.h"

/* The held-out rows or records that validation reads. Those of all sources are numbered through, source after
 * source. */
typedef struct {
    Range *sources; /* [sources]: each one's numbers; empty for a source that is skipped */
    int64_t available;
    int64_t count; /* at most `eval.max_sequences` of those, evenly spaced */
} ValidationSample;

/* `sizes` has each source's number of held-out rows or records. */
ValidationSample validation_sample_create(Pool *pool, const TrainEngine *engine, const int64_t *sizes);

/* Writes the numbers of a part of the sample, in ascending order. */
void validation_sample_list(const ValidationSample *sample, Range part, int64_t *numbers);

/* Collective. Sets the validation losses in `metrics`. Each is the mean over every held-out token that the loss mask
 * keeps, or over evenly spaced rows if the recipe sets `eval.max_sequences`. */
MUST_CHECK bool validation_run(TrainEngine *engine, BatchShape shape, StepMetrics *metrics, Error *error);

/* Returns a digest of everything in the held-out data that decides those losses. `data` is from dataset_identity. */
Digest validation_digest(const json_t *data);

/* Returns a new object with `every`, `max_sequences` (0 for no limit), that digest as `sha256`, and as `sources` the
 * number of held-out tokens of each source that has any. */
json_t *validation_describe(ValidationConfig config, const json_t *data);
