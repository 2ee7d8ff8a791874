#include "launch/serve/proofs/bureau.h"

#include "core/json.h"
#include "core/number.h"
#include "launch/serve/server.h"

enum {
    MOST_RUNNING_LISTS = 4,
    MOST_JOBS = 2048,
    KEPT_SECONDS = 300,
};

static unsigned scheme_of(const Job *job)
{
    return SCHEME_BIT(job->commission.challenge.scheme);
}

/* The oldest round that runs in one of the schemes, or NULL. */
static const Job *bureau_round(const Bureau *bureau, unsigned schemes)
{
    const Job *job = bureau->oldest;
    while (job && !(job->commission.is_round && job_is_open(job) && scheme_of(job) & schemes))
        job = job->next;
    return job;
}

bool bureau_excludes(const Bureau *bureau)
{
    return bureau && bureau->server->proving->settings.exclusive && bureau_round(bureau, ALL_SCHEMES);
}

bool bureau_is_stopping(const Bureau *bureau)
{
    const Job *job = bureau->oldest;
    while (job && !(job->state == JOB_CANCELLED && job->begun > job->ended))
        job = job->next;
    return job != NULL;
}

const Job *bureau_find(const Bureau *bureau, const char *id)
{
    const Job *job = bureau->oldest;
    while (job && (job->state == JOB_CANCELLED || strcmp(job->id, id) != 0))
        job = job->next;
    return job;
}

static void callback_send(Bureau *bureau, Pool *pool, const Job *job, Text json)
{
    const Commission *commission = &job->commission;
    const char *url = pool_format(pool, "%s/%s", commission->url, commission->validates ? "validated" : "generated");
    courier_send(bureau->courier, url, json, scheme_of(job));
}

static void round_flush(Bureau *bureau, Job *job)
{
    Pool pool = {0};
    if (job->state == JOB_RUNNING && job->ledger.texts.size)
        callback_send(bureau, &pool, job, ledger_take_callback(&pool, &job->ledger));
    pool_free(&pool);
}

static void list_conclude(Bureau *bureau, Job *job)
{
    Pool pool = {0};
    Report report = {0};
    Error error;
    Pool *kept = &job->commission.pool;
    bool ok = ledger_report(kept, &pool, &job->ledger, job->id, bureau->server->proving->about, &report, &error);
    ledger_close(&job->ledger);
    job->result = ok ? report.result : text_copy(kept, text_of(error.message));
    job_set_state(job, ok ? JOB_COMPLETED : JOB_FAILED);
    if (report.callback.size)
        callback_send(bureau, &pool, job, report.callback);
    pool_free(&pool);
    job_keep_result(job);
    if (job->waiter)
        call_wake(job->waiter);
}

static void job_attend(Bureau *bureau, Job *job)
{
    int64_t proved = job->proved;
    job_advance(job, bureau->server->engine);
    if (job->commission.is_round) {
        bureau->proved[job->commission.challenge.scheme] += job->proved - proved;
        if (job->ledger.texts.size >= ROUND_CALLBACK_BYTES)
            round_flush(bureau, job);
    } else if (job->state == JOB_RUNNING && job->ended == job->commission.count) {
        list_conclude(bureau, job);
    }
}

static bool job_is_spent(const Job *job, double now)
{
    return !job_is_open(job) && job->begun == job->ended && !job->waiter &&
           (job->state == JOB_CANCELLED || now > job->since + KEPT_SECONDS);
}

/* Jobs start in their order, so all that run come before the first that is queued. */
static void bureau_advance(Bureau *bureau)
{
    bool was_stopping = bureau_is_stopping(bureau);
    int places = bureau_excludes(bureau) ? 0 : MOST_RUNNING_LISTS;
    double now = clock_seconds();
    for (Job **link = &bureau->oldest, *job; (job = *link);) {
        if (job->state == JOB_QUEUED && (job->commission.is_round || places > 0))
            job_set_state(job, JOB_RUNNING);
        if (job->state == JOB_RUNNING || job->begun > job->ended)
            job_attend(bureau, job);
        places -= job->state == JOB_RUNNING && !job->commission.is_round;
        if (job_is_spent(job, now)) {
            *link = job->next;
            job_free(job);
        } else {
            link = &job->next;
        }
    }
    if (was_stopping && !bureau_is_stopping(bureau))
        http_wake(bureau->server->http);
}

static void bureau_on_news(evutil_socket_t unused, short what, void *bureau)
{
    bureau_advance(bureau);
}

static void bureau_on_tick(evutil_socket_t unused, short what, void *context)
{
    Bureau *bureau = context;
    for (Job *job = bureau->oldest; job; job = job->next)
        if (job->commission.is_round)
            round_flush(bureau, job);
    bureau_advance(bureau);
}

static void bureau_close(void *object)
{
    Bureau *bureau = object;
    for (Job *job; (job = bureau->oldest); job_free(job)) {
        bureau->oldest = job->next;
        job_set_state(job, JOB_CANCELLED);
        job_advance(job, NULL);
    }
    event_free(bureau->news);
    event_free(bureau->tick);
}

