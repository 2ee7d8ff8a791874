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

Job *job_create(Commission *commission, int64_t most_window, struct event *news)
{
    Job *job = POOL_NEW(&commission->pool, Job, 1);
    job->window = commission->batch_size ? min_i64(commission->batch_size, most_window) : most_window;
    job->window = commission->is_round ? job->window : min_i64(job->window, commission->count);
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
    ledger_close(&job->ledger);
    pool_free(&pool);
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
