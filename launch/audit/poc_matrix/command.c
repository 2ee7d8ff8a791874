/* minx-audit poc-matrix: an acceptance test for a node that gives proofs of compute. It takes a prover through
 * scenarios in which the two schemes and inference are switched on and off. Each scenario is a row of the matrix, with
 * two cells: one is validated by the prover itself, and the other by a second server. */
#include "launch/audit/commands.h"

#include <curl/curl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"
#include "launch/audit/poc_matrix/local_nodes.h"
#include "launch/audit/poc_matrix/markdown.h"
#include "launch/audit/poc_matrix/report.h"
#include "launch/common/output_file.h"

typedef struct {
    LocalNodesConfig local;
    const char *prover, *validator, *listen, *output;
    int64_t seq_len, max_tokens, nonces;
    double patience;
} MatrixSettings;

#define AT(member) offsetof(MatrixSettings, member)

static const Field options[] = {
    {FIELD("MODEL", FIELD_STRING, AT(local.model)), .help = "the model for the two servers that it starts"},
    {FIELD("--output", FIELD_STRING, AT(output)), .default_value = "poc-matrix", .metavar = "FOLDER",
     .help = "where matrix.json and matrix.md go; earlier ones are set aside"},
    {FIELD("--validator-model", FIELD_STRING, AT(local.validator_model)), .metavar = "MODEL",
     .help = "another copy for the validator (default: MODEL)"},
    {FIELD("--memory-budget", FIELD_SIZE, AT(local.memory_budget)), .metavar = "SIZE",
     .help = "the memory budget for each rank of those servers"},
    {FIELD("--poc-codebook", FIELD_STRING, AT(local.codebook)), .metavar = "FILE",
     .help = "the codebook for those servers"},
    {FIELD("--prover", FIELD_STRING, AT(prover)), .metavar = "URL",
     .help = "in place of MODEL: a running minx-serve --poc, whose key is " API_KEY_VARIABLE},
    {FIELD("--validator", FIELD_STRING, AT(validator)), .metavar = "URL",
     .help = "a second running server, with the same key"},
    {FIELD("--listen", FIELD_STRING, AT(listen)), .default_value = "127.0.0.1:0", .metavar = "HOST:PORT",
     .help = "where it receives callbacks; a running prover must allow http://HOST:PORT"},
    {FIELD("--seq-len", FIELD_INTEGER, AT(seq_len)), .default_value = "64", .min = 1, .max = 0x1p20, .metavar = "N",
     .help = "the length of a proof's prompt"},
    {FIELD("--max-tokens", FIELD_INTEGER, AT(max_tokens)), .default_value = "32", .min = 1, .max = 0x1p20,
     .metavar = "N", .help = "the steps of a decode proof"},
    {FIELD("--nonces", FIELD_INTEGER, AT(nonces)), .default_value = "8", .min = 1, .max = 1000, .metavar = "N",
     .help = "the nonces to validate, for each scheme in each phase of a scenario"},
    {FIELD("--patience", FIELD_REAL, AT(patience)), .default_value = "300", .min = 1, .max = 1e6, .metavar = "SECONDS",
     .help = "how long a phase may take to show progress"},
    {0},
};

static bool settings_check(const MatrixSettings *settings, Error *error)
{
    const LocalNodesConfig *local = &settings->local;
    if ((local->model != NULL) == (settings->prover != NULL))
        return FAIL_INPUT(error, "give either a MODEL, or a running server as --prover");
    if (settings->prover && (local->validator_model || local->memory_budget || local->codebook))
        return FAIL_INPUT(error, "--validator-model, --memory-budget and --poc-codebook go with a MODEL");
    if (settings->validator && !settings->prover)
        return FAIL_INPUT(error, "--validator goes with --prover");
    return true;
}

