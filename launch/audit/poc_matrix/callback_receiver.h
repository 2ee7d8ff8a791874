/* Receives a prover's callbacks, on a thread of its own, and keeps a sample of their artifacts. */
#pragma once

#include "models/inference/proofs/proof.h"

typedef struct CallbackReceiver CallbackReceiver;

/* `address` is HOST:PORT, where port 0 picks a free one. */
MUST_CHECK bool callback_receiver_open(Pool *pool, const char *address, CallbackReceiver **inbox, Error *error);

const char *callback_receiver_url(const CallbackReceiver *inbox);

typedef struct {
    const char *block_hash; /* must last as long as the inbox */
    int64_t least_nonce, count;
} SampleFilter;

/* Starts a scheme's sample afresh. */
void callback_receiver_reset(CallbackReceiver *inbox, ProofScheme scheme, SampleFilter wish);

/* A new list, once the sample is complete; until then NULL. */
json_t *callback_receiver_sample(CallbackReceiver *inbox, ProofScheme scheme);
