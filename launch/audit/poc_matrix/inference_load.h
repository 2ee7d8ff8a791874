/* Asks a server for completions, one after another on a thread of its own, and compares them with an idle server's. */
#pragma once

#include <pthread.h>

#include "launch/audit/poc_matrix/node.h"

/* Greedy and seeded, with prompts of several lengths. */
enum { PROBE_COUNT = 3 };

typedef struct {
    json_t *choices[PROBE_COUNT];
} ProbeResults;

MUST_CHECK bool probe_results_fetch(Pool *pool, const ProofNode *member, ProbeResults *answers, Error *error);
bool probe_results_equal(const ProbeResults *a, const ProbeResults *b);

typedef struct {
    const ProofNode *member;
    const ProbeResults *expected;
    bool talks;
    pthread_t thread;
    _Atomic bool stopping, failed;
    _Atomic int64_t answers; /* that were as expected */
    Error error;             /* once it has failed */
} InferenceLoad;

/* Starts or stops it, unless it is already so. */
void inference_load_set(InferenceLoad *talker, bool talks);
