#include "launch/audit/poc_matrix/scenarios.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/config/json.h"
#include "core/log.h"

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

#define MIN_PHASE_SECONDS 0.1 /* for which what is off is watched */
enum { POLL_MICROSECONDS = 10000 };

static const char scheme_letters[SCHEME_COUNT] = {'P', 'D'};

typedef struct {
    const MatrixSetup *stage;
    Pool pool;
    InferenceLoad talker;
    bool on[SCHEME_COUNT];
    int64_t mined_before[SCHEME_COUNT]; /* the scenario, which has at most one round of each */
    const char *hashes[SCHEME_COUNT];
    json_t *artifacts[SCHEME_COUNT];
} Play;

/* Takes the reference to `more`. */
static json_t *body_create(const Play *play, const ProofNode *member, ProofScheme scheme, json_t *more)
{
    const MatrixSetup *stage = play->stage;
    json_t *body =
        json_pack("{s:s,s:i,s:s,s:i,s:i,s:I,s:{s:s,s:s,s:I,s:I}}", "block_hash", play->hashes[scheme], "block_height",
                  1, "public_key", "poc-matrix", "node_id", 0, "node_count", 1, "batch_size", (json_int_t)stage->nonces,
                  "params", "model", member->model, "scheme", proof_scheme_names[scheme], "seq_len",
                  (json_int_t)stage->seq_len, "max_tokens", (json_int_t)stage->max_tokens);
    json_object_update_new(body, more);
    return body;
}

static bool scheme_switch(Play *play, ProofScheme scheme, bool on, Error *error)
{
    const ProofNode *prover = play->stage->prover;
    json_t *reply = NULL;
    if (play->on[scheme] == on)
        return true;
    play->on[scheme] = on;
    json_t *body =
        on ? body_create(play, prover, scheme, json_pack("{s:s}", "url", callback_receiver_url(play->stage->inbox)))
           : json_pack("{s:s}", "scheme", proof_scheme_names[scheme]);
    return node_request(&play->pool, prover, on ? PROOF_ROUTE_PREFIX "/init/generate" : PROOF_ROUTE_PREFIX "/stop",
                        body, &reply, error);
}

typedef struct {
    int64_t mined[SCHEME_COUNT];
    bool in_round[SCHEME_COUNT];
    int64_t passes;
} Reading;

static bool reading_take(Play *play, Reading *reading, Error *error)
{
    static const char counter[] = "\nminx_passes_total ";
    json_t *status = NULL;
    Text metrics;
    if (!node_request(&play->pool, play->stage->prover, PROOF_ROUTE_PREFIX "/status", NULL, &status, error) ||
        !node_request_text(&play->pool, play->stage->prover, "/metrics", NULL, &metrics, error))
        return false;
    for (int scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        size_t index = 0;
        json_t *round = NULL;
        reading->mined[scheme] =
            json_integer_value(json_object_get(json_object_get(status, "mined"), proof_scheme_names[scheme]));
        reading->in_round[scheme] = false;
        json_array_foreach (json_object_get(status, "rounds"), index, round)
            if (json_equal(json_object_get(round, "scheme"),
                           json_own(&play->pool, json_string(proof_scheme_names[scheme]))))
                reading->in_round[scheme] = true;
    }
    const char *line = strstr(metrics.bytes, counter);
    reading->passes = line ? strtoll(line + strlen(counter), NULL, 10) : 0;
    return line || FAIL_RUN(error, "the prover's metrics do not count its passes");
}

/* Waits for new artifacts of each scheme that is on, and for new answers if there is inference. */
static bool progress_await(Play *play, Error *error)
{
    double began = clock_seconds();
    int64_t answers = play->talker.talks ? play->talker.answers + PROBE_COUNT : 0;
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        json_t *sample = NULL;
        while (play->on[scheme] && !(sample = callback_receiver_sample(play->stage->inbox, scheme))) {
            if (clock_seconds() > began + play->stage->patience)
                return FAIL_RUN(error, "the %s scheme is on, and too few of its artifacts have come",
                                proof_scheme_names[scheme]);
            usleep(POLL_MICROSECONDS);
        }
        json_array_extend(play->artifacts[scheme], sample);
        json_decref(sample);
    }
    while (!play->talker.failed && (play->talker.answers < answers || clock_seconds() < began + MIN_PHASE_SECONDS)) {
        if (clock_seconds() > began + play->stage->patience)
            return FAIL_RUN(error, "inference makes no progress");
        usleep(POLL_MICROSECONDS);
    }
    return true;
}

/* Inference that is on in two phases in a row goes on through the switch between them. */
static bool phase_play(Play *play, const char *phase, Error *error)
{
    bool talks = strchr(phase, 'I');
    Reading before;
    Reading after;
    inference_load_set(&play->talker, talks && play->talker.talks);
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++)
        if (!scheme_switch(play, scheme, strchr(phase, scheme_letters[scheme]), error))
            return false;
    inference_load_set(&play->talker, talks);
    if (!reading_take(play, &before, error))
        return false;
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        /* Those below may have been begun in the phase before. Of a scheme that is off, even one more is too many. */
        int64_t least = before.mined[scheme] - play->mined_before[scheme] + play->stage->nonces;
        callback_receiver_reset(
            play->stage->inbox, scheme,
            (SampleFilter){play->hashes[scheme], least, play->on[scheme] ? play->stage->nonces : 1});
    }
    if (!progress_await(play, error) || !reading_take(play, &after, error))
        return false;
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        json_t *stray = callback_receiver_sample(play->stage->inbox, scheme);
        bool goes_on = stray || after.in_round[scheme] || after.mined[scheme] != before.mined[scheme];
        json_decref(stray);
        if (goes_on && !play->on[scheme])
            return FAIL_RUN(error, "the %s scheme is off, and makes progress", proof_scheme_names[scheme]);
    }
    return phase[0] || after.passes == before.passes || FAIL_RUN(error, "all is off, and the engine is at work");
}

