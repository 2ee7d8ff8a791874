/* The proof API's rounds, queued jobs, callbacks and errors. */
#include <unistd.h>

#include "tests/launch/serve/proof_helpers.h"
#include "tests/support/mock_receiver.h"

SHELL_SUITE(proof_rounds);

#define START_ROUTE PROOF_ROUTES "/init/generate"
#define COMPLETION_BODY "{'prompt': [1, 2, 3], 'max_tokens': 20, 'temperature': 0, 'logprobs': 2, 'ignore_eos': true}"

static MockReceiver receiver, other;

static void prover_start(const char *options)
{
    proof_model_create();
    mock_receiver_start(&receiver);
    server_start(0, quoted(PROOF_OPTIONS "prover --poc-callback-seconds 0.02 --poc-callback http://127.0.0.1:%d/in/ %s",
                           receiver.port, options));
}

/* Returns the member of a body that sends callbacks to a path of this receiver. */
static const char *url_member(const MockReceiver *target, const char *path)
{
    return quoted("'url': 'http://127.0.0.1:%d%s'", target->port, path);
}

Test(proof_rounds, both_schemes_and_inference_run_at_once_and_stop_apart)
{
    prover_start("--max-context 64 --cache-tokens 256");
    json_t *idle = json_at(post_json(COMPLETIONS_ROUTE, COMPLETION_BODY), "choices");
    cr_expect(strcmp(TEXT_AT(proof_get("/status"), "status"), "IDLE") == 0 &&
              json_is_null(json_at(proof_get("/status"), "config")));
    const char *node_fields =
        quoted("'node_id': 2, 'node_count': 3, 'group_id': 1, 'n_groups': 4, %s", url_member(&receiver, "/in/a%2Fb/"));
    EXPECT_JSON(post_json(START_ROUTE, proof_body(DECODE_PARAMS, node_fields)),
                "{'status': 'OK', 'pow_status': {'status': 'GENERATING'}}");
    post_json("/api/v1/inference/pow/init/generate", proof_body(PREFILL_PARAMS, ""));
    expect_proof_error(server_post(START_ROUTE, proof_body(DECODE_PARAMS, "")), 409, "decode round is already running");
    proof_status_await("mined.decode", 10);
    for (int i = 0; i < 3; i++)
        expect_json_equal(json_at(post_json(COMPLETIONS_ROUTE, COMPLETION_BODY), "choices"), idle);
    json_t *status = proof_status_await("rounds.1.stats.total_processed", 10);
    cr_expect(strcmp(TEXT_AT(status, "rounds.1.scheme"), "prefill") == 0 && INTEGER_AT(status, "config.n_groups") == 4);

    json_t *callback = json_at(mock_receiver_await(&receiver, 1), "0");
    json_t *artifacts = json_at(callback, "body.artifacts");
    cr_expect_str_eq(TEXT_AT(callback, "path"), "/in/a%2Fb/generated");
    cr_expect(INTEGER_AT(callback, "body.node_id") == 2 &&
              INTEGER_AT(callback, "body.encoding.k_dim") == DEFAULT_K_DIM);
    /* Nonce x is node_id + (group_id + x * n_groups) * node_count, which is 5 + 12 x. */
    for (size_t i = 0; i < json_array_size(artifacts); i++)
        cr_expect_eq(INTEGER_AT(json_array_get(artifacts, i), "nonce") % 12, 5);
    cr_expect_eq(INTEGER_AT(artifacts_validate(DECODE_PARAMS, artifacts, "'exact': true"), "n_mismatch"), 0);

    EXPECT_JSON(post_json(PROOF_ROUTES "/stop", "{'scheme': 'decode'}"),
                "{'status': 'OK', 'pow_status': {'status': 'STOPPED'}}");
    status = proof_get("/status");
    json_t *later = proof_status_await("mined.prefill", INTEGER_AT(status, "mined.prefill") + 100);
    cr_expect(json_array_size(json_at(later, "rounds")) == 1 &&
              INTEGER_AT(later, "mined.decode") == INTEGER_AT(status, "mined.decode"));
    post_json(PROOF_ROUTES "/stop", "");
    cr_expect_str_eq(TEXT_AT(proof_get("/status"), "status"), "IDLE");
    server_await_idle();
    /* A round does not hold up a drain. */
    post_json(START_ROUTE, proof_body(DECODE_PARAMS, ""));
    server_stop();
}

