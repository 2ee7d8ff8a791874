#include "launch/serve/proofs/routes.h"

#include "launch/common/protocol.h"
#include "launch/serve/proofs/job_manager.h"
#include "launch/serve/proofs/service.h"
#include "launch/serve/server.h"
#include "models/inference/memory_budget.h"

/* The state of a request that starts a job. */
typedef struct {
    ProofRequest params;
    ProofJob *job;
} Submission;

static ProofJobManager *job_manager_of(const HttpRequest *request)
{
    return request->server->proofs->jobs;
}

static bool respond_with_state(HttpRequest *request, const char *state)
{
    return request_respond_json(request, json_pack("{s:s,s:{s:s}}", "status", "OK", "pow_status", "status", state));
}

static bool result_copy(HttpRequest *request, Error *error)
{
    const ProofJob *job = request->state;
    output_append(&request->response_body, job->result);
    return request_finish(request, JSON_CONTENT_TYPE);
}

/* A result may be large, so its copy counts against the request's memory. */
static bool respond_with_result(HttpRequest *request, const ProofJob *job, Error *error)
{
    request->state = (void *)job;
    return request_run_metered(request, result_copy, error);
}

/* Step 3, at every wake of a request with `wait`: responds once the job has ended, or cancels it if the client left. */
static bool submission_poll(HttpRequest *request, Error *error)
{
    const Submission *submission = request->state;
    ProofJob *job = submission->job;
    if (job_is_active(job) && response_is_open(&request->response))
        return true;
    bool ok = false;
    if (job->state == JOB_FAILED)
        ok = FAIL_REQUEST(request, MHD_HTTP_SERVICE_UNAVAILABLE, error, "%s", job->result.bytes);
    else
        ok = respond_with_result(request, job, error);
    job_manager_release(job_manager_of(request), job);
    return ok;
}

/* Step 2, on the event loop: hands the job to the manager. */
static bool submission_submit(HttpRequest *request, Error *error)
{
    Submission *submission = request->state;
    ProofRequest *params = &submission->params;
    if (!response_is_open(&request->response))
        return request_finish(request, JSON_CONTENT_TYPE);
    if (!job_manager_submit(job_manager_of(request), request, params, &submission->job, error))
        return false;
    if (params->is_round)
        return respond_with_state(request, "GENERATING");
    if (params->wait) {
        request->handler = submission_poll;
        return true;
    }
    json_t *receipt = json_pack("{s:s,s:s,s:I}", "status", "queued", "request_id", submission->job->id, "queued_count",
                                (json_int_t)params->nonce_count);
    return request_respond_json(request, receipt);
}

/* The pool is empty by now if a job has taken it over. */
static void submission_free(void *object)
{
    Submission *submission = object;
    pool_free(&submission->params.pool);
}

/* Step 1, on a worker: validates the body. */
static bool submission_parse(HttpRequest *request, json_t *body, bool is_round, Error *error)
{
    Submission *submission = POOL_NEW(&request->pool, Submission, 1);
    pool_defer(&request->pool, submission_free, submission);
    submission->params.is_round = is_round;
    request->state = submission;
    request->handler = submission_submit;
    return proof_request_parse(request, body, &submission->params, error);
}

static bool round_start_handle(HttpRequest *request, json_t *body, Error *error)
{
    return submission_parse(request, body, true, error);
}

static bool generate_handle(HttpRequest *request, json_t *body, Error *error)
{
    return submission_parse(request, body, false, error);
}

static bool result_handle(HttpRequest *request, Error *error)
{
    const ProofJob *job = job_manager_find(job_manager_of(request), request->path_parameter);
    if (!job)
        return FAIL_REQUEST(request, MHD_HTTP_NOT_FOUND, error,
                            "there is no request '%.200s'; results are kept until /stop, for at most %d s",
                            request->path_parameter, RESULT_TTL_SECONDS);
    if (job->state == JOB_COMPLETED)
        return respond_with_result(request, job, error);
    const char *failure = job->state == JOB_FAILED ? job->result.bytes : NULL;
    json_t *status =
        json_pack("{s:s,s:s,s:s*}", "request_id", job->id, "status", job_state_names[job->state], "error", failure);
    return request_respond_json(request, status);
}

/* Responds once the cancelled nonces have left the engine. */
static bool stop_poll(HttpRequest *request, Error *error)
{
    if (response_is_open(&request->response) && job_manager_is_stopping(job_manager_of(request)))
        return true;
    return respond_with_state(request, "STOPPED");
}

static bool stop_begin(HttpRequest *request, Error *error)
{
    const ProofScheme *scheme = request->state;
    job_manager_stop(job_manager_of(request), *scheme == SCHEME_COUNT ? ALL_SCHEMES : SCHEME_BIT(*scheme));
    request->handler = stop_poll;
    return stop_poll(request, error);
}

/* Unknown keys are rejected, since a misspelt `scheme` would stop both schemes. */
static bool stop_handle(HttpRequest *request, json_t *body, Error *error)
{
    static const Field fields[] = {{.key = "scheme", .type = FIELD_CHOICE, .choices = proof_scheme_names}, {0}};
    ProofScheme *scheme = POOL_NEW(&request->pool, ProofScheme, 1);
    *scheme = SCHEME_COUNT;
    request->state = scheme;
    request->handler = stop_begin;
    return json_body_fill_strict(request, body, &(OptionGroup){fields, scheme}, 1, error);
}

