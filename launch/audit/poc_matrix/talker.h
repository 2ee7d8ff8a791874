/* Asks a server for completions, one after another on a thread of its own, and compares them with an idle server's. */
#pragma once

#include <pthread.h>

#include "launch/audit/poc_matrix/member.h"

/* Greedy and seeded, with prompts of several lengths. */
enum { PROBE_COUNT = 3 };

typedef struct {
    json_t *choices[PROBE_COUNT];
} Answers;

MUST_CHECK bool answers_fetch(Pool *pool, const Member *member, Answers *answers, Error *error);
bool answers_equal(const Answers *a, const Answers *b);

typedef struct {
    const Member *member;
    const Answers *expected;
    bool talks;
    pthread_t thread;
    _Atomic bool stopping, failed;
    _Atomic int64_t answers; /* that were as expected */
    Error error;             /* once it has failed */
} Talker;

/* Starts or stops it, unless it is already so. */
void talker_set(Talker *talker, bool talks);
