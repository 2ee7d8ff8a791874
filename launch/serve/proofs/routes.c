#include "launch/serve/proofs/routes.h"

#include "core/config/json.h"
#include "launch/serve/openai/json_body.h"
#include "launch/serve/proofs/job_manager.h"
#include "launch/serve/server.h"

typedef struct {
    ProofRequest commission;
    ProofJob *job;
} Errand;

char *pow_failure_format(Pool *pool, int status, const char *message)
{
    return json_format(pool, json_own(pool, json_pack("{s:o}", "detail", json_string_lossy(message))), JSON_COMPACT);
}

void pow_exclude(HttpRequest *request)
{
    if (!job_manager_pauses_inference(request->server->job_manager))
        return;
    response_add_header(&request->response, "Retry-After", "1");
    response_send_error_body(
        &request->response, MHD_HTTP_SERVICE_UNAVAILABLE,
        "{\"error\":\"poc_generation_active\",\"reason\":\"init-generate\",\"retry_after_ms\":1000}");
}

static bool state_answer(HttpRequest *request, const char *state)
{
    return request_respond_json(request, json_pack("{s:s,s:{s:s}}", "status", "OK", "pow_status", "status", state));
}

static bool result_copy(HttpRequest *request, Error *error)
{
    const ProofJob *job = request->state;
    output_append(&request->response_body, job->result);
    return request_finish_json(request);
}

static bool result_answer(HttpRequest *request, const ProofJob *job, Error *error)
{
    request->state = (void *)job;
    return request_run_metered(request, result_copy, error);
}

static bool job_follow(HttpRequest *request, Error *error)
{
    const Errand *errand = request->state;
    ProofJob *job = errand->job;
    if (job_is_open(job) && response_is_open(&request->response))
        return true;
    bool ok = job->state == JOB_FAILED
                  ? FAIL_REQUEST(request, MHD_HTTP_SERVICE_UNAVAILABLE, error, "%s", job->result.bytes)
                  : result_answer(request, job, error);
    job_manager_release(request->server->job_manager, job);
    return ok;
}

static bool errand_submit(HttpRequest *request, Error *error)
{
    Errand *errand = request->state;
    request->handler = NULL;
    if (!response_is_open(&request->response))
        return true;
    if (!job_manager_submit(request->server->job_manager, request, &errand->commission, &errand->job, error))
        return false;
    if (errand->commission.is_round)
        return state_answer(request, "GENERATING");
    request->handler = job_follow;
    return errand->commission.waits ||
           request_respond_json(request, json_pack("{s:s,s:s,s:I}", "status", "queued", "request_id", errand->job->id,
                                                   "queued_count", (json_int_t)errand->commission.nonce_count));
}

static void errand_release(void *errand)
{
    pool_free(&((Errand *)errand)->commission.pool);
}

static bool errand_read(HttpRequest *request, json_t *body, bool is_round, Error *error)
{
    Errand *errand = request->state = POOL_NEW(&request->pool, Errand, 1);
    pool_defer(&request->pool, errand_release, errand);
    errand->commission.is_round = is_round;
    request->handler = errand_submit;
    return proof_request_parse(request, body, &errand->commission, error);
}

bool pow_start(HttpRequest *request, json_t *body, Error *error)
{
    return errand_read(request, body, true, error);
}

bool pow_generate(HttpRequest *request, json_t *body, Error *error)
{
    return errand_read(request, body, false, error);
}

static bool stop_follow(HttpRequest *request, Error *error)
{
    return (response_is_open(&request->response) && job_manager_is_stopping(request->server->job_manager)) ||
           state_answer(request, "STOPPED");
}

static bool stop_begin(HttpRequest *request, Error *error)
{
    const ProofScheme *scheme = request->state;
    job_manager_stop(request->server->job_manager, *scheme == SCHEME_COUNT ? ALL_SCHEMES : SCHEME_BIT(*scheme));
    request->handler = stop_follow;
    return stop_follow(request, error);
}

