#include "launch/serve/proofs/routes.h"

#include "core/json.h"
#include "launch/serve/body.h"
#include "launch/serve/proofs/bureau.h"
#include "launch/serve/server.h"

typedef struct {
    Commission commission;
    Job *job;
} Errand;

char *pow_failure_format(Pool *pool, int status, const char *message)
{
    return json_format(pool, json_own(pool, json_pack("{s:o}", "detail", json_text(message))), JSON_COMPACT);
}

void pow_exclude(Call *call)
{
    if (!bureau_excludes(call->server->bureau))
        return;
    line_add_header(&call->line, "Retry-After", "1");
    line_refuse(&call->line, MHD_HTTP_SERVICE_UNAVAILABLE,
                "{\"error\":\"poc_generation_active\",\"reason\":\"init-generate\",\"retry_after_ms\":1000}");
}

static bool state_answer(Call *call, const char *state)
{
    return call_answer(call, json_pack("{s:s,s:{s:s}}", "status", "OK", "pow_status", "status", state));
}

static bool result_copy(Call *call, Error *error)
{
    const Job *job = call->task;
    output_add(&call->answer, job->result);
    return call_finish(call);
}

static bool result_answer(Call *call, const Job *job, Error *error)
{
    call->task = (void *)job;
    return call_meter(call, result_copy, error);
}

static bool job_follow(Call *call, Error *error)
{
    const Errand *errand = call->task;
    Job *job = errand->job;
    if (job_is_open(job) && line_is_open(&call->line))
        return true;
    bool ok = job->state == JOB_FAILED ? FAIL_CALL(call, MHD_HTTP_SERVICE_UNAVAILABLE, error, "%s", job->result.bytes)
                                       : result_answer(call, job, error);
    bureau_release(call->server->bureau, job);
    return ok;
}

static bool errand_submit(Call *call, Error *error)
{
    Errand *errand = call->task;
    call->step = NULL;
    if (!line_is_open(&call->line))
        return true;
    if (!bureau_accept(call->server->bureau, call, &errand->commission, &errand->job, error))
        return false;
    if (errand->commission.is_round)
        return state_answer(call, "GENERATING");
    call->step = job_follow;
    return errand->commission.waits ||
           call_answer(call, json_pack("{s:s,s:s,s:I}", "status", "queued", "request_id", errand->job->id,
                                       "queued_count", (json_int_t)errand->commission.count));
}

static void errand_release(void *errand)
{
    pool_free(&((Errand *)errand)->commission.pool);
}

static bool errand_read(Call *call, json_t *body, bool is_round, Error *error)
{
    Errand *errand = call->task = POOL_NEW(&call->pool, Errand, 1);
    pool_defer(&call->pool, errand_release, errand);
    errand->commission.is_round = is_round;
    call->step = errand_submit;
    return commission_read(call, body, &errand->commission, error);
}

bool pow_start(Call *call, json_t *body, Error *error)
{
    return errand_read(call, body, true, error);
}

bool pow_generate(Call *call, json_t *body, Error *error)
{
    return errand_read(call, body, false, error);
}

static bool stop_follow(Call *call, Error *error)
{
    return (line_is_open(&call->line) && bureau_is_stopping(call->server->bureau)) || state_answer(call, "STOPPED");
}

static bool stop_begin(Call *call, Error *error)
{
    const Scheme *scheme = call->task;
    bureau_stop(call->server->bureau, *scheme == SCHEME_COUNT ? ALL_SCHEMES : SCHEME_BIT(*scheme));
    call->step = stop_follow;
    return stop_follow(call, error);
}

/* A misspelt key would stop both schemes, so none is passed over. */
bool pow_stop(Call *call, json_t *body, Error *error)
{
    static const Field fields[] = {{"scheme", FIELD_CHOICE, .choices = scheme_names}, {0}};
    Scheme *scheme = call->task = POOL_NEW(&call->pool, Scheme, 1);
    *scheme = SCHEME_COUNT;
    call->step = stop_begin;
    return body_fill_strictly(call, body, &(OptionGroup){fields, scheme}, 1, error);
}

bool pow_result(Call *call, Error *error)
{
    const Job *job = bureau_find(call->server->bureau, call->subject);
    if (!job)
        return FAIL_CALL(call, MHD_HTTP_NOT_FOUND, error,
                         "there is no request '%.200s'; results are kept until /stop, for at most 300 s",
                         call->subject);
    if (job->state == JOB_COMPLETED)
        return result_answer(call, job, error);
    return call_answer(call, json_pack("{s:s,s:s,s:s*}", "request_id", job->id, "status", job_state_names[job->state],
                                       "error", job->state == JOB_FAILED ? job->result.bytes : NULL));
}

static json_t *round_describe(const Job *job)
{
    const Commission *asked = &job->commission;
    const Challenge *challenge = &asked->challenge;
    return json_pack("{s:s,s:{s:s,s:I,s:s,s:I,s:I,s:I,s:I,s:I,s:I,s:I},s:{s:I,s:o}}", "scheme",
                     scheme_names[challenge->scheme], "config", "block_hash", challenge->block_hash, "block_height",
                     (json_int_t)asked->block_height, "public_key", challenge->public_key, "node_id",
                     (json_int_t)asked->node_id, "node_count", (json_int_t)asked->node_count, "group_id",
                     (json_int_t)asked->group_id, "n_groups", (json_int_t)asked->n_groups, "seq_len",
                     (json_int_t)challenge->seq_len, "k_dim", (json_int_t)challenge->k_dim, "max_tokens",
                     (json_int_t)challenge->max_tokens, "stats", "total_processed", (json_int_t)job->proved,
                     "nonces_per_second", json_measured((double)job->proved / (clock_seconds() - job->since)));
}

/* Beside the list of rounds, the oldest stands where the protocol has its only one. */
bool pow_status(Call *call, Error *error)
{
    const Bureau *bureau = call->server->bureau;
    const Inference *inference = &call->server->inference;
    CourierStatistics callbacks = courier_statistics(bureau->courier);
    json_int_t budget = inference->settings.budget;
    json_t *rounds = json_array();
    for (const Job *job = bureau->oldest; job; job = job->next)
        if (job->commission.is_round && job_is_open(job))
            json_array_append_new(rounds, round_describe(job));
    const json_t *first = json_array_get(rounds, 0);
    return call_answer(call, json_pack("{s:s,s:O?,s:O?,s:o,s:{s:I,s:I},s:{s:I,s:I,s:I},s:{s:I,s:o}}", "status",
                                       first ? "GENERATING" : "IDLE", "config", json_object_get(first, "config"),
                                       "stats", json_object_get(first, "stats"), "rounds", rounds, "mined", "prefill",
                                       (json_int_t)bureau->proved[SCHEME_PREFILL], "decode",
                                       (json_int_t)bureau->proved[SCHEME_DECODE], "callbacks", "delivered",
                                       (json_int_t)callbacks.delivered, "dropped", (json_int_t)callbacks.dropped,
                                       "pending_bytes", (json_int_t)callbacks.pending_bytes, "memory", "peak_bytes",
                                       (json_int_t)runner_memory_peak(inference->session->backend), "budget",
                                       budget ? json_integer(budget) : json_null()));
}

bool pow_versions(Call *call, Error *error)
{
    return call_answer(call, json_incref(call->server->proving->versions));
}