/* Starts the two servers, or connects to those that are running. */
static bool nodes_open(const Session *session, const MatrixSettings *settings, MatrixSetup *setup, Error *error)
{
    Pool *pool = session->pool;
    ProofNode *prover = POOL_NEW(pool, ProofNode, 1);
    ProofNode *validator = POOL_NEW(pool, ProofNode, 1);
    prover->role = "prover";
    validator->role = "validator";
    setup->prover = prover;
    if (settings->prover) {
        if (!node_connect(pool, prover, settings->prover, error))
            return false;
        if (!settings->validator)
            return true;
        setup->validator = validator;
        return node_connect(pool, validator, settings->validator, error);
    }
    LocalNodesConfig config = settings->local;
    if (!config.validator_model)
        config.validator_model = config.model;
    config.max_model_len = max_i64(PROBE_CONTEXT, settings->seq_len + settings->max_tokens);
    config.callback_url = callback_receiver_url(setup->receiver);
    setup->validator = validator;
    return local_nodes_start(session, config, prover, validator, error);
}

static bool setup_open(const Session *session, const MatrixSettings *settings, MatrixSetup *setup, Error *error)
{
    *setup = (MatrixSetup){
        .pool = session->pool,
        .seq_len = settings->seq_len,
        .max_tokens = settings->max_tokens,
        .nonces = settings->nonces,
        .patience = settings->patience,
    };
    if (!callback_receiver_open(session->pool, settings->listen, &setup->receiver, error) ||
        !nodes_open(session, settings, setup, error))
        return false;
    if (setup->validator && !nodes_differ(setup->prover, setup->validator, "instance"))
        return FAIL_INPUT(error, "the prover and the validator are one server; leave --validator out");
    return probe_results_fetch(session->pool, setup->prover, &setup->idle_results, error);
}

/* An earlier file at the path is moved aside. */
static bool output_write(Pool *pool, const char *path, Text text, Error *error)
{
    const char *aside = NULL;
    if (!path_is_absent(path) && !file_move_aside(pool, path, &aside, error))
        return false;
    return file_write_atomic(path, text.bytes, text.size, error);
}

static json_t *scenarios_run_all(const Session *session, const MatrixSetup *setup)
{
    json_t *rows = json_array();
    for (int i = 0; i < SCENARIO_COUNT; i++) {
        log_progress(session->log, false, "scenario %d of %d: %s", i + 1, SCENARIO_COUNT, scenarios[i].title);
        json_array_append_new(rows, scenario_run(setup, i));
    }
    return rows;
}

static bool matrix_run(const Session *session, const void *untyped, Error *error)
{
    const MatrixSettings *settings = untyped;
    Pool *pool = session->pool;
    if (session->world->transport)
        return FAIL_INPUT(error, "poc-matrix starts its own servers; run it without mpirun");
    if (!settings_check(settings, error))
        return false;
    OutputFile json_file = {"--output", path_join(pool, settings->output, "matrix.json"), OUTPUT_MATRIX_JSON};
    OutputFile markdown_file = {"--output", path_join(pool, settings->output, "matrix.md"), OUTPUT_MATRIX_SHEET};
    if (path_is_folder(settings->output) &&
        (!output_file_check(json_file, error) || !output_file_check(markdown_file, error)))
        return false;
    signal(SIGPIPE, SIG_IGN);
    ASSERT(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    MatrixSetup setup;
    if (!setup_open(session, settings, &setup, error) || !folder_create(settings->output, error))
        return false;

    json_t *rows = scenarios_run_all(session, &setup);
    long long failed = matrix_count_cells(rows, "fail");
    json_t *matrix = matrix_report(pool, &setup, rows, settings->local.memory_budget != 0);
    Text markdown = matrix_to_markdown(pool, matrix);
    Text json = text_of(pool_format(pool, "%s\n", json_format(pool, matrix, JSON_INDENT(2))));
    if (session->json)
        session_print_json(session, json_incref(matrix));
    else
        session_print_lines(session, markdown);
    if (!output_write(pool, json_file.path, json, error) || !output_write(pool, markdown_file.path, markdown, error))
        return false;
    if (failed)
        return FAIL_RUN(error, "%lld of %d cells failed", failed, 2 * SCENARIO_COUNT);
    return true;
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
    .settings_size = sizeof(MatrixSettings),
    .run = matrix_run,
};