static json_t *job_await(json_t *queued)
{
    while (true) {
        json_t *result = proof_get(quoted("/generate/%s", TEXT_AT(queued, "request_id")));
        const char *status = TEXT_AT(result, "status");
        if (strcmp(status, "queued") != 0 && strcmp(status, "running") != 0)
            return result;
        usleep(5000);
    }
}

Test(proof_rounds, a_queued_job_is_kept_and_called_back_until_that_succeeds)
{
    receiver.failures = 1;
    prover_start("");
    json_t *queued =
        post_json(PROOF_ROUTES "/generate",
                  proof_body(PREFILL_PARAMS, quoted("'nonces': [0, 1], %s", url_member(&receiver, "/in"))));
    json_t *artifacts = json_at(job_await(queued), "artifacts");
    cr_expect_eq(INTEGER_AT(queued, "queued_count"), 2);
    expect_json_equal(artifacts, artifacts_generate(PREFILL_PARAMS, 2, ""));
    json_t *callbacks = mock_receiver_await(&receiver, 2);
    expect_json_equal(json_at(callbacks, "0"), json_at(callbacks, "1"));
    expect_json_equal(json_at(callbacks, "1.body.artifacts"), artifacts);
    expect_json_equal(json_at(callbacks, "1.body.request_id"), json_at(queued, "request_id"));

    post_json(PROOF_ROUTES "/generate",
              proof_body(PREFILL_PARAMS, quoted("'nonces': [1, 0], 'validation': {'artifacts': %s}, %s",
                                                json_format(test_pool(), artifacts, 0), url_member(&receiver, "/in"))));
    json_t *callback = json_at(mock_receiver_await(&receiver, 3), "2");
    cr_expect_str_eq(TEXT_AT(callback, "path"), "/in/validated");
    cr_expect(INTEGER_AT(callback, "body.n_total") == 2 && json_is_false(json_at(callback, "body.fraud_detected")));
    json_t *failed = job_await(post_json(
        PROOF_ROUTES "/generate",
        proof_body(PREFILL_PARAMS, "'nonces': [0], 'validation': {'artifacts': [{'nonce': 0, 'vector_b64': ''}]}")));
    EXPECT_CONTAINS(TEXT_AT(failed, "error"), "no nonce could be scored");

    post_json(PROOF_ROUTES "/stop", "{}");
    expect_proof_error(server_get(quoted(PROOF_ROUTES "/generate/%s", TEXT_AT(queued, "request_id"))), 404,
                       "there is no request");
    /* A client that leaves takes its work with it. */
    int socket = server_send(PROOF_ROUTES "/generate",
                             proof_body("'seq_len': 4000", quoted("'wait': true, %s", nonces_member(50000))));
    metric_await_nonzero("minx_sequences_running");
    close(socket);
    server_await_idle();
    server_stop();
}

Test(proof_rounds, callbacks_stay_within_their_prefix_and_follow_no_redirect)
{
    mock_receiver_start(&other);
    receiver.redirect = quoted("http://127.0.0.1:%d/", other.port);
    prover_start("");
    const struct {
        const char *url, *message;
    } rejected[] = {
        {url_member(&other, "/in"), "are not allowed"},
        {url_member(&receiver, "/inside"), "are not allowed"},
        {url_member(&receiver, "/in/../out"), "are not allowed"},
        {url_member(&receiver, "/in/%2e%2E/out"), ""},
        {url_member(&receiver, "/in?x="), "may have no user, query"},
        {url_member(&receiver, quoted("@127.0.0.1:%d/in", other.port)), "may have no user"},
        {"'url': 'file:///in'", "is not a URL"},
    };
    for (int i = 0; i < COUNT_OF(rejected); i++)
        expect_proof_error(server_post(START_ROUTE, proof_body(PREFILL_PARAMS, rejected[i].url)), 400,
                           rejected[i].message);
    post_json(PROOF_ROUTES "/generate",
              proof_body(PREFILL_PARAMS, quoted("'nonces': [0], %s", url_member(&receiver, "/in"))));
    proof_status_await("callbacks.delivered", 1);
    cr_expect(json_array_size(mock_receiver_await(&receiver, 1)) == 1 &&
              !json_array_size(mock_receiver_await(&other, 0)));
    server_stop();
}

