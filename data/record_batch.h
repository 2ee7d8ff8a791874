/* The batch of a DPO or GRPO step: whole records, which every rank reads all of. data/batch_sampler.h chooses them. */
#pragma once

#include "core/sha256.h"
#include "core/text.h"
#include "data/packing/packed_rows.h"
#include "data/prompt_completion.h"

/* Both have the same prompt. Each has at least one token of completion, and fits the stage's sequence length. */
typedef struct {
    PromptCompletion chosen, rejected;
} PreferencePair;

typedef struct {
    Tokens tokens; /* at least one; they leave room for the objective's max_tokens in the stage's sequence length */
    Text record;   /* a JSON object on one line, with the source's `columns` applied and its keys sorted */
} PromptRecord;

typedef struct {
    int64_t count;
    PreferencePair *pairs; /* [count] for DPO, and otherwise NULL */
    PromptRecord *prompts; /* [count] for GRPO, and otherwise NULL */
    int *sources;          /* [count]: the index of each record's data source */
} RecordBatch;

RecordBatch record_batch_create(Pool *pool, ObjectiveKind objective, int64_t count);

/* Sets the batch's record `slot` to the one in the packed row `index`. */
MUST_CHECK bool record_batch_fill(Pool *pool, const PackedRows *packed, int64_t index, RecordBatch *batch, int64_t slot,
                                  Error *error);

/* Returns the `batch_digest` of a step that trains on these records. docs/reference/data.md defines it. */
Digest record_batch_digest(const RecordBatch *batch);
