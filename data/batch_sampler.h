/* Which tokens each step trains on. A batch is a function of the recipe and the step, found without drawing the steps
 * before it, so no rank keeps loader state and none is saved.
 *
 * A source is cut into windows of the stage's length, or its whole records are packed into them, and each epoch visits
 * them in a fresh random order. The rows of a stage are dealt to the sources so that each is within a few rows of its
 * share of the tokens at every point. */
#pragma once

#include "data/batch.h"
#include "data/dataset.h"
#include "optim/curriculum.h"

/* Changes whenever the same recipe would give other batches. */
enum { BATCH_SAMPLER_VERSION = 1 };

/* How far training has come through a source. */
typedef struct {
    int64_t epoch;  /* from 0 */
    int64_t tokens; /* within it */
} SourcePosition;

typedef struct {
    const Dataset *dataset;
    const Curriculum *curriculum;
    uint64_t seed;
    SourcePosition *starts; /* [stage][source] */
    int64_t *shares;        /* [stage][source] of the rows, in parts of about 2^32 */
} BatchSampler;

/* Fills in what stages leave to the data, the default mixture and lengths in epochs, and refuses a source that is too
 * short for a stage. */
MUST_CHECK bool curriculum_resolve(Pool *pool, Curriculum *curriculum, const Dataset *dataset, Error *error);

/* `origin` is where each source stands before the first step; NULL for the beginning. */
BatchSampler batch_sampler_create(Pool *pool, const Dataset *dataset, const Curriculum *curriculum, uint64_t seed,
                                  const SourcePosition *origin);

/* A mixture's share of one source as the sampler counts it. Mixtures that agree in these give the same batches. */
int64_t mixture_share(const double *mixture, int source_count, int source);

/* Until the dataset is loaded, it allows for documents. */
BatchShape stage_batch_shape(const CurriculumStage *stage, const Dataset *dataset);

/* Fills some rows of `batch`, which has the shape of the step's stage. */
MUST_CHECK bool batch_sampler_fill(const BatchSampler *sampler, int64_t step, Range rows, Batch *batch, Error *error);

/* Where every source stands after `step`, which may be 0. */
void batch_sampler_positions(const BatchSampler *sampler, int64_t step, SourcePosition *positions);

/* The held-out tokens of all sources, in order, as rows of such a batch. */
int64_t source_validation_rows(const DataSource *source, BatchShape shape);
int64_t dataset_validation_rows(const Dataset *dataset, BatchShape shape);
MUST_CHECK bool dataset_fill_validation_row(const Dataset *dataset, int64_t window, Batch *batch, int64_t row,
                                            Error *error);