/* Under a budget 8 MiB may be unsent, and each of these callbacks has 0.7 MiB. */
Test(proof_rounds, a_silent_receiver_holds_nothing_up_and_its_backlog_is_bounded)
{
    mock_receiver_start_silent(&other);
    prover_start(quoted("--memory-budget 8GiB --poc-callback http://127.0.0.1:%d", other.port));
    const char *params = "'seq_len': 1, 'decode': true, 'max_tokens': 9";
    for (int i = 0; i < 14; i++)
        job_await(
            post_json(PROOF_ROUTES "/generate",
                      proof_body(params, quoted("'debug': true, %s, %s", nonces_member(100), url_member(&other, "")))));
    post_json(START_ROUTE, proof_body(PREFILL_PARAMS, url_member(&receiver, "/in")));
    mock_receiver_await(&receiver, 2);
    json_t *status = proof_get("/status");
    cr_expect(INTEGER_AT(status, "callbacks.dropped") >= 2 && INTEGER_AT(status, "callbacks.pending_bytes") <= 8 * MIB);
    expect_proof_error(
        server_post(PROOF_ROUTES "/generate", proof_body(params, quoted("'debug': true, %s", nonces_member(2000)))),
        413, "fewer nonces");
    post_json(PROOF_ROUTES "/stop", "");
    cr_expect_lt(INTEGER_AT(proof_get("/status"), "callbacks.pending_bytes"), MIB);
    server_stop();
    EXPECT_CONTAINS(test_server.run.err, "was dropped");
}

Test(proof_rounds, under_a_budget_results_are_evicted_only_for_accepted_work)
{
    prover_start("--memory-budget 8GiB");
    const char *large =
        proof_body("'seq_len': 1, 'decode': true, 'max_tokens': 4000", "'debug': true, 'nonces': [0, 1]");
    const char *endless = proof_body("'seq_len': 4000", nonces_member(50000));
    json_t *kept = post_json(PROOF_ROUTES "/generate", proof_body(PREFILL_PARAMS, "'nonces': [0]"));
    job_await(kept);
    post_json(PROOF_ROUTES "/generate", endless);
    expect_proof_error(server_post(PROOF_ROUTES "/generate", large), 429, "is full");
    cr_expect_str_eq(TEXT_AT(job_await(kept), "status"), "completed");
    post_json(PROOF_ROUTES "/stop", "");
    kept = post_json(PROOF_ROUTES "/generate", proof_body("'seq_len': 1, 'decode': true, 'max_tokens': 9",
                                                          quoted("'debug': true, %s", nonces_member(300))));
    job_await(kept);
    post_json(PROOF_ROUTES "/generate", large);
    expect_proof_error(server_get(quoted(PROOF_ROUTES "/generate/%s", TEXT_AT(kept, "request_id"))), 404,
                       "there is no request");
    server_stop();
}

