#include "launch/serve/proofs/job_manager.h"

#include "core/config/json.h"
#include "core/number.h"
#include "launch/serve/server.h"

enum {
    MAX_RUNNING_LISTS = 4,
    MAX_JOBS = 2048,
    KEPT_SECONDS = 300,
};

static unsigned scheme_of(const ProofJob *job)
{
    return SCHEME_BIT(job->request.challenge.scheme);
}

/* The oldest round that runs in one of the schemes, or NULL. */
static const ProofJob *bureau_round(const ProofJobManager *bureau, unsigned schemes)
{
    const ProofJob *job = bureau->oldest;
    while (job && !(job->request.is_round && job_is_open(job) && scheme_of(job) & schemes))
        job = job->next;
    return job;
}

bool job_manager_pauses_inference(const ProofJobManager *bureau)
{
    return bureau && bureau->server->proofs->settings.exclusive && bureau_round(bureau, ALL_SCHEMES);
}

bool job_manager_is_stopping(const ProofJobManager *bureau)
{
    const ProofJob *job = bureau->oldest;
    while (job && !(job->state == JOB_CANCELLED && job->submitted > job->finished))
        job = job->next;
    return job != NULL;
}

const ProofJob *job_manager_find(const ProofJobManager *bureau, const char *id)
{
    const ProofJob *job = bureau->oldest;
    while (job && (job->state == JOB_CANCELLED || strcmp(job->id, id) != 0))
        job = job->next;
    return job;
}

static void callback_send(ProofJobManager *bureau, Pool *pool, const ProofJob *job, Text json)
{
    const ProofRequest *commission = &job->request;
    const char *url =
        pool_format(pool, "%s/%s", commission->callback_url, commission->validates ? "validated" : "generated");
    callback_sender_post(bureau->callbacks, url, json, scheme_of(job));
}

static void round_flush(ProofJobManager *bureau, ProofJob *job)
{
    Pool pool = {0};
    if (job->state == JOB_RUNNING && job->results.texts.size)
        callback_send(bureau, &pool, job, results_take_callback(&pool, &job->results));
    pool_free(&pool);
}

static void list_conclude(ProofJobManager *bureau, ProofJob *job)
{
    Pool pool = {0};
    ProofReport report = {0};
    Error error;
    Pool *kept = &job->request.pool;
    bool ok = results_report(kept, &pool, &job->results, job->id, bureau->server->proofs->server_info, &report, &error);
    results_close(&job->results);
    job->result = ok ? report.result : text_copy(kept, text_of(error.message));
    job_set_state(job, ok ? JOB_COMPLETED : JOB_FAILED);
    if (report.callback.size)
        callback_send(bureau, &pool, job, report.callback);
    pool_free(&pool);
    job_keep_result(job);
    if (job->waiter)
        request_wake(job->waiter);
}

static void job_attend(ProofJobManager *bureau, ProofJob *job)
{
    int64_t proved = job->proved;
    job_advance(job, bureau->server->engine);
    if (job->request.is_round) {
        bureau->proved[job->request.challenge.scheme] += job->proved - proved;
        if (job->results.texts.size >= ROUND_CALLBACK_BYTES)
            round_flush(bureau, job);
    } else if (job->state == JOB_RUNNING && job->finished == job->request.nonce_count) {
        list_conclude(bureau, job);
    }
}

static bool job_is_spent(const ProofJob *job, double now)
{
    return !job_is_open(job) && job->submitted == job->finished && !job->waiter &&
           (job->state == JOB_CANCELLED || now > job->state_time + KEPT_SECONDS);
}

/* Jobs start in their order, so all that run come before the first that is queued. */
static void bureau_advance(ProofJobManager *bureau)
{
    bool was_stopping = job_manager_is_stopping(bureau);
    int places = job_manager_pauses_inference(bureau) ? 0 : MAX_RUNNING_LISTS;
    double now = clock_seconds();
    for (ProofJob **link = &bureau->oldest, *job; (job = *link);) {
        if (job->state == JOB_QUEUED && (job->request.is_round || places > 0))
            job_set_state(job, JOB_RUNNING);
        if (job->state == JOB_RUNNING || job->submitted > job->finished)
            job_attend(bureau, job);
        places -= job->state == JOB_RUNNING && !job->request.is_round;
        if (job_is_spent(job, now)) {
            *link = job->next;
            job_free(job);
        } else {
            link = &job->next;
        }
    }
    if (was_stopping && !job_manager_is_stopping(bureau))
        http_server_wake_all(bureau->server->http);
}

static void bureau_on_news(evutil_socket_t unused, short what, void *bureau)
{
    bureau_advance(bureau);
}

static void bureau_on_tick(evutil_socket_t unused, short what, void *context)
{
    ProofJobManager *bureau = context;
    for (ProofJob *job = bureau->oldest; job; job = job->next)
        if (job->request.is_round)
            round_flush(bureau, job);
    bureau_advance(bureau);
}

static void bureau_close(void *object)
{
    ProofJobManager *bureau = object;
    for (ProofJob *job; (job = bureau->oldest); job_free(job)) {
        bureau->oldest = job->next;
        job_set_state(job, JOB_CANCELLED);
        job_advance(job, NULL);
    }
    event_free(bureau->nonce_finished);
    event_free(bureau->callback_timer);
}

