#include "launch/serve/proofs/job.h"

#include <sys/random.h>

const char *const job_state_names[] = {"queued", "running", "completed", "failed", "cancelled"};

typedef struct Berth {
    Pool pool;
    Proof *proof; /* NULL if it is free */
    int64_t index;
    struct event *news;
    Ending ending;
    _Atomic bool ended;
} Berth;

static int64_t window_choose(const Commission *commission, int64_t most_window)
{
    int64_t window = commission->batch_size ? min_i64(commission->batch_size, most_window) : most_window;
    return commission->is_round ? window : min_i64(window, commission->count);
}

/* The job itself, its commission and its result. */
static int64_t kept_bytes(const Commission *commission)
{
    enum { BLOCK_BYTES = 64, FIXED_BYTES = 4 * KIB, URL_COPIES = 16 };
    const Challenge *challenge = &commission->challenge;
    int64_t texts = 2 * (int64_t)(strlen(challenge->block_hash) + strlen(challenge->public_key)) +
                    (commission->url ? URL_COPIES * (int64_t)strlen(commission->url) : 0);
    int64_t claim = challenge->scheme == SCHEME_PREFILL ? 4 * challenge->k_dim : challenge->max_tokens;
    return FIXED_BYTES + texts + commission->listed * (int64_t)sizeof(Item) +
           (commission->has_claims ? commission->count * (BLOCK_BYTES + claim) : 0) + ledger_text_bytes(commission);
}

int64_t job_most_bytes(const Commission *commission, int64_t most_window)
{
    enum { WRITING_COPIES = 6 }; /* of one nonce's text, as it passes through jansson */
    Commission single = *commission;
    single.count = 1;
    int64_t berth =
        (int64_t)sizeof(Berth) + proof_bytes(&commission->challenge) + sequence_waiting_bytes(&(Request){0});
    /* Besides the result, the ledger's own text and a callback. A round has no result, but copies its callback. */
    int64_t texts = commission->is_round ? 4 * ROUND_CALLBACK_BYTES : 2 * ledger_text_bytes(commission);
    return kept_bytes(commission) + texts + window_choose(commission, most_window) * berth +
           WRITING_COPIES * ledger_text_bytes(&single);
}

Job *job_create(Commission *commission, int64_t most_window, Reservation reservation, struct event *news)
{
    Job *job = POOL_NEW(&commission->pool, Job, 1);
    job->reservation = reservation;
    job->window = window_choose(commission, most_window);
    job->berths = POOL_NEW(&commission->pool, Berth, job->window);
    for (int64_t i = 0; i < job->window; i++)
        job->berths[i].news = news;
    job->commission = *commission;
    commission->pool = (Pool){0};
    job->ledger = ledger_open(&job->commission);
    uint16_t bits[8];
    ASSERT(getentropy(bits, sizeof bits) == 0);
    snprintf(job->id, sizeof job->id, "%04x%04x-%04x-4%03x-%04x-%04x%04x%04x", bits[0], bits[1], bits[2],
             bits[3] & 0xfffu, 0x8000u | (bits[4] & 0x3fffu), bits[5], bits[6], bits[7]);
    return job;
}

void job_free(Job *job)
{
    ASSERT(job->begun == job->ended);
    Pool pool = job->commission.pool;
    Reservation reservation = job->reservation;
    ledger_close(&job->ledger);
    pool_free(&pool);
    reservation_close(&reservation);
}

void job_keep_result(Job *job)
{
    int64_t kept = kept_bytes(&job->commission) + job->window * (int64_t)sizeof(Berth);
    reservation_return(&job->reservation, job->reservation.used - kept, 0);
}

void job_set_state(Job *job, JobState state)
{
    job->state = state;
    job->since = clock_seconds();
}

/* On the engine's thread. The berth may be gone as soon as it is seen to have ended. */
static void berth_on_end(Request *request, Ending ending)
{
    Berth *berth = request->context;
    struct event *news = berth->news;
    berth->ending = ending;
    berth->ended = true;
    event_active(news, 0, 0);
}

static void berth_fill(Job *job, Berth *berth, Engine *engine)
{
    const Commission *asked = &job->commission;
    berth->index = job->begun++;
    Item item = asked->is_round
                    ? (Item){asked->node_id + (asked->group_id + berth->index * asked->n_groups) * asked->node_count}
                    : asked->items[berth->index];
    berth->ended = false;
    berth->proof = proof_create(&berth->pool, &asked->challenge, item.nonce, item.points);
    berth->proof->request.on_end = berth_on_end;
    berth->proof->request.context = berth;
    engine_submit(engine, &berth->proof->request);
}

static void berth_empty(Job *job, Berth *berth)
{
    bool proved = berth->ending == ENDING_LENGTH && job->state == JOB_RUNNING;
    if (proved)
        ledger_note(&job->ledger, berth->index, berth->proof);
    job->proved += proved;
    job->ended++;
    berth->proof = NULL;
    pool_free(&berth->pool);
}

void job_advance(Job *job, Engine *engine)
{
    for (Berth *berth = job->berths; berth < job->berths + job->window; berth++) {
        if (berth->proof && berth->ended)
            berth_empty(job, berth);
        if (!berth->proof && job->state == JOB_RUNNING &&
            (job->commission.is_round || job->begun < job->commission.count))
            berth_fill(job, berth, engine);
    }
}

void job_cancel(Job *job, Engine *engine)
{
    job_set_state(job, JOB_CANCELLED);
    for (Berth *berth = job->berths; berth < job->berths + job->window; berth++)
        if (berth->proof)
            engine_cancel(engine, &berth->proof->request);
}
