/* Sequence packing: a corpus's whole records, packed into rows of one length. The rows are computed once and kept in
 * the cache, so that any of them can be read alone.
 *
 * A row also has a length for the encoder. That holds the records' images, or for a seq2seq model their prompts. A
 * preference pair or a prompt has a row to itself. */
#pragma once

#include "data/batch.h"
#include "data/sources/corpus.h"
#include "optim/curriculum.h"

typedef struct {
    int64_t sequence_length, encoder_length;
    int64_t max_tokens; /* what a prompt must leave of the sequence for its completion */
} RowShape;

typedef struct {
    bool one_record_per_row;
    bool truncates; /* truncation: an overlong record is cut to a row, if that leaves it a target and all its images */
} PackingRules;

typedef struct PackedRows {
    RowShape shape;
    int64_t rows, tokens;       /* `tokens` excludes padding, and includes the encoder's prompts */
    int64_t dropped, truncated; /* records longer than a row */
    RowShape suggested_shape;   /* would hold 99% of the records whole, and is no smaller than `shape` */
    const TokenCache *token_cache;
    const Column *records;    /* the first token and the size of each record, row after row */
    const Column *row_bounds; /* where each row starts in `records`, and where the last ends */
    struct PackedRows *next;
} PackedRows;

static inline RowShape stage_row_shape(const CurriculumStage *stage)
{
    bool samples = stage->objective.kind == OBJECTIVE_GRPO;
    return (RowShape){stage->sequence_length, stage->encoder_length, samples ? stage->objective.max_tokens : 0};
}

static inline bool row_shape_equal(RowShape a, RowShape b)
{
    return a.sequence_length == b.sequence_length && a.encoder_length == b.encoder_length &&
           a.max_tokens == b.max_tokens;
}

static inline RowShape batch_row_shape(BatchShape shape)
{
    return (RowShape){shape.sequence_length, shape.encoder_length};
}

/* Collective. Finds or builds the packing for this shape, and adds it to the corpus. */
MUST_CHECK bool packed_rows_open(Pool *pool, const CacheFolder *folder, Corpus *corpus, RowShape shape,
                                 PackingRules rules, Error *error);

/* Returns the corpus's packing for this shape, or NULL if there is none, as for a stream of documents. */
const PackedRows *packed_rows_find(const Corpus *corpus, RowShape shape);

int corpus_packing_count(const Corpus *corpus);

/* Names the lengths that must rise to reach the suggested shape, as in "sequence_length 512". */
const char *packed_rows_suggestion(Pool *pool, const PackedRows *packed);

/* Fills `row` of the batch with the packed row `index`. Each record starts at position 0, and so does the padding after
 * them. */
MUST_CHECK bool packed_rows_fill(const PackedRows *packed, int64_t index, int32_t pad_token, Batch *batch, int64_t row,
                                 Error *error);
