/* Explains why a source no longer gives the tokens that a run has recorded, where the cause is a bug in an earlier
 * MINX's reading of data. Such a run has learned from wrong batches, and no setting brings them back. */
#pragma once

#include "data/dataset.h"

/* What a checkpoint says of its data. */
typedef struct {
    const Dataset *dataset; /* the settings, not loaded */
    const Node *manifest;   /* as dataset_manifest gave it */
} RecordedData;

typedef struct {
    const char *cause; /* what the earlier MINX did, as in "took qa.csv for plain text"; NULL if it is not at fault */
    bool is_certain;   /* otherwise it holds only if the files have not changed */
} LegacyMismatch;

/* Looks for the cause, for a source whose train or validation tokens differ from the recorded ones. Only rank 0, which
 * has the files, can tell every cause. */
LegacyMismatch legacy_mismatch_find(Pool *pool, const Tokenizer *tokenizer, const DataSource *source,
                                    bool is_validation, RecordedData recorded);