Test(proof_rounds, bodies_and_jobs_take_their_memory_from_the_request_memory)
{
    prover_start("--request-memory 16MiB");
    const char *steps = "'seq_len': 1, 'decode': true, 'max_tokens': 1000";
    const char *job = proof_body(steps, "'debug': true, 'nonces': [0]");
    expect_proof_error(server_post(PROOF_ROUTES "/generate", proof_body(PREFILL_PARAMS, nonces_member(400000))), 413,
                       "--request-memory");
    expect_proof_error(
        server_post(PROOF_ROUTES "/generate", proof_body(steps, quoted("'debug': true, %s", nonces_member(8)))), 413,
        "--request-memory");
    post_json(PROOF_ROUTES "/generate", proof_body("'seq_len': 4000", nonces_member(15000)));
    expect_proof_error(server_post(PROOF_ROUTES "/generate", job), 429, "other requests hold");
    post_json(PROOF_ROUTES "/stop", "");
    metric_await("minx_request_memory_reserved_bytes", 0);
    post_json(PROOF_ROUTES "/generate", job);
    server_stop();
}

Test(proof_rounds, an_exclusive_round_ends_inference_and_holds_back_jobs)
{
    prover_start(LARGE_CONTEXT "--poc-exclusive");
    int socket = server_send(COMPLETIONS_ROUTE, "{" ENDLESS_FIELDS "}");
    metric_await_nonzero("minx_generated_tokens_total");
    post_json(START_ROUTE, proof_body(PREFILL_PARAMS, ""));
    ClientResponse responses[] = {server_read(socket), server_post(COMPLETIONS_ROUTE, COMPLETION_BODY)};
    for (int i = 0; i < COUNT_OF(responses); i++) {
        cr_expect_eq(responses[i].status, 503);
        EXPECT_JSON(json_parse_or_fail(responses[i].body),
                    "{'error': 'poc_generation_active', 'reason': 'init-generate', 'retry_after_ms': 1000}");
    }
    expect_proof_error(server_post(START_ROUTE, proof_body(DECODE_PARAMS, "")), 409,
                       "prefill round is already running");
    json_t *queued = post_json(PROOF_ROUTES "/generate", proof_body(DECODE_PARAMS, "'nonces': [0]"));
    proof_status_await("mined.prefill", 200);
    cr_expect_str_eq(TEXT_AT(proof_get(quoted("/generate/%s", TEXT_AT(queued, "request_id"))), "status"), "queued");
    post_json(PROOF_ROUTES "/stop", "{'scheme': 'prefill'}");
    cr_expect_str_eq(TEXT_AT(job_await(queued), "status"), "completed");
    post_json(COMPLETIONS_ROUTE, COMPLETION_BODY);
    server_stop();
}

