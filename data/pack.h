/* A corpus's whole records, packed into rows of one length. The rows are worked out once and kept in the cache, so that
 * any of them can be read alone.
 *
 * A row also has a length for the encoder. That takes their images, or if they are pairs what does not count, which is
 * the prompt. */
#pragma once

#include "data/batch.h"
#include "data/corpus.h"
#include "optim/curriculum.h"

typedef struct {
    int64_t length, encoder_length;
} PackShape;

typedef struct {
    bool alone;     /* a row holds one record */
    bool truncates; /* an overlong record is cut to a row, if that leaves it a target and all its images */
} PackRules;

typedef struct Pack {
    PackShape shape;
    int64_t rows, tokens;       /* without padding, but with the encoder's */
    int64_t dropped, truncated; /* records longer than a row */
    PackShape ample;            /* a shape that would hold 99% of the records whole, and is no smaller than this one */
    const Store *store;
    const Column *members; /* the first token and the size of each record, row after row */
    const Column *bounds;  /* where each row starts in that list, and the last ends */
    struct Pack *next;
} Pack;

static inline PackShape stage_pack_shape(const Stage *stage)
{
    return (PackShape){stage->sequence_length, stage->encoder_length};
}

static inline PackShape batch_pack_shape(BatchShape shape)
{
    return (PackShape){shape.length, shape.encoder_length};
}

/* Collective. Gives the corpus a pack for this shape. */
MUST_CHECK bool pack_open(Pool *pool, const Shelf *shelf, Corpus *corpus, PackShape shape, PackRules rules,
                          Error *error);

/* NULL if there is none, as for a stream of documents. */
const Pack *pack_find(const Corpus *corpus, PackShape shape);

int pack_count(const Corpus *corpus);

/* The lengths that must rise to give the ample shape, as in "sequence_length 512". */
const char *pack_ample_text(Pool *pool, const Pack *pack);

/* Each record starts at position 0, and so does the padding after them. */
MUST_CHECK bool pack_fill_row(const Pack *pack, int64_t index, int32_t padding, Batch *batch, int64_t row,
                              Error *error);
