#include "launch/audit/poc_matrix/scenarios.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/config/json.h"
#include "core/log.h"
#include "core/text.h"

const Scenario scenarios[SCENARIO_COUNT] = {
    {"P", {"P"}},
    {"P and I", {"PI"}},
    {"D", {"D"}},
    {"D and I", {"DI"}},
    {"P and D", {"PD"}},
    {"P, D and I", {"PDI"}},
    {"I alone", {"I"}},
    {"Idle (a baseline: nothing is proved or asked)", {""}},
    {"P on, P off; no inference meanwhile", {"P", ""}},
    {"P on, P off; inference meanwhile", {"I", "PI", "I"}},
    {"D on, D off, then I", {"D", "", "I"}},
    {"D on, D off; no inference after", {"D", ""}},
    {"D used and stopped, then P on", {"D", "", "P"}},
    {"P on, then D on", {"P", "PD"}},
    {"D on, then P on", {"D", "PD"}},
    {"Both on, D off; P goes on", {"PD", "P"}},
    {"Both on, P off; D goes on", {"PD", "D"}},
    {"I, P on, P off, I", {"I", "P", "", "I"}},
    {"I, D on, D off, I", {"I", "D", "", "I"}},
};

/* Every phase lasts at least this long, so that what is off has time to show that it is not. */
#define MIN_PHASE_SECONDS 0.1

enum { POLL_MICROSECONDS = 10000 };

static const char scheme_letters[SCHEME_COUNT] = {'P', 'D'};

/* The state of one scenario. It has at most one round of each scheme. */
typedef struct {
    const MatrixSetup *setup;
    Pool pool;
    InferenceLoad load;
    bool is_on[SCHEME_COUNT];
    int64_t mined_at_start[SCHEME_COUNT];
    const char *block_hashes[SCHEME_COUNT]; /* unique, so that late callbacks of other scenarios are ignored */
    json_t *artifacts[SCHEME_COUNT];        /* the samples of all phases */
} ScenarioRun;

/* Returns the body of a proof request, with the members of `extra`, whose reference it steals. */
static json_t *proof_body(const ScenarioRun *run, const ProofNode *node, ProofScheme scheme, json_t *extra)
{
    const MatrixSetup *setup = run->setup;
    json_t *params = json_pack("{s:s,s:s,s:I,s:I}", "model", node->model, "scheme", proof_scheme_names[scheme],
                               "seq_len", (json_int_t)setup->seq_len, "max_tokens", (json_int_t)setup->max_tokens);
    json_t *body = json_pack("{s:s,s:i,s:s,s:i,s:i,s:I,s:o}", "block_hash", run->block_hashes[scheme], "block_height",
                             1, "public_key", "poc-matrix", "node_id", 0, "node_count", 1, "batch_size",
                             (json_int_t)setup->nonces, "params", params);
    json_object_update_new(body, extra);
    return body;
}

/* Starts or stops a scheme's round, unless it is already in that state. */
static bool round_switch(ScenarioRun *run, ProofScheme scheme, bool on, Error *error)
{
    const ProofNode *prover = run->setup->prover;
    json_t *response = NULL;
    if (run->is_on[scheme] == on)
        return true;
    run->is_on[scheme] = on;
    if (!on) {
        json_t *body = json_pack("{s:s}", "scheme", proof_scheme_names[scheme]);
        return node_request(&run->pool, prover, PROOF_ROUTE_PREFIX "/stop", body, &response, error);
    }
    json_t *callback = json_pack("{s:s}", "url", callback_receiver_url(run->setup->receiver));
    json_t *body = proof_body(run, prover, scheme, callback);
    return node_request(&run->pool, prover, PROOF_ROUTE_PREFIX "/init/generate", body, &response, error);
}

/* What the prover's /status and /metrics say at one moment. */
typedef struct {
    int64_t mined[SCHEME_COUNT];
    bool in_round[SCHEME_COUNT];
    int64_t engine_steps;
} ProverStatus;

static bool rounds_include(const json_t *rounds, const char *scheme)
{
    for (size_t i = 0; i < json_array_size(rounds); i++)
        if (text_equal(json_string_text(json_object_get(json_array_get(rounds, i), "scheme")), text_of(scheme)))
            return true;
    return false;
}

static bool prover_status_fetch(ScenarioRun *run, ProverStatus *status, Error *error)
{
    static const char steps_metric[] = "\nminx_passes_total ";
    const ProofNode *prover = run->setup->prover;
    json_t *json = NULL;
    Text metrics;
    if (!node_request(&run->pool, prover, PROOF_ROUTE_PREFIX "/status", NULL, &json, error) ||
        !node_request_text(&run->pool, prover, "/metrics", NULL, &metrics, error))
        return false;
    for (int scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        const char *name = proof_scheme_names[scheme];
        status->mined[scheme] = json_integer_value(json_object_get(json_object_get(json, "mined"), name));
        status->in_round[scheme] = rounds_include(json_object_get(json, "rounds"), name);
    }
    const char *line = strstr(metrics.bytes, steps_metric);
    if (!line)
        return FAIL_RUN(error, "the prover's metrics do not count its engine steps");
    status->engine_steps = strtoll(line + strlen(steps_metric), NULL, 10);
    return true;
}