Bureau *bureau_open(Pool *pool, Server *server)
{
    Bureau *bureau = POOL_NEW(pool, Bureau, 1);
    struct timeval interval = interval_of(server->proving->settings.callback_seconds);
    *bureau = (Bureau){server, courier_open(pool, *server->inference.session->log, server->proving->room),
                       event_new(server->loop, -1, 0, bureau_on_news, bureau),
                       event_new(server->loop, -1, EV_PERSIST, bureau_on_tick, bureau)};
    ASSERT(bureau->news && bureau->tick && event_add(bureau->tick, &interval) == 0);
    pool_defer(pool, bureau_close, bureau);
    return bureau;
}

typedef struct {
    int64_t jobs, nonces, bytes;
} Burden;

static bool job_only_keeps_result(const Job *job)
{
    return !job_is_open(job) && job->state != JOB_CANCELLED && !job->waiter;
}

/* Of the work alone, or with the results that are kept. */
static Burden burden_with(const Bureau *bureau, const Commission *added, bool with_results)
{
    Burden burden = {1, added->count, ledger_bytes(added)};
    for (const Job *job = bureau->oldest; job; job = job->next) {
        if (job->state == JOB_CANCELLED || (job_only_keeps_result(job) && !with_results))
            continue;
        burden.jobs++;
        burden.nonces += job->commission.is_round ? 0 : job->commission.count - job->ended;
        burden.bytes += ledger_bytes(&job->commission);
    }
    return burden;
}

static bool list_admit(const Bureau *bureau, Call *call, const Commission *commission, Error *error)
{
    int64_t room = bureau->server->proving->room;
    Burden burden = burden_with(bureau, commission, false);
    if (burden.nonces > MOST_QUEUED_NONCES)
        return FAIL_CALL(call, 429, error, "at most %d nonces may be queued; try again later", MOST_QUEUED_NONCES);
    if (ledger_bytes(commission) > room)
        return FAIL_CALL(call, 413, error,
                         "the results would take %s, and this server has %s for them; ask for fewer nonces at once",
                         number_as_size(ledger_bytes(commission)).text, number_as_size(room).text);
    if (burden.bytes > room || burden.jobs > MOST_JOBS)
        return FAIL_CALL(call, 429, error, "the queue of proofs is full; try again later");
    return true;
}

/* Kept results make way for new work, the oldest first. */
static void results_evict(Bureau *bureau, const Commission *commission)
{
    int64_t room = bureau->server->proving->room;
    Burden burden = burden_with(bureau, commission, true);
    for (Job *job = bureau->oldest; job && (burden.bytes > room || burden.jobs > MOST_JOBS); job = job->next) {
        if (!job_only_keeps_result(job))
            continue;
        job_set_state(job, JOB_CANCELLED);
        burden.jobs--;
        burden.bytes -= ledger_bytes(&job->commission);
    }
}

static bool round_admit(const Bureau *bureau, Call *call, const Commission *commission, Error *error)
{
    bool exclusive = bureau->server->proving->settings.exclusive;
    const Job *rival = bureau_round(bureau, exclusive ? ALL_SCHEMES : SCHEME_BIT(commission->challenge.scheme));
    return !rival || FAIL_CALL(call, 409, error, "a %s round is already running; stop it first",
                               scheme_names[rival->commission.challenge.scheme]);
}

bool bureau_accept(Bureau *bureau, Call *call, Commission *commission, Job **job, Error *error)
{
    Server *server = bureau->server;
    if (server->draining)
        return FAIL_CALL(call, MHD_HTTP_SERVICE_UNAVAILABLE, error, "the server is shutting down");
    if (!(commission->is_round ? round_admit(bureau, call, commission, error)
                               : list_admit(bureau, call, commission, error)))
        return false;
    int64_t most_window = engine_limits(server->engine).sequences;
    Reservation reservation = {&server->quota};
    Grant grant = reservation_take(&reservation, job_most_bytes(commission, most_window));
    call->reservation.refused = reservation.refused;
    if (!call_check_grant(call, grant, error))
        return false;
    if (!commission->is_round)
        results_evict(bureau, commission);
    Job **link = &bureau->oldest;
    while (*link)
        link = &(*link)->next;
    *job = *link = job_create(commission, most_window, reservation, bureau->news);
    (*job)->waiter = commission->waits ? call : NULL;
    if (commission->is_round && bureau_excludes(bureau))
        http_wake(server->http);
    bureau_advance(bureau);
    return true;
}

void bureau_release(Bureau *bureau, Job *job)
{
    job->waiter = NULL;
    job_cancel(job, bureau->server->engine);
    bureau_advance(bureau);
}

void bureau_stop(Bureau *bureau, unsigned schemes)
{
    for (Job *job = bureau->oldest; job; job = job->next)
        if (scheme_of(job) & schemes && !job->waiter)
            job_cancel(job, bureau->server->engine);
    courier_recall(bureau->courier, schemes);
    bureau_advance(bureau);
}