static bool phases_play(Play *play, const Scenario *scenario, Error *error)
{
    Reading start = {0};
    bool ok = reading_take(play, &start, error);
    memcpy(play->mined_before, start.mined, sizeof start.mined);
    for (const char *const *phase = scenario->phases; ok && *phase; phase++)
        ok = phase_play(play, *phase, error);
    inference_load_set(&play->talker, false);
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++)
        ok &= scheme_switch(play, scheme, false, ok ? error : &(Error){0});
    if (ok && play->talker.failed)
        *error = play->talker.error;
    return ok && !play->talker.failed;
}

typedef struct {
    json_int_t scored, mismatches;
    double distance;
} Findings;

static bool artifacts_validate(Play *play, const ProofNode *judge, ProofScheme scheme, Findings *findings, Error *error)
{
    json_t *artifacts = play->artifacts[scheme];
    json_t *nonces = json_own(&play->pool, json_array());
    json_t *reply = NULL;
    Findings own = {0};
    for (size_t i = 0; i < json_array_size(artifacts); i++)
        json_array_append(nonces, json_object_get(json_array_get(artifacts, i), "nonce"));
    if (!json_array_size(artifacts))
        return true;
    json_t *more = json_pack("{s:O,s:b,s:{s:O},s:{s:b}}", "nonces", nonces, "wait", true, "validation", "artifacts",
                             artifacts, "stat_test", "exact", true);
    if (!node_request(&play->pool, judge, PROOF_ROUTE_PREFIX "/generate", body_create(play, judge, scheme, more),
                      &reply, error))
        return false;
    json_unpack(reply, "{s:I,s:I,s:F}", "n_total", &own.scored, "n_mismatch", &own.mismatches, "max_distance",
                &own.distance);
    *findings = (Findings){findings->scored + own.scored, findings->mismatches + own.mismatches,
                           fmax(findings->distance, own.distance)};
    return own.scored == (json_int_t)json_array_size(artifacts) ||
           FAIL_RUN(error, "the %s could not score every %s artifact", judge->role, proof_scheme_names[scheme]);
}

static bool memory_check(Play *play, const ProofNode *member, Error *error)
{
    json_t *status = NULL;
    if (!node_request(&play->pool, member, PROOF_ROUTE_PREFIX "/status", NULL, &status, error))
        return false;
    const json_t *memory = json_object_get(status, "memory");
    long long budget = json_integer_value(json_object_get(memory, "budget"));
    long long peak = json_integer_value(json_object_get(memory, "peak_bytes"));
    return !budget || peak <= budget ||
           FAIL_RUN(error, "the %s has used %lld bytes, and its budget is %lld", member->role, peak, budget);
}

static bool judge_ask(Play *play, const ProofNode *judge, Findings *findings, Error *error)
{
    ProbeResults answers;
    for (ProofScheme scheme = 0; scheme < SCHEME_COUNT; scheme++)
        if (!artifacts_validate(play, judge, scheme, findings, error))
            return false;
    if (findings->mismatches)
        return FAIL_RUN(error, "%lld of %lld artifacts differ from the %s's", (long long)findings->mismatches,
                        (long long)findings->scored, judge->role);
    /* Those of the scenario were compared with the prover's idle answers. */
    if (play->talker.answers && !probe_results_fetch(&play->pool, judge, &answers, error))
        return false;
    if (play->talker.answers && !probe_results_equal(&answers, &play->stage->idle))
        return FAIL_RUN(error, "the answers differ from the idle %s's", judge->role);
    return memory_check(play, play->stage->prover, error) && memory_check(play, judge, error);
}

/* `played` is why the scenario itself failed, or NULL. */
static json_t *cell_judge(Play *play, const ProofNode *judge, const Error *played)
{
    Findings findings = {0};
    Error error;
    if (!judge)
        return json_pack("{s:s,s:s}", "result", "skipped", "reason", "no validator was given");
    const Error *failure = played ? played : judge_ask(play, judge, &findings, &error) ? NULL : &error;
    return json_pack("{s:s,s:o?,s:I,s:I,s:o,s:I}", "result", failure ? "fail" : "pass", "reason",
                     failure ? json_string_lossy(failure->message) : NULL, "artifacts", findings.scored, "mismatches",
                     findings.mismatches, "max_distance", json_real_or_null(findings.scored ? findings.distance : NAN),
                     "answers", (json_int_t)play->talker.answers);
}

json_t *scenario_run(const MatrixSetup *stage, int index)
{
    Play play = {.stage = stage, .talker = {stage->prover, &stage->idle}};
    Error error;
    for (int scheme = 0; scheme < SCHEME_COUNT; scheme++) {
        play.hashes[scheme] = pool_format(stage->pool, "scenario-%d-%s", index + 1, proof_scheme_names[scheme]);
        play.artifacts[scheme] = json_own(&play.pool, json_array());
    }
    const Error *played = phases_play(&play, &scenarios[index], &error) ? NULL : &error;
    json_t *row = json_pack("{s:i,s:s}", "number", index + 1, "scenario", scenarios[index].title);
    json_object_set_new(row, "self", cell_judge(&play, stage->prover, played));
    json_object_set_new(row, "cross", cell_judge(&play, stage->validator, played));
    pool_free(&play.pool);
    return row;
}