/* Waits for a scheme's sample, and adds it to the scenario's artifacts. */
static bool sample_await(ScenarioRun *run, ProofScheme scheme, double deadline, Error *error)
{
    while (true) {
        json_t *sample = callback_receiver_sample(run->setup->receiver, scheme);
        if (sample) {
            json_array_extend(run->artifacts[scheme], sample);
            json_decref(sample);
            return true;
        }
        if (clock_seconds() > deadline)
            return FAIL_RUN(error, "the %s scheme is on, and too few of its artifacts have come",
                            proof_scheme_names[scheme]);
        usleep(POLL_MICROSECONDS);
    }
}

/* Waits for new artifacts of each scheme that is on, and for a new response to each probe if inference is on. */
static bool progress_await(ScenarioRun *run, Error *error)
{
    const InferenceLoad *load = &run->load;
    double start = clock_seconds();
    double deadline = start + run->setup->patience;
    int64_t responses = load->is_running ? load->responses + PROBE_COUNT : 0;
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++)
        if (run->is_on[scheme] && !sample_await(run, scheme, deadline, error))
            return false;
    while (!load->failed && (load->responses < responses || clock_seconds() < start + MIN_PHASE_SECONDS)) {
        if (clock_seconds() > deadline)
            return FAIL_RUN(error, "inference makes no progress");
        usleep(POLL_MICROSECONDS);
    }
    return true;
}

/* Inference that is on in two phases in a row goes on through the switch between them. */
static bool phase_enter(ScenarioRun *run, const char *phase, Error *error)
{
    bool has_inference = strchr(phase, 'I') != NULL;
    if (!has_inference)
        inference_load_set(&run->load, false);
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++)
        if (!round_switch(run, scheme, strchr(phase, scheme_letters[scheme]) != NULL, error))
            return false;
    inference_load_set(&run->load, has_inference);
    return true;
}

static void samples_reset(ScenarioRun *run, const ProverStatus *status)
{
    int64_t batch_size = run->setup->nonces;
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        SampleFilter filter = {
            .block_hash = run->block_hashes[scheme],
            /* Lower nonces may have been submitted in the phase before. */
            .min_nonce = status->mined[scheme] - run->mined_at_start[scheme] + batch_size,
            /* For a scheme that is off, even one artifact is too many. */
            .count = run->is_on[scheme] ? run->setup->nonces : 1,
        };
        callback_receiver_reset(run->setup->receiver, scheme, filter);
    }
}

static bool scheme_made_progress(const ScenarioRun *run, ProofScheme scheme, const ProverStatus *before,
                                 const ProverStatus *after)
{
    json_t *sample = callback_receiver_sample(run->setup->receiver, scheme);
    bool has_artifacts = sample != NULL;
    json_decref(sample);
    return has_artifacts || after->in_round[scheme] || after->mined[scheme] != before->mined[scheme];
}

static bool phase_run(ScenarioRun *run, const char *phase, Error *error)
{
    ProverStatus before;
    ProverStatus after;
    if (!phase_enter(run, phase, error) || !prover_status_fetch(run, &before, error))
        return false;
    samples_reset(run, &before);
    if (!progress_await(run, error) || !prover_status_fetch(run, &after, error))
        return false;
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++)
        if (!run->is_on[scheme] && scheme_made_progress(run, scheme, &before, &after))
            return FAIL_RUN(error, "the %s scheme is off, and makes progress", proof_scheme_names[scheme]);
    if (!phase[0] && after.engine_steps != before.engine_steps)
        return FAIL_RUN(error, "all is off, and the engine is at work");
    return true;
}

/* Runs the phases, and then switches everything off, after a failure too. The first error is kept. */
static bool phases_run(ScenarioRun *run, const Scenario *scenario, Error *error)
{
    ProverStatus start = {0};
    bool ok = prover_status_fetch(run, &start, error);
    memcpy(run->mined_at_start, start.mined, sizeof start.mined);
    for (int i = 0; ok && scenario->phases[i]; i++)
        ok = phase_run(run, scenario->phases[i], error);
    inference_load_set(&run->load, false);
    Error later_error;
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++)
        if (!round_switch(run, scheme, false, ok ? error : &later_error))
            ok = false;
    if (ok && run->load.failed) {
        *error = run->load.error;
        return false;
    }
    return ok;
}

/* What the checking node has found, over both schemes. */
typedef struct {
    json_int_t scored, mismatches;
    double max_distance;
} ValidationTotals;

