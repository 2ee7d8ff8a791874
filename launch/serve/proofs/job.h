/* A proof request at work. A job keeps up to `batch_size` of its nonces in the engine, and collects their results. Only
 * the event loop's thread may call these functions. */
#pragma once

#include "launch/serve/proofs/results.h"
#include "models/inference/engine/engine.h"

/* A round's artifacts are posted ahead of their time once they come to this size. */
enum { ROUND_CALLBACK_BYTES = 256 * KIB };

typedef enum {
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_COMPLETED,
    JOB_FAILED,
    JOB_CANCELLED,
} ProofJobState;

extern const char *const job_state_names[];

typedef struct ProofJob {
    ProofRequest request; /* its pool owns the job too */
    Reservation reservation;
    char id[sizeof "01234567-0123-0123-0123-0123456789ab"];
    ProofJobState state;
    double state_time; /* when it entered that state */
    ProofResults results;
    struct NonceSlot *slots; /* one for each nonce that may be in the engine */
    int64_t slot_count;
    int64_t submitted, finished, proved; /* counts of nonces; one may finish without a proof */

    Text result;         /* its JSON once it has completed, or its error's message once it has failed */
    HttpRequest *waiter; /* the request with `wait`, or NULL */
    struct ProofJob *next;
} ProofJob;

/* Returns an upper bound on the memory of a job. */
int64_t job_max_bytes(const ProofRequest *request, int64_t max_slots);

/* Creates a queued job, which takes over the request's pool and a reservation of job_max_bytes. The engine's thread
 * activates `nonce_finished` whenever one of its nonces has finished. */
ProofJob *job_create(ProofRequest *request, int64_t max_slots, Reservation reservation, struct event *nonce_finished);

/* The job must have no nonce in the engine. */
void job_free(ProofJob *job);

void job_set_state(ProofJob *job, ProofJobState state);

/* Collects the nonces that have finished. If the job is running, it submits further ones in their place. */
void job_advance(ProofJob *job, Engine *engine);

/* Aborts its nonces. They leave the engine later, and job_advance must still collect them. */
void job_cancel(ProofJob *job, Engine *engine);

/* Shrinks the reservation to what a job needs that only keeps its result. */
void job_shrink_reservation(ProofJob *job);

static inline bool job_is_active(const ProofJob *job)
{
    return job->state == JOB_QUEUED || job->state == JOB_RUNNING;
}

static inline bool job_is_in_engine(const ProofJob *job)
{
    return job->submitted > job->finished;
}
