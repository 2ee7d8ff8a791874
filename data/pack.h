/* A corpus's conversations, packed whole into rows of one length. The rows are worked out once and kept in the cache,
 * so that any of them can be read alone. */
#pragma once

#include "data/batch.h"
#include "data/corpus.h"

typedef struct Pack {
    int64_t length;
    int64_t rows, tokens; /* without padding */
    int64_t dropped;      /* conversations longer than a row */
    const Store *store;
    const Column *members; /* the first token and the size of each conversation, row after row */
    const Column *bounds;  /* where each row starts in that list, and the last ends */
    struct Pack *next;
} Pack;

/* Collective. Gives the corpus a pack for this length. */
MUST_CHECK bool pack_open(Pool *pool, const Shelf *shelf, Corpus *corpus, int64_t length, Error *error);

/* NULL if there is none, as for documents. */
const Pack *pack_find(const Corpus *corpus, int64_t length);

int pack_count(const Corpus *corpus);

/* Each conversation starts at position 0, and so does the padding after them. */
MUST_CHECK bool pack_fill_row(const Pack *pack, int64_t index, int32_t padding, Batch *batch, int64_t row,
                              Error *error);
