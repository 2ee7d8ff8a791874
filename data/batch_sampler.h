/* The batch sampler decides which tokens each step trains on. It is deterministic and stateless: a batch is a function
 * of the recipe and the step, found without drawing the steps before it, so no rank keeps loader state and none is
 * saved.
 *
 * A source is split into windows of the sequence length, or its whole records are packed into rows, and each epoch
 * shuffles them afresh. A curriculum stage's rows are interleaved among the sources so that each is within a few rows
 * of its share of the data mixture at every point. In DPO and GRPO a row is one pair or prompt. */
#pragma once

#include "data/batch.h"
#include "data/dataset.h"
#include "data/record_batch.h"
#include "optim/curriculum.h"

/* Changes whenever the same recipe would give other batches. */
enum { BATCH_SAMPLER_VERSION = 1 };

/* How far training has come through a source. */
typedef struct {
    int64_t epoch;  /* from 0 */
    int64_t tokens; /* the offset within that epoch; in DPO and GRPO it counts pairs or prompts */
} SourcePosition;

typedef struct {
    const Dataset *dataset;
    const Curriculum *curriculum;
    uint64_t seed;
    SourcePosition *starts; /* [curriculum stages + 1, sources]: where each source stands when a stage begins */
    int64_t *shares;        /* [curriculum stages, sources]: each source's share of the rows, out of about 2^32 */
} BatchSampler;

/* Fills in what curriculum stages leave to the data: the default mixture, and the steps of a length in epochs. Refuses
 * a source that is too short for a stage. */
MUST_CHECK bool curriculum_resolve(Pool *pool, Curriculum *curriculum, const Dataset *dataset, Error *error);

/* `origin` is where each source stands before the first step; NULL for the beginning. */
BatchSampler batch_sampler_create(Pool *pool, const Dataset *dataset, const Curriculum *curriculum, uint64_t seed,
                                  const SourcePosition *origin);

/* Returns one source's share of a mixture, out of about 2^32. Mixtures that agree in these give the same batches. */
int64_t mixture_share(const double *mixture, int source_count, int source);

/* The shape of a curriculum stage's batches. Until the dataset is loaded, it allows for several documents in a row. */
BatchShape stage_batch_shape(const CurriculumStage *stage, const Dataset *dataset);

/* Fills the rows that `batch` holds. It has the shape of the step's stage, whose objective is SFT. */
MUST_CHECK bool batch_sampler_fill(const BatchSampler *sampler, int64_t step, Batch *batch, Error *error);

/* Allocates and fills a step's whole batch, for inspection. */
MUST_CHECK bool batch_sampler_read(Pool *pool, const BatchSampler *sampler, int64_t step, Batch *batch, Error *error);

/* Allocates and reads all the pairs or prompts of a DPO or GRPO step. */
MUST_CHECK bool batch_sampler_read_records(Pool *pool, const BatchSampler *sampler, int64_t step, RecordBatch *batch,
                                           Error *error);

/* Sets where every source stands after `step`, which may be 0. */
void batch_sampler_positions(const BatchSampler *sampler, int64_t step, SourcePosition *positions);

/* How many rows of this shape the validation split of one source gives to SFT, or those of all sources. */
int64_t source_validation_rows(const DataSource *source, BatchShape shape);
int64_t dataset_validation_rows(const Dataset *dataset, BatchShape shape);

/* Fills `row` of the batch with the validation row `index`. These rows run through all sources in order, unshuffled. */
MUST_CHECK bool dataset_fill_validation_row(const Dataset *dataset, int64_t index, Batch *batch, int64_t row,
                                            Error *error);

/* How many pairs or prompts a DPO or GRPO stage evaluates on, from one source or from all. */
int64_t source_validation_records(const Dataset *dataset, const CurriculumStage *stage, int source);
int64_t dataset_validation_records(const Dataset *dataset, const CurriculumStage *stage);

/* Allocates and reads those with these indices, which run through all sources in order. */
MUST_CHECK bool dataset_read_validation_records(Pool *pool, const Dataset *dataset, const CurriculumStage *stage,
                                                const int64_t *indices, int64_t count, RecordBatch *batch,
                                                Error *error);
