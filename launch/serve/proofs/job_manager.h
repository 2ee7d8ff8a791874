/* Holds a server's rounds and queued jobs, decides which of them run, and sends what they find. Only the event loop's
 * thread may call these. */
#pragma once

#include "launch/serve/proofs/callback_sender.h"
#include "launch/serve/proofs/job.h"

/* Sets of schemes. */
#define SCHEME_BIT(scheme) (1u << (scheme))
#define ALL_SCHEMES (SCHEME_BIT(SCHEME_COUNT) - 1)

typedef struct ProofJobManager {
    Server *server;
    CallbackSender *callbacks;
    struct event *nonce_finished, *callback_timer;
    ProofJob *oldest;
    int64_t proved[SCHEME_COUNT]; /* by rounds, since the start */
} ProofJobManager;

/* Free the pool only once the engine has stopped. */
ProofJobManager *job_manager_open(Pool *pool, Server *server);

/* Takes over the commission, or else refuses the call. */
MUST_CHECK bool job_manager_submit(ProofJobManager *bureau, HttpRequest *request, ProofRequest *commission,
                                   ProofJob **job, Error *error);

/* The call that waited for a job has no more use for it. */
void job_manager_release(ProofJobManager *bureau, ProofJob *job);

/* Ends the rounds of some schemes, and forgets their unsent artifacts, queued jobs and results. A job that a call waits
 * for goes on. */
void job_manager_stop(ProofJobManager *bureau, unsigned schemes);

/* Whether nonces that were stopped are still in the engine. Every call is woken when the last has left. */
bool job_manager_is_stopping(const ProofJobManager *bureau);

/* Whether inference has to stand aside. Takes NULL too. */
bool job_manager_pauses_inference(const ProofJobManager *bureau);

/* NULL if there is none. */
const ProofJob *job_manager_find(const ProofJobManager *bureau, const char *id);
