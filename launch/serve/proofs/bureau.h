/* Holds a server's rounds and queued jobs, decides which of them run, and sends what they find. Only the event loop's
 * thread may call these. */
#pragma once

#include "launch/serve/proofs/courier.h"
#include "launch/serve/proofs/job.h"

/* Sets of schemes. */
#define SCHEME_BIT(scheme) (1u << (scheme))
#define ALL_SCHEMES (SCHEME_BIT(SCHEME_COUNT) - 1)

typedef struct Bureau {
    Server *server;
    Courier *courier;
    struct event *news, *tick;
    Job *oldest;
    int64_t proved[SCHEME_COUNT]; /* by rounds, since the start */
} Bureau;

/* Free the pool only once the engine has stopped. */
Bureau *bureau_open(Pool *pool, Server *server);

/* Takes over the commission, or else refuses the call. */
MUST_CHECK bool bureau_accept(Bureau *bureau, Call *call, Commission *commission, Job **job, Error *error);

/* The call that waited for a job has no more use for it. */
void bureau_release(Bureau *bureau, Job *job);

/* Ends the rounds of some schemes, and forgets their unsent artifacts, queued jobs and results. A job that a call waits
 * for goes on. */
void bureau_stop(Bureau *bureau, unsigned schemes);

/* Whether nonces that were stopped are still in the engine. Every call is woken when the last has left. */
bool bureau_is_stopping(const Bureau *bureau);

/* Whether inference has to stand aside. Takes NULL too. */
bool bureau_excludes(const Bureau *bureau);

/* NULL if there is none. */
const Job *bureau_find(const Bureau *bureau, const char *id);
