#include "launch/serve/proofs/job.h"

#include <sys/random.h>

const char *const job_state_names[] = {"queued", "running", "completed", "failed", "cancelled"};

typedef struct Berth {
    Pool pool;
    Proof *proof; /* NULL if it is free */
    int64_t index;
    struct event *news;
    FinishReason ending;
    _Atomic bool ended;
} Berth;

static int64_t window_choose(const ProofRequest *commission, int64_t most_window)
{
    int64_t window = commission->batch_size ? min_i64(commission->batch_size, most_window) : most_window;
    return commission->is_round ? window : min_i64(window, commission->nonce_count);
}

/* The job itself, its commission and its result. */
static int64_t kept_bytes(const ProofRequest *commission)
{
    enum { BLOCK_BYTES = 64, FIXED_BYTES = 4 * KIB, URL_COPIES = 16 };
    const ProofChallenge *challenge = &commission->challenge;
    int64_t texts = 2 * (int64_t)(strlen(challenge->block_hash) + strlen(challenge->public_key)) +
                    (commission->callback_url ? URL_COPIES * (int64_t)strlen(commission->callback_url) : 0);
    int64_t claim = challenge->scheme == SCHEME_PREFILL ? 4 * challenge->k_dim : challenge->max_tokens;
    return FIXED_BYTES + texts + commission->listed_count * (int64_t)sizeof(NonceClaim) +
           (commission->has_claims ? commission->nonce_count * (BLOCK_BYTES + claim) : 0) +
           results_json_bytes(commission);
}

int64_t job_max_bytes(const ProofRequest *commission, int64_t most_window)
{
    enum { WRITING_COPIES = 6 }; /* of one nonce's text, as it passes through jansson */
    ProofRequest single = *commission;
    single.nonce_count = 1;
    int64_t berth =
        (int64_t)sizeof(Berth) + proof_bytes(&commission->challenge) + sequence_waiting_bytes(&(EngineRequest){0});
    /* Besides the result, the ledger's own text and a callback. A round has no result, but copies its callback. */
    int64_t texts = commission->is_round ? 4 * ROUND_CALLBACK_BYTES : 2 * results_json_bytes(commission);
    return kept_bytes(commission) + texts + window_choose(commission, most_window) * berth +
           WRITING_COPIES * results_json_bytes(&single);
}

ProofJob *job_create(ProofRequest *commission, int64_t most_window, Reservation reservation, struct event *news)
{
    ProofJob *job = POOL_NEW(&commission->pool, ProofJob, 1);
    job->reservation = reservation;
    job->slot_count = window_choose(commission, most_window);
    job->slots = POOL_NEW(&commission->pool, Berth, job->slot_count);
    for (int64_t i = 0; i < job->slot_count; i++)
        job->slots[i].news = news;
    job->request = *commission;
    commission->pool = (Pool){0};
    job->results = results_open(&job->request);
    uint16_t bits[8];
    ASSERT(getentropy(bits, sizeof bits) == 0);
    snprintf(job->id, sizeof job->id, "%04x%04x-%04x-4%03x-%04x-%04x%04x%04x", bits[0], bits[1], bits[2],
             bits[3] & 0xfffu, 0x8000u | (bits[4] & 0x3fffu), bits[5], bits[6], bits[7]);
    return job;
}

void job_free(ProofJob *job)
{
    ASSERT(job->submitted == job->finished);
    Pool pool = job->request.pool;
    Reservation reservation = job->reservation;
    results_close(&job->results);
    pool_free(&pool);
    reservation_close(&reservation);
}

void job_keep_result(ProofJob *job)
{
    int64_t kept = kept_bytes(&job->request) + job->slot_count * (int64_t)sizeof(Berth);
    reservation_shrink(&job->reservation, job->reservation.used - kept, 0);
}

void job_set_state(ProofJob *job, ProofJobState state)
{
    job->state = state;
    job->state_time = clock_seconds();
}

/* On the engine's thread. The berth may be gone as soon as it is seen to have ended. */
static void berth_on_end(EngineRequest *request, FinishReason ending)
{
    Berth *berth = request->context;
    struct event *news = berth->news;
    berth->ending = ending;
    berth->ended = true;
    event_active(news, 0, 0);
}

static void berth_fill(ProofJob *job, Berth *berth, Engine *engine)
{
    const ProofRequest *asked = &job->request;
    berth->index = job->submitted++;
    NonceClaim item =
        asked->is_round
            ? (NonceClaim){asked->node_id + (asked->group_id + berth->index * asked->n_groups) * asked->node_count}
            : asked->nonces[berth->index];
    berth->ended = false;
    berth->proof = proof_create(&berth->pool, &asked->challenge, item.nonce, item.points);
    berth->proof->request.on_finish = berth_on_end;
    berth->proof->request.context = berth;
    engine_submit(engine, &berth->proof->request);
}

static void berth_empty(ProofJob *job, Berth *berth)
{
    bool proved = berth->ending == FINISH_LENGTH && job->state == JOB_RUNNING;
    if (proved)
        results_add(&job->results, berth->index, berth->proof);
    job->proved += proved;
    job->finished++;
    berth->proof = NULL;
    pool_free(&berth->pool);
}

void job_advance(ProofJob *job, Engine *engine)
{
    for (Berth *berth = job->slots; berth < job->slots + job->slot_count; berth++) {
        if (berth->proof && berth->ended)
            berth_empty(job, berth);
        if (!berth->proof && job->state == JOB_RUNNING &&
            (job->request.is_round || job->submitted < job->request.nonce_count))
            berth_fill(job, berth, engine);
    }
}

void job_cancel(ProofJob *job, Engine *engine)
{
    job_set_state(job, JOB_CANCELLED);
    for (Berth *berth = job->slots; berth < job->slots + job->slot_count; berth++)
        if (berth->proof)
            engine_abort(engine, &berth->proof->request);
}
