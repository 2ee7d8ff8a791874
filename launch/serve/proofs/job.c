#include "launch/serve/proofs/job.h"

#include <sys/random.h>

const char *const job_state_names[] = {"queued", "running", "completed", "failed", "cancelled"};

/* One nonce in the engine. */
typedef struct NonceSlot {
    Pool pool;
    Proof *proof;  /* NULL if the slot is free */
    int64_t index; /* among the job's nonces */
    struct event *nonce_finished;
    FinishReason finish_reason;
    _Atomic bool finished;
} NonceSlot;

/* A batch_size of 0 asks for as many as the engine runs. */
static int64_t slot_count_choose(const ProofRequest *request, int64_t max_slots)
{
    int64_t count = request->batch_size ? min_i64(request->batch_size, max_slots) : max_slots;
    return request->is_round ? count : min_i64(count, request->nonce_count);
}

/* Returns a bound on what lasts as long as the job: its request and its result. */
static int64_t retained_bytes(const ProofRequest *request)
{
    enum { FIXED_BYTES = 4 * KIB, ALLOCATION_OVERHEAD = 64, URL_COPIES = 16 };
    const ProofChallenge *challenge = &request->challenge;
    int64_t bytes = FIXED_BYTES + request->listed_count * (int64_t)sizeof(NonceClaim) + results_json_bytes(request);
    bytes += 2 * (int64_t)(strlen(challenge->block_hash) + strlen(challenge->public_key));
    if (request->callback_url)
        bytes += URL_COPIES * (int64_t)strlen(request->callback_url);
    if (request->has_claims) {
        bool is_prefill = challenge->scheme == SCHEME_PREFILL;
        int64_t claim = is_prefill ? MAX_BASE64_BYTES_PER_VALUE * challenge->k_dim : challenge->max_tokens;
        bytes += request->nonce_count * (ALLOCATION_OVERHEAD + claim);
    }
    return bytes;
}

int64_t job_max_bytes(const ProofRequest *request, int64_t max_slots)
{
    enum { JANSSON_COPIES = 6 }; /* of one nonce's JSON, while it is being written */
    ProofRequest one_nonce = *request;
    one_nonce.nonce_count = 1;
    int64_t slot_bytes =
        (int64_t)sizeof(NonceSlot) + proof_bytes(&request->challenge) + sequence_waiting_bytes(&(EngineRequest){0});
    /* A list has its JSON twice besides the result: as fragments, and as a callback. A round has no result, but it
     * copies its callback. */
    int64_t json_bytes = request->is_round ? 4 * ROUND_CALLBACK_BYTES : 2 * results_json_bytes(request);
    return retained_bytes(request) + json_bytes + slot_count_choose(request, max_slots) * slot_bytes +
           JANSSON_COPIES * results_json_bytes(&one_nonce);
}

void job_shrink_reservation(ProofJob *job)
{
    int64_t kept = retained_bytes(&job->request) + job->slot_count * (int64_t)sizeof(NonceSlot);
    reservation_shrink(&job->reservation, job->reservation.used - kept, 0);
}

/* Writes a random UUID, which is version 4 in RFC 9562. */
static void uuid_generate(char *text, size_t capacity)
{
    uint16_t bits[8];
    ASSERT(getentropy(bits, sizeof bits) == 0);
    unsigned version = 0x4000u | (bits[3] & 0x0fffu);
    unsigned variant = 0x8000u | (bits[4] & 0x3fffu);
    snprintf(text, capacity, "%04x%04x-%04x-%04x-%04x-%04x%04x%04x", bits[0], bits[1], bits[2], version, variant,
             bits[5], bits[6], bits[7]);
}

ProofJob *job_create(ProofRequest *request, int64_t max_slots, Reservation reservation, struct event *nonce_finished)
{
    ProofJob *job = POOL_NEW(&request->pool, ProofJob, 1);
    job->reservation = reservation;
    job->slot_count = slot_count_choose(request, max_slots);
    job->slots = POOL_NEW(&request->pool, NonceSlot, job->slot_count);
    for (int64_t i = 0; i < job->slot_count; i++)
        job->slots[i].nonce_finished = nonce_finished;
    job->request = *request;
    request->pool = (Pool){0};
    job->results = results_open(&job->request);
    uuid_generate(job->id, sizeof job->id);
    return job;
}

void job_free(ProofJob *job)
{
    ASSERT(!job_is_in_engine(job));
    /* These are copied out, since the pool holds the job itself. */
    Pool pool = job->request.pool;
    Reservation reservation = job->reservation;
    results_close(&job->results);
    pool_free(&pool);
    reservation_close(&reservation);
}

void job_set_state(ProofJob *job, ProofJobState state)
{
    job->state = state;
    job->state_time = clock_seconds();
}

/* The engine calls this on its own thread. The slot may be freed as soon as `finished` is set. */
static void slot_on_finish(EngineRequest *engine_request, FinishReason reason)
{
    NonceSlot *slot = engine_request->context;
    struct event *nonce_finished = slot->nonce_finished;
    slot->finish_reason = reason;
    slot->finished = true;
    event_active(nonce_finished, 0, 0);
}

/* A round's nonces are strided, so that no other node or group has the same. */
static NonceClaim nonce_at(const ProofRequest *request, int64_t index)
{
    if (!request->is_round)
        return request->nonces[index];
    int64_t index_in_node = request->group_id + index * request->n_groups;
    return (NonceClaim){.nonce = request->node_id + index_in_node * request->node_count};
}

static void slot_submit(ProofJob *job, NonceSlot *slot, Engine *engine)
{
    slot->index = job->submitted;
    job->submitted++;
    NonceClaim claim = nonce_at(&job->request, slot->index);
    slot->finished = false;
    slot->proof = proof_create(&slot->pool, &job->request.challenge, claim.nonce, claim.points);
    slot->proof->request.on_finish = slot_on_finish;
    slot->proof->request.context = slot;
    engine_submit(engine, &slot->proof->request);
}

static void slot_collect(ProofJob *job, NonceSlot *slot)
{
    /* Only a proof that has run to its full length is complete. */
    if (slot->finish_reason == FINISH_LENGTH && job->state == JOB_RUNNING) {
        results_add(&job->results, slot->index, slot->proof);
        job->proved++;
    }
    job->finished++;
    slot->proof = NULL;
    pool_free(&slot->pool);
}

static bool job_has_nonces_left(const ProofJob *job)
{
    return job->request.is_round || job->submitted < job->request.nonce_count;
}

void job_advance(ProofJob *job, Engine *engine)
{
    for (int64_t i = 0; i < job->slot_count; i++) {
        NonceSlot *slot = &job->slots[i];
        if (slot->proof && slot->finished)
            slot_collect(job, slot);
        if (!slot->proof && job->state == JOB_RUNNING && job_has_nonces_left(job))
            slot_submit(job, slot, engine);
    }
}

void job_cancel(ProofJob *job, Engine *engine)
{
    job_set_state(job, JOB_CANCELLED);
    for (int64_t i = 0; i < job->slot_count; i++)
        if (job->slots[i].proof)
            engine_abort(engine, &job->slots[i].proof->request);
}
