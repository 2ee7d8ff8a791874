/* The proof job manager. It admits rounds and lists of nonces, decides which of them run, posts their callbacks, and
 * keeps their results for a while. Only the event loop's thread may call these functions. */
#pragma once

#include "launch/serve/proofs/callback_sender.h"
#include "launch/serve/proofs/job.h"

/* A set of schemes is a bit mask. */
#define SCHEME_BIT(scheme) (1u << (scheme))
#define ALL_SCHEMES (SCHEME_BIT(SCHEME_COUNT) - 1)

enum { RESULT_TTL_SECONDS = 300 };

typedef struct ProofJobManager {
    Server *server;
    CallbackSender *callbacks;
    struct event *nonce_finished, *callback_timer;
    ProofJob *oldest;            /* the head of a list of all jobs, in the order of their submission */
    int64_t mined[SCHEME_COUNT]; /* nonces that rounds have proved since the server started */
} ProofJobManager;

/* Free the pool only after the engine has stopped. */
ProofJobManager *job_manager_open(Pool *pool, Server *server);

/* Creates a job, which takes over the pool of `params`, or fails the HTTP request if it cannot be admitted. */
MUST_CHECK bool job_manager_submit(ProofJobManager *manager, HttpRequest *request, ProofRequest *params, ProofJob **job,
                                   Error *error);

/* Cancels and forgets a job whose waiter has no more use for it. */
void job_manager_release(ProofJobManager *manager, ProofJob *job);

/* Cancels the jobs of these schemes, and forgets their results and unsent callbacks. A job that has a waiter goes on.
 */
void job_manager_stop(ProofJobManager *manager, unsigned schemes);

/* Whether cancelled nonces are still in the engine. Every HTTP request is woken when the last has left. */
bool job_manager_is_stopping(const ProofJobManager *manager);

/* Returns NULL if no job has this id. */
const ProofJob *job_manager_find(const ProofJobManager *manager, const char *id);