/* A misspelt key would stop both schemes, so none is passed over. */
bool pow_stop(HttpRequest *request, json_t *body, Error *error)
{
    static const Field fields[] = {{.key = "scheme", .type = FIELD_CHOICE, .choices = proof_scheme_names}, {0}};
    ProofScheme *scheme = request->state = POOL_NEW(&request->pool, ProofScheme, 1);
    *scheme = SCHEME_COUNT;
    request->handler = stop_begin;
    return json_body_fill_strict(request, body, &(OptionGroup){fields, scheme}, 1, error);
}

bool pow_result(HttpRequest *request, Error *error)
{
    const ProofJob *job = job_manager_find(request->server->job_manager, request->path_parameter);
    if (!job)
        return FAIL_REQUEST(request, MHD_HTTP_NOT_FOUND, error,
                            "there is no request '%.200s'; results are kept until /stop, for at most 300 s",
                            request->path_parameter);
    if (job->state == JOB_COMPLETED)
        return result_answer(request, job, error);
    return request_respond_json(request, json_pack("{s:s,s:s,s:s*}", "request_id", job->id, "status",
                                                   job_state_names[job->state], "error",
                                                   job->state == JOB_FAILED ? job->result.bytes : NULL));
}

static json_t *round_describe(const ProofJob *job)
{
    const ProofRequest *asked = &job->request;
    const ProofChallenge *challenge = &asked->challenge;
    return json_pack("{s:s,s:{s:s,s:I,s:s,s:I,s:I,s:I,s:I,s:I,s:I,s:I},s:{s:I,s:o}}", "scheme",
                     proof_scheme_names[challenge->scheme], "config", "block_hash", challenge->block_hash,
                     "block_height", (json_int_t)asked->block_height, "public_key", challenge->public_key, "node_id",
                     (json_int_t)asked->node_id, "node_count", (json_int_t)asked->node_count, "group_id",
                     (json_int_t)asked->group_id, "n_groups", (json_int_t)asked->n_groups, "seq_len",
                     (json_int_t)challenge->seq_len, "k_dim", (json_int_t)challenge->k_dim, "max_tokens",
                     (json_int_t)challenge->max_tokens, "stats", "total_processed", (json_int_t)job->proved,
                     "nonces_per_second", json_real_or_null((double)job->proved / (clock_seconds() - job->state_time)));
}

/* Beside the list of rounds, the oldest stands where the protocol has its only one. */
bool pow_status(HttpRequest *request, Error *error)
{
    const ProofJobManager *bureau = request->server->job_manager;
    const Inference *inference = &request->server->inference;
    CallbackStats callbacks = callback_sender_stats(bureau->callbacks);
    json_int_t budget = inference->settings.memory_budget;
    json_t *rounds = json_array();
    for (const ProofJob *job = bureau->oldest; job; job = job->next)
        if (job->request.is_round && job_is_open(job))
            json_array_append_new(rounds, round_describe(job));
    const json_t *first = json_array_get(rounds, 0);
    return request_respond_json(request,
                                json_pack("{s:s,s:O?,s:O?,s:o,s:{s:I,s:I},s:{s:I,s:I,s:I},s:{s:I,s:o}}", "status",
                                          first ? "GENERATING" : "IDLE", "config", json_object_get(first, "config"),
                                          "stats", json_object_get(first, "stats"), "rounds", rounds, "mined",
                                          "prefill", (json_int_t)bureau->proved[SCHEME_PREFILL], "decode",
                                          (json_int_t)bureau->proved[SCHEME_DECODE], "callbacks", "delivered",
                                          (json_int_t)callbacks.delivered, "dropped", (json_int_t)callbacks.dropped,
                                          "pending_bytes", (json_int_t)callbacks.pending_bytes, "memory", "peak_bytes",
                                          (json_int_t)inference_memory_peak(inference->session->backend), "budget",
                                          budget ? json_integer(budget) : json_null()));
}

bool pow_versions(HttpRequest *request, Error *error)
{
    return request_respond_json(request, json_incref(request->server->proofs->versions));
}
