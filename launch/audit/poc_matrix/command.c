#include "launch/audit/commands.h"

#include <curl/curl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"
#include "launch/audit/poc_matrix/local_nodes.h"
#include "launch/audit/poc_matrix/markdown.h"
#include "launch/audit/poc_matrix/scenarios.h"
#include "launch/common/output_file.h"

/* Of the completions that are asked for. */
enum { PROBE_CONTEXT = 32 };

typedef struct {
    LocalNodesConfig pair;
    const char *prover, *validator, *listen, *output;
    int64_t seq_len, max_tokens, nonces;
    double patience;
} Settings;

#define AT(member) offsetof(Settings, member)

static const Field options[] = {
    {FIELD("MODEL", FIELD_STRING, AT(pair.model)), .help = "what the two servers that it starts will serve"},
    {FIELD("--output", FIELD_STRING, AT(output)), .default_value = "poc-matrix", .metavar = "FOLDER",
     .help = "where matrix.json and matrix.md go; earlier ones are set aside"},
    {FIELD("--validator-model", FIELD_STRING, AT(pair.validator_model)), .metavar = "MODEL",
     .help = "another copy for the validator (default: MODEL)"},
    {FIELD("--memory-budget", FIELD_SIZE, AT(pair.budget)), .metavar = "SIZE",
     .help = "for each rank of those servers"},
    {FIELD("--poc-codebook", FIELD_STRING, AT(pair.codebook)), .metavar = "FILE", .help = "for those servers"},
    {FIELD("--prover", FIELD_STRING, AT(prover)), .metavar = "URL",
     .help = "in place of MODEL: a running minx-serve --poc, whose key is " API_KEY_VARIABLE},
    {FIELD("--validator", FIELD_STRING, AT(validator)), .metavar = "URL", .help = "a second one, with the same key"},
    {FIELD("--listen", FIELD_STRING, AT(listen)), .default_value = "127.0.0.1:0", .metavar = "HOST:PORT",
     .help = "where callbacks come; a running prover must allow http://HOST:PORT"},
    {FIELD("--seq-len", FIELD_INTEGER, AT(seq_len)), .default_value = "64", .min = 1, .max = 0x1p20, .metavar = "N",
     .help = "positions of a proof's prompt"},
    {FIELD("--max-tokens", FIELD_INTEGER, AT(max_tokens)), .default_value = "32", .min = 1, .max = 0x1p20,
     .metavar = "N", .help = "steps of a decode proof"},
    {FIELD("--nonces", FIELD_INTEGER, AT(nonces)), .default_value = "8", .min = 1, .max = 1000, .metavar = "N",
     .help = "that are validated, for each scheme in each phase of a scenario"},
    {FIELD("--patience", FIELD_REAL, AT(patience)), .default_value = "300", .min = 1, .max = 1e6, .metavar = "SECONDS",
     .help = "how long a phase may take to show progress"},
    {0},
};

static bool settings_check(const Settings *settings, Error *error)
{
    const LocalNodesConfig *pair = &settings->pair;
    if (!pair->model == !settings->prover)
        return FAIL_INPUT(error, "give either a MODEL, or a running server as --prover");
    if (settings->prover && (pair->validator_model || pair->budget || pair->codebook))
        return FAIL_INPUT(error, "--validator-model, --memory-budget and --poc-codebook go with a MODEL");
    return settings->prover || !settings->validator || FAIL_INPUT(error, "--validator goes with --prover");
}

static ProofNode *member_create(Pool *pool, const char *role, const char *url)
{
    ProofNode *member = POOL_NEW(pool, ProofNode, 1);
    size_t size = url ? strlen(url) : 0;
    *member = (ProofNode){role, url ? pool_strndup(pool, url, size - (size && url[size - 1] == '/')) : NULL,
                          getenv(API_KEY_VARIABLE)};
    return member;
}

static bool members_differ(const MatrixSetup *stage, const char *key)
{
    return !json_equal(json_object_get(stage->prover->about, key), json_object_get(stage->validator->about, key));
}

static bool stage_set(const Session *session, const Settings *settings, MatrixSetup *stage, Error *error)
{
    Pool *pool = session->pool;
    ProofNode *prover = member_create(pool, "prover", settings->prover);
    ProofNode *validator =
        settings->prover && !settings->validator ? NULL : member_create(pool, "validator", settings->validator);
    *stage = (MatrixSetup){.pool = pool,
                           .prover = prover,
                           .validator = validator,
                           .seq_len = settings->seq_len,
                           .max_tokens = settings->max_tokens,
                           .nonces = settings->nonces,
                           .patience = settings->patience};
    if (!callback_receiver_open(pool, settings->listen, &stage->inbox, error))
        return false;
    LocalNodesConfig pair = settings->pair;
    pair.validator_model = pair.validator_model ? pair.validator_model : pair.model;
    pair.context = max_i64(PROBE_CONTEXT, settings->seq_len + settings->max_tokens);
    pair.callback = callback_receiver_url(stage->inbox);
    return (pair.model ? local_nodes_start(session, pair, prover, validator, error)
                       : node_identify(pool, prover, error) && (!validator || node_identify(pool, validator, error))) &&
           (!validator || members_differ(stage, "instance") ||
            FAIL_INPUT(error, "the prover and the validator are one server; leave --validator out")) &&
           probe_results_fetch(pool, prover, &stage->idle, error);
}

static const char *cross_describe(Pool *pool, const MatrixSetup *stage)
{
    StringList ways = {0};
    if (!stage->validator)
        return "nothing, as there is no validator";
    if (members_differ(stage, "hardware"))
        return "another device";
    if (members_differ(stage, "kernels"))
        POOL_APPEND(pool, ways.items, ways.count, "other kernels");
    if (members_differ(stage, "layout"))
        POOL_APPEND(pool, ways.items, ways.count, "another layout");
    return pool_format(pool, "%s%s%s, on the same kind of device", ways.count ? ways.items[0] : "a second server alone",
                       ways.count > 1 ? " and " : "", ways.count > 1 ? ways.items[1] : "");
}

