/* An order is one pass over some tokens of several sequences, and over the exhibits that they need encoded. It lies in
 * a few pieces of memory, to be sent as they are. */
#pragma once

#include "data/exhibit.h"
#include "data/tokenizer.h"
#include "models/inference/helm.h"

/* The tokens whose keys and values share a page of the cache. */
enum { PAGE_ROWS = 16 };

typedef struct {
    int64_t rows, sequences, logit_rows;
    int64_t context; /* the most keys of a sequence, and the most rows of an exhibit that it attends to */
    Encoder encoder;
    int64_t encoder_rows;   /* no fewer than any one exhibit has */
    int64_t steered_blocks; /* 0 unless sequences may have helms. There is then room for as many states as logits */
} OrderRoom;

typedef struct {
    int32_t rows, sequences, logit_rows, pages, most_keys;
    int32_t exhibits, encoder_rows, splices, most_exhibit_rows;
    int32_t state_rows;
    HelmCounts helms;
    int32_t is_last; /* no order follows */
} OrderCounts;

typedef struct {
    Segment *segments; /* the start of the memory */
    int32_t *positions, *cache_rows;
    int32_t *spliced_rows, *splice_places;
    char *content;
} OrderExhibits;

typedef struct {
    OrderRoom room;
    OrderCounts *counts; /* the start of the memory */
    int32_t *ids, *positions, *cache_rows, *logit_rows, *state_rows;
    Segment *segments, *cross_segments;
    int32_t *pages; /* of one sequence after another; they come last, since most of their room stays unused */
    OrderExhibits exhibits;
    HelmTables helms;
} Order;

Order order_create(Pool *pool, OrderRoom room);

/* The counts of an order that is full in every respect. */
OrderCounts order_most_counts(OrderRoom room);

enum { ORDER_PIECES = 5 };

typedef struct {
    void *start;
    int64_t bytes;
} OrderPiece;

/* As large as these counts make it, which may be empty. The first holds the order's own counts. */
OrderPiece order_piece(const Order *order, OrderCounts counts, int index);

/* The pages that a sequence has ahead of its tokens', for the exhibit that they attend to. */
int64_t order_exhibit_pages(OrderRoom room, Exhibits exhibits);

/* The rows of the cache that one sequence can need, and the longest context that so many are enough for. */
int64_t order_cache_need(const Encoder *encoder, int64_t context);
int64_t order_context_within(const Encoder *encoder, int64_t cache_rows);

/* A run of one sequence's tokens. */
typedef struct {
    Tokens tokens;
    int64_t position;     /* of the first */
    const int32_t *pages; /* the sequence's own, from its start */
    int64_t logit_rows;   /* the logits that follow so many of the last tokens are wanted */
    Exhibits exhibits;    /* the whole sequence's */
    const Helm *helm;     /* with one, ids do not count and states are wanted in place of logits */
} Stretch;

/* How many of a stretch's tokens can be added before the encoder's room runs out. Unless it is their first, it leaves
 * an exhibit that they would cut in two for the next order, since each of its parts would have all of it encoded. */
int64_t order_fit(const Order *order, Stretch stretch);

/* An attended exhibit is encoded along with position 0, and a spliced one with any of its places. */
void order_add(Order *order, Stretch stretch);
