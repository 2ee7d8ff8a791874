/* A commission at work: it keeps a window of its nonces in the engine. Only the event loop's thread may call these. */
#pragma once

#include "launch/serve/proofs/ledger.h"
#include "models/inference/engine.h"

enum { ROUND_CALLBACK_BYTES = 256 * KIB }; /* of a round's artifacts, which are then sent ahead of time */

typedef enum {
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_COMPLETED,
    JOB_FAILED,
    JOB_CANCELLED,
} JobState;

extern const char *const job_state_names[];

typedef struct Job {
    Commission commission; /* its pool holds the job too */
    Reservation reservation;
    char id[37];
    JobState state;
    double since; /* it took that state */
    Ledger ledger;
    struct Berth *berths;
    int64_t window;
    int64_t begun, ended, proved; /* nonces. One may end without a proof */

    Text result;  /* once it has completed or failed */
    Call *waiter; /* or NULL */
    struct Job *next;
} Job;

/* The most memory that a job takes. */
int64_t job_most_bytes(const Commission *commission, int64_t most_window);

/* Takes over the commission's pool, and a reservation of that size. `news` is made active whenever a nonce has ended.
 */
Job *job_create(Commission *commission, int64_t most_window, Reservation reservation, struct event *news);

/* Gives back what it has reserved for its work. */
void job_keep_result(Job *job);

/* It must have no nonce in the engine. */
void job_free(Job *job);

void job_set_state(Job *job, JobState state);

/* Notes the nonces that have ended, and if it is running submits further ones. */
void job_advance(Job *job, Engine *engine);

void job_cancel(Job *job, Engine *engine);

static inline bool job_is_open(const Job *job)
{
    return job->state <= JOB_RUNNING;
}