static json_t *limits_list(const Settings *settings, const MatrixSetup *stage)
{
    const json_t *about = stage->prover->about;
    const struct {
        bool holds;
        const char *text;
    } limits[] = {
        {true, "Both sides are MINX. Interoperation with Gonka's live network has not been tested."},
        {true, "A sample of each phase's artifacts is validated, and must be equal to the bit."},
        {!json_is_true(json_object_get(about, "codebook_is_the_networks")),
         "The codebook is not the file that the network has frozen."},
        {stage->validator && !members_differ(stage, "hardware"), "No second kind of device took part."},
        {!settings->pair.budget, "Memory is judged only on a server that has a --memory-budget."},
        {true, "Of a server with several ranks, only the first one's memory is seen."},
    };
    json_t *list = json_array();
    for (int i = 0; i < COUNT_OF(limits); i++)
        if (limits[i].holds)
            json_array_append_new(list, json_string(limits[i].text));
    return list;
}

static json_int_t cells_count(const json_t *rows, const char *result)
{
    json_int_t count = 0;
    for (size_t i = 0; i < 2 * json_array_size(rows); i++) {
        const json_t *cell = json_object_get(json_array_get(rows, i / 2), i % 2 ? "cross" : "self");
        count += strcmp(json_string_value(json_object_get(cell, "result")), result) == 0;
    }
    return count;
}

/* A server that names an image has booted from it, and has by now answered. */
static json_t *image_judge(const MatrixSetup *stage)
{
    return json_is_string(json_object_get(stage->prover->about, "image"))
               ? json_pack("{s:s}", "result", "pass")
               : json_pack("{s:s,s:s}", "result", "skipped", "reason", "the prover does not run from the node image");
}

static bool file_add(Pool *pool, const char *path, Text text, Error *error)
{
    const char *aside = NULL;
    return (path_is_absent(path) || file_move_aside(pool, path, &aside, error)) &&
           file_write_atomic(path, text.bytes, text.size, error);
}

static bool matrix_fill(const Session *session, const void *untyped, Error *error)
{
    const Settings *settings = untyped;
    Pool *pool = session->pool;
    MatrixSetup stage;
    signal(SIGPIPE, SIG_IGN);
    ASSERT(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    OutputFile json_file = {"--output", path_join(pool, settings->output, "matrix.json"), OUTPUT_MATRIX_JSON};
    OutputFile sheet_file = {"--output", path_join(pool, settings->output, "matrix.md"), OUTPUT_MATRIX_SHEET};
    if (!settings_check(settings, error) ||
        (path_is_folder(settings->output) &&
         !(output_file_check(json_file, error) && output_file_check(sheet_file, error))) ||
        !stage_set(session, settings, &stage, error) || !folder_create(settings->output, error))
        return false;
    json_t *rows = json_array();
    for (int i = 0; i < SCENARIO_COUNT; i++) {
        log_progress(session->log, false, "scenario %d of %d: %s", i + 1, SCENARIO_COUNT, scenarios[i].title);
        json_array_append_new(rows, scenario_run(&stage, i));
    }
    json_int_t failed = cells_count(rows, "fail");
    json_t *matrix =
        json_own(pool, json_pack("{s:{s:I,s:I,s:I},s:s,s:O,s:O?,s:{s:I,s:I,s:I},s:o,s:o,s:o}", "cells", "passed",
                                 cells_count(rows, "pass"), "failed", failed, "skipped", cells_count(rows, "skipped"),
                                 "cross", cross_describe(pool, &stage), "prover", stage.prover->about, "validator",
                                 stage.validator ? stage.validator->about : NULL, "parameters", "seq_len",
                                 (json_int_t)stage.seq_len, "max_tokens", (json_int_t)stage.max_tokens, "nonces",
                                 (json_int_t)stage.nonces, "scenarios", rows, "image", image_judge(&stage), "limits",
                                 limits_list(settings, &stage)));
    Text sheet = matrix_to_markdown(pool, matrix);
    char *json = pool_format(pool, "%s\n", json_format(pool, matrix, JSON_INDENT(2)));
    if (session->json)
        session_print_json(session, json_incref(matrix));
    else
        session_print_lines(session, sheet);
    return file_add(pool, json_file.path, (Text){json, (int64_t)strlen(json)}, error) &&
           file_add(pool, sheet_file.path, sheet, error) &&
           (!failed || FAIL_RUN(error, "%lld of %d cells failed", (long long)failed, 2 * SCENARIO_COUNT));
}

static bool matrix_run(const Session *session, const void *settings, Error *error)
{
    return session->world->transport ? FAIL_INPUT(error, "poc-matrix starts its own servers; run it without mpirun")
                                     : matrix_fill(session, settings, error);
}

const Program poc_matrix_command = {
    .name = "poc-matrix",
    .usage = "[MODEL] [OPTION]...",
    .summary =
        "Drives two servers through the scenarios of proof of compute, and writes the filled matrix.\n"
        "The validator is on another device if this host has one, and otherwise has other kernels and another layout.",
    .examples = "  minx-audit poc-matrix HuggingFaceTB/SmolLM2-135M-Instruct --memory-budget 1GiB\n"
                "  minx-audit poc-matrix --prover http://gpu:8000 --validator http://cpu:8000 --listen 10.0.0.5:9100\n",
    .options = options,
    .settings_size = sizeof(Settings),
    .run = matrix_run,
};