Test(proof_rounds, bad_requests_get_the_protocols_errors)
{
    static const struct {
        const char *params; /* by default PREFILL_PARAMS */
        const char *extra;  /* further members of the body, or NULL */
        int status;
        const char *message;
    } cases[] = {
        {.extra = "'block_hash': null", .status = 422, .message = "block_hash is required"},
        {.extra = "'public_key': 5", .status = 422, .message = "public_key must be a string"},
        {.extra = "'public_key': 'a\\u0000b'", .status = 422, .message = "none of them NUL"},
        {.extra = "'node_id': 'x'", .status = 422, .message = "node_id"},
        {.extra = "'params': []", .status = 422, .message = "params must be an object"},
        {.extra = "'nonces': [1.5]", .status = 422, .message = "whole numbers"},
        {.params = "'k_dim': 12", .status = 422, .message = "params.seq_len is required"},
        {.params = "'seq_len': 0", .status = 422, .message = "at least 1"},
        {.params = "'seq_len': 65", .status = 422, .message = "context has 64"},
        {.params = "'seq_len': 60, 'decode': true, 'max_tokens': 5", .status = 422, .message = "65 positions"},
        {.params = PREFILL_PARAMS ", 'k_dim': 257", .status = 422, .message = "k_dim"},
        {.params = PREFILL_PARAMS ", 'scheme': 'both'", .status = 422, .message = "prefill or decode"},
        {.params = PREFILL_PARAMS ", 'seqlen': 1", .status = 422, .message = "unknown key 'seqlen'"},
        {.params = PREFILL_PARAMS ", 'model': 'n'", .status = 409, .message = "\"error\": \"params mismatch\""},
        {.extra = "'stat_test': {'exat': true}", .status = 422, .message = "unknown key"},
        {.extra = "'stat_test': {'p_mismatch': 2}", .status = 422, .message = "at most 1"},
        {.extra = "'stat_test': {'fraud_threshold': 0.1, 'p_value_threshold': 0.2}",
         .status = 422,
         .message = "one limit"},
        {.extra = "'validation': {}", .status = 422, .message = "list of artifacts"},
        {.extra = "'validation': {'artifacts': []}", .status = 400, .message = "no artifact for nonce 0"},
        {.extra = "'validation': {'artifacts': [{'nonce': 0}]}", .status = 422, .message = "needs a vector_b64"},
        {.extra = "'validation': {'artifacts': [{'nonce': 0, 'vector_b64': ''}, {'nonce': 1}]}",
         .status = 400,
         .message = "other nonces"},
        {.extra = "'validation': {'artifacts': [{'nonce': 0, 'vector_b64': ''}]}",
         .status = 503,
         .message = "no nonce could be scored"},
        {.params = DECODE_PARAMS,
         .extra = "'validation': {'artifacts': [{'nonce': 0, 'vector_b64': ''}]}",
         .status = 400,
         .message = "lacks its k_points_steps"},
        {.params = DECODE_PARAMS,
         .extra = "'enforced_k_steps': {'0': ['a']}",
         .status = 422,
         .message = "whole numbers"},
    };
    prover_start("--max-context 64");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *params = cases[i].params ? cases[i].params : PREFILL_PARAMS;
        const char *extra = "'nonces': [0], 'wait': true";
        if (cases[i].extra)
            extra = quoted("%s, %s", extra, cases[i].extra);
        expect_proof_error(server_post(PROOF_ROUTES "/generate", proof_body(params, extra)), cases[i].status,
                           cases[i].message);
    }
    artifacts_generate("'seq_len': 64", 1, "");
    artifacts_generate("'seq_len': 60, 'decode': true, 'max_tokens': 4", 1, "");
    expect_proof_error(server_post(START_ROUTE, "{"), 422, "not valid JSON");
    expect_proof_error(server_post(START_ROUTE, proof_body(PREFILL_PARAMS, "'node_count': 0")), 422, "node_count");
    expect_proof_error(server_post(PROOF_ROUTES "/stop", "{'schema': 'decode'}"), 422, "did you mean 'scheme'");
    expect_proof_error(server_get(START_ROUTE), 405, "only POST");
    expect_proof_error(server_get(PROOF_ROUTES "/nothing"), 404, "no route");
    expect_proof_error(server_post(PROOF_ROUTES "/generate", proof_body(PREFILL_PARAMS, nonces_member(100001))), 429,
                       "at most 100000 nonces");
    expect_proof_error(server_post(START_ROUTE, quoted("%*s", (int)(17 * MIB), "{}")), 413, "at most 16");
    server_stop();
}

Test(proof_rounds, the_routes_need_the_flag_and_the_key)
{
    tiny_model_create();
    server_start(0, "tiny");
    expect_proof_error(server_get(PROOF_ROUTES "/status"), 404, "start it with --poc");
    server_stop();
    server_start(0, PROOF_OPTIONS "tiny --api-key secret");
    expect_proof_error(server_get("/api/v1/inference/pow/status"), 401, "API key");
    expect_proof_error(
        server_request("POST", START_ROUTE, "Authorization: Bearer secret", proof_body(DECODE_PARAMS, "")), 422,
        "the decode scheme picks 256");
    server_stop();
    expect_exit(shell_run("minx-serve tiny --port 0 --poc-exclusive"), 2, "go with --poc");
    expect_exit(shell_run("minx-serve tiny --port 0 --poc --poc-callback localhost"), 2, "is not a URL");
    expect_exit(shell_run("minx-serve tiny --port 0 --poc --poc-codebook text.txt"), 2, "text.txt");
    expect_exit(shell_run("minx-serve \"$FIXTURES/models/t5\" --poc --dry-run"), 2, "decoder-only");
}