static json_t *round_config_json(const ProofRequest *params)
{
    const ProofChallenge *challenge = &params->challenge;
    json_t *config = json_object();
    json_object_set_new(config, "block_hash", json_string(challenge->block_hash));
    json_object_set_new(config, "block_height", json_integer(params->block_height));
    json_object_set_new(config, "public_key", json_string(challenge->public_key));
    json_object_set_new(config, "node_id", json_integer(params->node_id));
    json_object_set_new(config, "node_count", json_integer(params->node_count));
    json_object_set_new(config, "group_id", json_integer(params->group_id));
    json_object_set_new(config, "n_groups", json_integer(params->n_groups));
    json_object_set_new(config, "seq_len", json_integer(challenge->seq_len));
    json_object_set_new(config, "k_dim", json_integer(challenge->k_dim));
    json_object_set_new(config, "max_tokens", json_integer(challenge->max_tokens));
    return config;
}

/* Returns the running rounds, the oldest first. */
static json_t *rounds_json(const ProofJobManager *manager)
{
    json_t *rounds = json_array();
    for (const ProofJob *job = manager->oldest; job; job = job->next) {
        if (!job->request.is_round || !job_is_active(job))
            continue;
        double rate = (double)job->proved / (clock_seconds() - job->state_time);
        json_t *stats = json_pack("{s:I,s:o}", "total_processed", (json_int_t)job->proved, "nonces_per_second",
                                  json_real_or_null(rate));
        const char *scheme = proof_scheme_names[job->request.challenge.scheme];
        json_t *config = round_config_json(&job->request);
        json_array_append_new(rounds, json_pack("{s:s,s:o,s:o}", "scheme", scheme, "config", config, "stats", stats));
    }
    return rounds;
}

static json_t *callbacks_json(CallbackStats stats)
{
    return json_pack("{s:I,s:I,s:I}", "delivered", (json_int_t)stats.delivered, "dropped", (json_int_t)stats.dropped,
                     "pending_bytes", (json_int_t)stats.pending_bytes);
}

static json_t *memory_json(const Inference *inference)
{
    json_int_t peak = inference_memory_peak(inference->session->backend);
    json_int_t budget = inference->settings.memory_budget;
    return json_pack("{s:I,s:o}", "peak_bytes", peak, "budget", budget ? json_integer(budget) : json_null());
}

/* The protocol knows only one round at a time, so the oldest is repeated where it expects that one. */
static bool status_handle(HttpRequest *request, Error *error)
{
    const ProofJobManager *manager = job_manager_of(request);
    json_t *rounds = rounds_json(manager);
    const json_t *oldest = json_array_get(rounds, 0);
    json_t *status = json_pack("{s:s,s:O?,s:O?}", "status", oldest ? "GENERATING" : "IDLE", "config",
                               json_object_get(oldest, "config"), "stats", json_object_get(oldest, "stats"));
    json_t *mined = json_pack("{s:I,s:I}", "prefill", (json_int_t)manager->mined[SCHEME_PREFILL], "decode",
                              (json_int_t)manager->mined[SCHEME_DECODE]);
    json_object_set_new(status, "rounds", rounds);
    json_object_set_new(status, "mined", mined);
    json_object_set_new(status, "callbacks", callbacks_json(callback_sender_stats(manager->callbacks)));
    json_object_set_new(status, "memory", memory_json(&request->server->inference));
    return request_respond_json(request, status);
}

static bool versions_handle(HttpRequest *request, Error *error)
{
    return request_respond_json(request, json_incref(request->server->proofs->versions));
}

const Route proof_routes[] = {
    {.path = PROOF_ROUTE_PREFIX "/init/generate", .post = round_start_handle},
    {.path = PROOF_ROUTE_PREFIX "/generate", .post = generate_handle},
    {.path = PROOF_ROUTE_PREFIX "/generate/", .get = result_handle},
    {.path = PROOF_ROUTE_PREFIX "/status", .get = status_handle, .skips_admission = true},
    {.path = PROOF_ROUTE_PREFIX "/stop", .post = stop_handle, .allows_empty_body = true},
    {.path = PROOF_ROUTE_PREFIX "/versions", .get = versions_handle},
    {0},
};

/* The protocol has FastAPI's errors: {"detail": ...}, with status 422 for a body that breaks the schema. */
enum { STATUS_UNPROCESSABLE = 422 };

static char *proof_error_format(Pool *pool, int status, ErrorDetails details, const char *message)
{
    json_t *body = json_pack("{s:o}", "detail", json_string_lossy(message));
    return json_format(pool, json_own(pool, body), JSON_COMPACT);
}

const char *proof_routes_claim(HttpRequest *request, const char *path)
{
    if (text_starts_with(text_of(path), PROOF_NODE_ROUTE_PREFIX "/"))
        path = pool_format(&request->pool, PROOF_ROUTE_PREFIX "%s", path + strlen(PROOF_NODE_ROUTE_PREFIX));
    if (!text_starts_with(text_of(path), PROOF_ROUTE_PREFIX "/"))
        return NULL;
    request->response.format_error = proof_error_format;
    request->error_status = STATUS_UNPROCESSABLE;
    return path;
}
