/* Receives a prover's callbacks, on a thread of its own, and keeps a sample of their artifacts. */
#pragma once

#include "models/inference/proofs/proof.h"

typedef struct Inbox Inbox;

/* `address` is HOST:PORT, where port 0 picks a free one. */
MUST_CHECK bool inbox_open(Pool *pool, const char *address, Inbox **inbox, Error *error);

const char *inbox_url(const Inbox *inbox);

typedef struct {
    const char *block_hash; /* must last as long as the inbox */
    int64_t least_nonce, count;
} Wish;

/* Starts a scheme's sample afresh. */
void inbox_wish(Inbox *inbox, Scheme scheme, Wish wish);

/* A new list, once the sample is complete; until then NULL. */
json_t *inbox_sample(Inbox *inbox, Scheme scheme);
