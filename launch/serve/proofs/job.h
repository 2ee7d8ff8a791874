/* A commission at work: it keeps a window of its nonces in the engine. Only the event loop's thread may call these. */
#pragma once

#include "launch/serve/proofs/results.h"
#include "models/inference/engine/engine.h"

enum { ROUND_CALLBACK_BYTES = 256 * KIB }; /* of a round's artifacts, which are then sent ahead of time */

typedef enum {
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_COMPLETED,
    JOB_FAILED,
    JOB_CANCELLED,
} ProofJobState;

extern const char *const job_state_names[];

typedef struct ProofJob {
    ProofRequest request; /* its pool holds the job too */
    Reservation reservation;
    char id[37];
    ProofJobState state;
    double state_time; /* it took that state */
    ProofResults results;
    struct Berth *slots;
    int64_t slot_count;
    int64_t submitted, finished, proved; /* nonces. One may end without a proof */

    Text result;         /* once it has completed or failed */
    HttpRequest *waiter; /* or NULL */
    struct ProofJob *next;
} ProofJob;

/* The most memory that a job takes. */
int64_t job_max_bytes(const ProofRequest *commission, int64_t most_window);

/* Takes over the commission's pool, and a reservation of that size. `news` is made active whenever a nonce has ended.
 */
ProofJob *job_create(ProofRequest *commission, int64_t most_window, Reservation reservation, struct event *news);

/* Gives back what it has reserved for its work. */
void job_keep_result(ProofJob *job);

/* It must have no nonce in the engine. */
void job_free(ProofJob *job);

void job_set_state(ProofJob *job, ProofJobState state);

/* Notes the nonces that have ended, and if it is running submits further ones. */
void job_advance(ProofJob *job, Engine *engine);

void job_cancel(ProofJob *job, Engine *engine);

static inline bool job_is_open(const ProofJob *job)
{
    return job->state <= JOB_RUNNING;
}
