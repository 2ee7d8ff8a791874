/* An order is one pass over some tokens of several sequences. It lies in one piece of memory, to be sent as it is. */
#pragma once

#include "data/tokenizer.h"
#include "kernels/ops.h"

/* The tokens whose keys and values share a page of the cache. */
enum { PAGE_ROWS = 16 };

typedef struct {
    int64_t rows, sequences, logit_rows;
    int64_t context; /* the most keys of a sequence */
} OrderRoom;

typedef struct {
    int32_t rows, sequences, logit_rows, pages, most_keys;
    int32_t is_last; /* no order follows */
} OrderCounts;

typedef struct {
    OrderRoom room;
    OrderCounts *counts; /* the start of the memory */
    int32_t *ids, *positions, *cache_rows, *logit_rows;
    Segment *segments;
    int32_t *pages; /* of one sequence after another; they come last, since most of their room stays unused */
} Order;

Order order_create(Pool *pool, OrderRoom room);

/* Of what it holds, and of the most that it can. */
int64_t order_bytes(const Order *order);
int64_t order_most_bytes(const Order *order);

/* Adds a sequence's tokens from `position` on, and asks for the logits that follow the last `logit_rows` of them.
 * `pages` are the sequence's own, from its start. */
void order_add(Order *order, Tokens tokens, int64_t position, const int32_t *pages, int64_t logit_rows);
