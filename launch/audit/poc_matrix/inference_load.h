/* Inference beside the proofs: a thread sends a server one completion request after another, and compares each response
 * with the one that the idle server gave. */
#pragma once

#include <pthread.h>

#include "launch/audit/poc_matrix/node.h"

/* A probe is one of the fixed requests. Some are greedy and some seeded, with prompts of several lengths. */
enum {
    PROBE_COUNT = 3,
    PROBE_CONTEXT = 32, /* the context length that they need */
};

typedef struct {
    json_t *choices[PROBE_COUNT];
} ProbeResults;

/* Sends each probe once. The pool owns the results. */
MUST_CHECK bool probe_results_fetch(Pool *pool, const ProofNode *node, ProbeResults *results, Error *error);

bool probe_results_equal(const ProbeResults *a, const ProbeResults *b);

/* It starts as zeros, with its first two members set. */
typedef struct {
    const ProofNode *node;
    const ProbeResults *expected;
    bool is_running;
    pthread_t thread;
    _Atomic bool stopping, failed;
    _Atomic int64_t responses; /* those that were as expected */
    Error error;               /* valid once it has failed */
} InferenceLoad;

/* Starts or stops the thread, unless it is already in that state. */
void inference_load_set(InferenceLoad *load, bool running);