ProofJobManager *job_manager_open(Pool *pool, Server *server)
{
    ProofJobManager *bureau = POOL_NEW(pool, ProofJobManager, 1);
    struct timeval interval = timeval_from_seconds(server->proofs->settings.callback_seconds);
    *bureau = (ProofJobManager){
        .server = server,
        .callbacks = callback_sender_open(pool, *server->inference.session->log, server->proofs->results_capacity),
        .nonce_finished = event_new(server->loop, -1, 0, bureau_on_news, bureau),
        .callback_timer = event_new(server->loop, -1, EV_PERSIST, bureau_on_tick, bureau)};
    ASSERT(bureau->nonce_finished && bureau->callback_timer && event_add(bureau->callback_timer, &interval) == 0);
    pool_defer(pool, bureau_close, bureau);
    return bureau;
}

typedef struct {
    int64_t jobs, nonces, bytes;
} Burden;

static bool job_only_keeps_result(const ProofJob *job)
{
    return !job_is_open(job) && job->state != JOB_CANCELLED && !job->waiter;
}

/* Of the work alone, or with the results that are kept. */
static Burden burden_with(const ProofJobManager *bureau, const ProofRequest *added, bool with_results)
{
    Burden burden = {1, added->nonce_count, results_bytes(added)};
    for (const ProofJob *job = bureau->oldest; job; job = job->next) {
        if (job->state == JOB_CANCELLED || (job_only_keeps_result(job) && !with_results))
            continue;
        burden.jobs++;
        burden.nonces += job->request.is_round ? 0 : job->request.nonce_count - job->finished;
        burden.bytes += results_bytes(&job->request);
    }
    return burden;
}

static bool list_admit(const ProofJobManager *bureau, HttpRequest *request, const ProofRequest *commission,
                       Error *error)
{
    int64_t room = bureau->server->proofs->results_capacity;
    Burden burden = burden_with(bureau, commission, false);
    if (burden.nonces > MAX_QUEUED_NONCES)
        return FAIL_REQUEST(request, 429, error, "at most %d nonces may be queued; try again later", MAX_QUEUED_NONCES);
    if (results_bytes(commission) > room)
        return FAIL_REQUEST(request, 413, error,
                            "the results would take %s, and this server has %s for them; ask for fewer nonces at once",
                            number_format_size(results_bytes(commission)).text, number_format_size(room).text);
    if (burden.bytes > room || burden.jobs > MAX_JOBS)
        return FAIL_REQUEST(request, 429, error, "the queue of proofs is full; try again later");
    return true;
}

/* Kept results make way for new work, the oldest first. */
static void results_evict(ProofJobManager *bureau, const ProofRequest *commission)
{
    int64_t room = bureau->server->proofs->results_capacity;
    Burden burden = burden_with(bureau, commission, true);
    for (ProofJob *job = bureau->oldest; job && (burden.bytes > room || burden.jobs > MAX_JOBS); job = job->next) {
        if (!job_only_keeps_result(job))
            continue;
        job_set_state(job, JOB_CANCELLED);
        burden.jobs--;
        burden.bytes -= results_bytes(&job->request);
    }
}

static bool round_admit(const ProofJobManager *bureau, HttpRequest *request, const ProofRequest *commission,
                        Error *error)
{
    bool exclusive = bureau->server->proofs->settings.exclusive;
    const ProofJob *rival = bureau_round(bureau, exclusive ? ALL_SCHEMES : SCHEME_BIT(commission->challenge.scheme));
    return !rival || FAIL_REQUEST(request, 409, error, "a %s round is already running; stop it first",
                                  proof_scheme_names[rival->request.challenge.scheme]);
}

bool job_manager_submit(ProofJobManager *bureau, HttpRequest *request, ProofRequest *commission, ProofJob **job,
                        Error *error)
{
    Server *server = bureau->server;
    if (server->draining)
        return FAIL_REQUEST(request, MHD_HTTP_SERVICE_UNAVAILABLE, error, "the server is shutting down");
    if (!(commission->is_round ? round_admit(bureau, request, commission, error)
                               : list_admit(bureau, request, commission, error)))
        return false;
    int64_t most_window = engine_limits(server->engine).max_num_seqs;
    Reservation reservation = {&server->quota};
    ReserveStatus grant = reservation_grow(&reservation, job_max_bytes(commission, most_window));
    request->reservation.refused_bytes = reservation.refused_bytes;
    if (!request_check_grant(request, grant, error))
        return false;
    if (!commission->is_round)
        results_evict(bureau, commission);
    ProofJob **link = &bureau->oldest;
    while (*link)
        link = &(*link)->next;
    *job = *link = job_create(commission, most_window, reservation, bureau->nonce_finished);
    (*job)->waiter = commission->waits ? request : NULL;
    if (commission->is_round && job_manager_pauses_inference(bureau))
        http_server_wake_all(server->http);
    bureau_advance(bureau);
    return true;
}

void job_manager_release(ProofJobManager *bureau, ProofJob *job)
{
    job->waiter = NULL;
    job_cancel(job, bureau->server->engine);
    bureau_advance(bureau);
}

void job_manager_stop(ProofJobManager *bureau, unsigned schemes)
{
    for (ProofJob *job = bureau->oldest; job; job = job->next)
        if (scheme_of(job) & schemes && !job->waiter)
            job_cancel(job, bureau->server->engine);
    callback_sender_cancel(bureau->callbacks, schemes);
    bureau_advance(bureau);
}
