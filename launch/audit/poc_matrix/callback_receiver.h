/* A small HTTP server, on libmicrohttpd's own thread. It receives a prover's callbacks and keeps a sample of their
 * artifacts for each scheme. */
#pragma once

#include "models/inference/proofs/proof.h"

typedef struct CallbackReceiver CallbackReceiver;

/* `address` is HOST:PORT, where port 0 picks a free one. Freeing the pool stops the server. */
MUST_CHECK bool callback_receiver_open(Pool *pool, const char *address, CallbackReceiver **receiver, Error *error);

const char *callback_receiver_url(const CallbackReceiver *receiver);

/* A sample is the first `count` artifacts to arrive that have this block hash and at least this nonce. */
typedef struct {
    const char *block_hash; /* must last as long as the receiver */
    int64_t min_nonce, count;
} SampleFilter;

/* Discards a scheme's sample, and starts a new one. */
void callback_receiver_reset(CallbackReceiver *receiver, ProofScheme scheme, SampleFilter filter);

/* Returns a new list of the sample's artifacts once it is complete, and NULL until then. */
json_t *callback_receiver_sample(CallbackReceiver *receiver, ProofScheme scheme);
