/* A corpus's conversations, packed whole into rows of one length. The rows are worked out once and kept in the cache,
 * so that any of them can be read alone.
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

typedef struct Pack {
    PackShape shape;
    int64_t rows, tokens; /* without padding, but with the encoder's */
    int64_t dropped;      /* conversations longer than a row */
    const Store *store;
    const Column *members; /* the first token and the size of each conversation, row after row */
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
MUST_CHECK bool pack_open(Pool *pool, const Shelf *shelf, Corpus *corpus, PackShape shape, Error *error);

/* NULL if there is none, as for documents. */
const Pack *pack_find(const Corpus *corpus, PackShape shape);

int pack_count(const Corpus *corpus);

/* Each conversation starts at position 0, and so does the padding after them. */
MUST_CHECK bool pack_fill_row(const Pack *pack, int64_t index, int32_t padding, Batch *batch, int64_t row,
                              Error *error);