static bool artifacts_validate(ScenarioRun *run, const ProofNode *checker, ProofScheme scheme, ValidationTotals *totals,
                               Error *error)
{
    json_t *artifacts = run->artifacts[scheme];
    if (!json_array_size(artifacts))
        return true;
    json_t *nonces = json_own(&run->pool, json_array());
    for (size_t i = 0; i < json_array_size(artifacts); i++)
        json_array_append(nonces, json_object_get(json_array_get(artifacts, i), "nonce"));
    json_t *validation = json_pack("{s:O,s:b,s:{s:O},s:{s:b}}", "nonces", nonces, "wait", true, "validation",
                                   "artifacts", artifacts, "stat_test", "exact", true);
    json_t *body = proof_body(run, checker, scheme, validation);
    json_t *result = NULL;
    if (!node_request(&run->pool, checker, PROOF_ROUTE_PREFIX "/generate", body, &result, error))
        return false;
    ValidationTotals found = {0};
    json_unpack(result, "{s:I,s:I,s:F}", "n_total", &found.scored, "n_mismatch", &found.mismatches, "max_distance",
                &found.max_distance);
    totals->scored += found.scored;
    totals->mismatches += found.mismatches;
    totals->max_distance = fmax(totals->max_distance, found.max_distance);
    if (found.scored != (json_int_t)json_array_size(artifacts))
        return FAIL_RUN(error, "the %s could not score every %s artifact", checker->role, proof_scheme_names[scheme]);
    return true;
}

/* The scenario's responses were equal to the idle prover's, so it is enough to compare those with the checker's. */
static bool responses_check(ScenarioRun *run, const ProofNode *checker, Error *error)
{
    ProbeResults results;
    if (!run->load.responses)
        return true;
    if (!probe_results_fetch(&run->pool, checker, &results, error))
        return false;
    if (!probe_results_equal(&results, &run->setup->idle_results))
        return FAIL_RUN(error, "the answers differ from the idle %s's", checker->role);
    return true;
}

static bool memory_check(ScenarioRun *run, const ProofNode *node, Error *error)
{
    json_t *status = NULL;
    if (!node_request(&run->pool, node, PROOF_ROUTE_PREFIX "/status", NULL, &status, error))
        return false;
    const json_t *memory = json_object_get(status, "memory");
    long long budget = json_integer_value(json_object_get(memory, "budget"));
    long long peak = json_integer_value(json_object_get(memory, "peak_bytes"));
    if (budget && peak > budget)
        return FAIL_RUN(error, "the %s has used %lld bytes, and its budget is %lld", node->role, peak, budget);
    return true;
}

static bool cell_check(ScenarioRun *run, const ProofNode *checker, ValidationTotals *totals, Error *error)
{
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++)
        if (!artifacts_validate(run, checker, scheme, totals, error))
            return false;
    if (totals->mismatches)
        return FAIL_RUN(error, "%lld of %lld artifacts differ from the %s's", (long long)totals->mismatches,
                        (long long)totals->scored, checker->role);
    return responses_check(run, checker, error) && memory_check(run, run->setup->prover, error) &&
           memory_check(run, checker, error);
}

/* Returns the cell that `checker` decides. `scenario_error` is why the scenario itself failed, or NULL. */
static json_t *cell_json(ScenarioRun *run, const ProofNode *checker, const Error *scenario_error)
{
    if (!checker)
        return json_pack("{s:s,s:s}", "result", "skipped", "reason", "no validator was given");
    ValidationTotals totals = {0};
    Error error;
    const Error *failure = scenario_error;
    if (!failure && !cell_check(run, checker, &totals, &error))
        failure = &error;
    json_t *cell = json_object();
    json_object_set_new(cell, "result", json_string(failure ? "fail" : "pass"));
    json_object_set_new(cell, "reason", failure ? json_string_lossy(failure->message) : json_null());
    json_object_set_new(cell, "artifacts", json_integer(totals.scored));
    json_object_set_new(cell, "mismatches", json_integer(totals.mismatches));
    json_object_set_new(cell, "max_distance", json_real_or_null(totals.scored ? totals.max_distance : NAN));
    json_object_set_new(cell, "answers", json_integer(run->load.responses));
    return cell;
}

json_t *scenario_run(const MatrixSetup *setup, int index)
{
    ScenarioRun run = {.setup = setup, .load = {.node = setup->prover, .expected = &setup->idle_results}};
    for (int scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        run.block_hashes[scheme] = pool_format(setup->pool, "scenario-%d-%s", index + 1, proof_scheme_names[scheme]);
        run.artifacts[scheme] = json_own(&run.pool, json_array());
    }
    Error error;
    const Error *scenario_error = phases_run(&run, &scenarios[index], &error) ? NULL : &error;
    json_t *row = json_pack("{s:i,s:s}", "number", index + 1, "scenario", scenarios[index].title);
    json_object_set_new(row, "self", cell_json(&run, setup->prover, scenario_error));
    json_object_set_new(row, "cross", cell_json(&run, setup->validator, scenario_error));
    pool_free(&run.pool);
    return row;
}
