/* Validation in a stage whose batches are whole records, as DPO's pairs and GRPO's prompts are. Each figure is a mean
 * over the held-out records, or over evenly spaced ones if the recipe sets `eval.max_sequences`. */
#pragma once

#include "data/record_batch.h"
#include "models/training/engine.h"

enum { MAX_RECORD_SCALARS = 4 };

typedef struct {
    double loss;
    double scalars[MAX_RECORD_SCALARS];
} RecordResult;

typedef struct {
    const char *scalar_names[MAX_RECORD_SCALARS]; /* their keys in the metrics; the rest are NULL */
    int64_t batch_size;                           /* the most records for one call */

    /* Collective. Gives a result for each record. */
    bool (*evaluate)(TrainEngine *engine, const CurriculumStage *stage, const RecordBatch *records,
                     RecordResult *results, Error *error);
} RecordEvaluator;

/* Collective. If the stage has held-out records, sets the validation losses in `metrics`, and adds the scalars. */
MUST_CHECK bool record_validation_run(TrainEngine *engine, const CurriculumStage *stage,
                                      const RecordEvaluator *evaluator, StepMetrics *metrics, Error *error);
