/* minx-audit verify: its options, its output, and the check of a container. */
#include "launch/audit/commands.h"

#include "core/config/json.h"
#include "launch/audit/common/output.h"
#include "launch/audit/run_reader/tensor_reader.h"
#include "launch/audit/verify/verifier.h"
#include "launch/common/phrases.h"
#include "models/weights/container/container.h"

typedef struct {
    const char *path;
} VerifySettings;

static json_t *fault_json(const VerifyFault *fault)
{
    return json_pack("{s:o,s:o?,s:o?,s:o?,s:o}", "file", json_string_lossy(fault->file), "key",
                     fault->key ? json_string_lossy(fault->key) : NULL, "step", step_json(fault->step), "last_step",
                     step_json(fault->last_step), "message", json_string_lossy(fault->message));
}

static void json_print(const Session *session, const Verifier *verifier)
{
    const RunReader *run = verifier->run;
    json_t *faults = json_array();
    json_t *checkpoints = json_array();
    for (int i = 0; i < verifier->listed_faults; i++)
        json_array_append_new(faults, fault_json(&verifier->faults[i]));
    for (const RunCheckpoint *checkpoint = run->checkpoints; checkpoint < run->checkpoints + run->count; checkpoint++) {
        json_array_append_new(checkpoints,
                              json_pack("{s:I,s:O?,s:s?}", "step", (json_int_t)checkpoint->step, "fingerprint",
                                        json_object_get(checkpoint->manifest, "fingerprint"), "manifest_sha256",
                                        checkpoint->digest.hex[0] ? checkpoint->digest.hex : NULL));
    }
    json_t *json = json_pack("{s:o,s:s,s:b,s:I,s:o,s:o,s:o,s:I,s:I,s:I}", "path", json_string_lossy(run->path), "kind",
                             run->is_run ? "run" : "checkpoint", "passed", !verifier->fault_count, "fault_count",
                             (json_int_t)verifier->fault_count, "faults", faults, "notes", names_json(verifier->notes),
                             "checkpoints", checkpoints, "files", (json_int_t)verifier->files, "bytes",
                             (json_int_t)verifier->bytes, "steps", (json_int_t)verifier->steps);
    session_print_json(session, coverage_add_to_json(&verifier->coverage, json));
}

static void text_print(const Session *session, const Verifier *verifier)
{
    const RunReader *run = verifier->run;
    for (int i = 0; i < verifier->listed_faults; i++)
        line_print(session, "Fault: %s", verifier->faults[i].message);
    if (verifier->fault_count > verifier->listed_faults)
        line_print(session, "And %s more.", number_format_count(verifier->fault_count - verifier->listed_faults).text);
    notes_print(session, verifier->notes);
    const char *steps = pool_format(session->pool, " and the metrics of %s step%s",
                                    number_format_count(verifier->steps).text, plural(verifier->steps));
    line_print(session, "Checked %d checkpoint%s%s, %s in all%s", verifier->checkpoints, plural(verifier->checkpoints),
               run->is_run ? steps : "", number_format_size(verifier->bytes).text,
               verifier->fault_count ? "." : ": no fault.");
    const RunCheckpoint *latest = run_reader_latest(run);
    if (latest && !verifier->fault_count)
        line_print(session, "The manifest of step %lld has the SHA-256 %s", (long long)latest->step,
                   latest->digest.hex);
    coverage_print(session, &verifier->coverage);
}

static void container_pass_print(const Session *session, const Container *container, const Coverage *coverage)
{
    int64_t bytes = 0;
    for (int i = 0; i < container->file_count; i++)
        bytes += container->files[i].bytes;
    if (session->json) {
        json_t *json = json_pack("{s:o,s:s,s:b,s:i,s:[],s:s,s:I}", "path", json_string_lossy(container->folder), "kind",
                                 "container", "passed", true, "fault_count", 0, "faults", "index_sha256",
                                 container->digest.hex, "bytes", (json_int_t)bytes);
        session_print_json(session, coverage_add_to_json(coverage, json));
        return;
    }
    line_print(session, "Checked %d tensors, %s in all: no fault. The index has the digest %s", container->tensor_count,
               number_format_size(bytes).text, container->digest.hex);
    coverage_print(session, coverage);
}

/* As text, the fault itself is the command's error. */
static void container_fault_print(const Session *session, const VerifyFault *fault, const Coverage *coverage)
{
    if (!session->json) {
        coverage_print(session, coverage);
        return;
    }
    json_t *json =
        json_pack("{s:o,s:s,s:b,s:i,s:[o],s:n,s:n}", "path", json_string_lossy(fault->file), "kind", "container",
                  "passed", false, "fault_count", 1, "faults", fault_json(fault), "index_sha256", "bytes");
    session_print_json(session, coverage_add_to_json(coverage, json));
}

/* Unlike the check of a run, this stops at the first fault. */
static bool verify_container(const Session *session, const char *path, Error *error)
{
    Pool *pool = session->pool;
    Container *container = POOL_NEW(pool, Container, 1);
    bool passed =
        container_open(pool, path, container, error) && container_verify(session->log, container, VERIFY_ALWAYS, error);
    if (!passed && format_is_newer(pool, path_join(pool, path, CONTAINER_INDEX), CONTAINER_FORMAT_VERSION))
        return false;
    Coverage coverage = {pool};
    if (passed)
        coverage_add_proved(&coverage, "every byte of the tensors and the assets has the digest in the index");
    else
        coverage_add_unchecked(&coverage, "whatever follows the first fault");
    coverage_add_unchecked(&coverage,
                           "where the weights come from: a forger can restore every digest, so `diff` them with a run");
    if (passed) {
        container_pass_print(session, container, &coverage);
        return true;
    }
    container_fault_print(session, &(VerifyFault){.file = path, .message = error->message}, &coverage);
    error->kind = ERROR_FAILED;
    return false;
}

static bool verify_on_rank_zero(const Session *session, const void *raw_settings, Error *error)
{
    const VerifySettings *settings = raw_settings;
    if (path_is_container(settings->path))
        return verify_container(session, settings->path, error);
    RunReader run;
    Verifier verifier = {.pool = session->pool, .log = session->log, .run = &run, .coverage = {session->pool}};
    if (!run_reader_open(session->pool, settings->path, &run, error) ||
        !host_backend_open(session->pool, session->world->threads, &verifier.host, error))
        return false;
    verify_all(&verifier);
    if (session->json)
        json_print(session, &verifier);
    else
        text_print(session, &verifier);
    return !verifier.fault_count ||
           FAIL_RUN(error, "%s has %s fault%s", settings->path, number_format_count(verifier.fault_count).text,
                    plural(verifier.fault_count));
}

static bool verify_run(const Session *session, const void *settings, Error *error)
{
    return run_on_rank_zero(session, settings, verify_on_rank_zero, error);
}

static const Field options[] = {
    {FIELD("PATH", FIELD_STRING, offsetof(VerifySettings, path)), .required = true,
     .help = "a run's folder, a checkpoint or a container"},
    {0},
};

const Program verify_command = {
    .name = "verify",
    .usage = "PATH [OPTION]...",
    .summary = "Checks every byte of a checkpoint, a run or a container, and lists all faults.\n"
               "It checks files against their digests, tensors against their fingerprint, each checkpoint against its\n"
               "parent, and the metrics against the recipe and the checkpoints. It needs no data and trains nothing.",
    .examples = "  minx-audit verify runs/demo\n"
                "  minx-audit verify runs/demo/checkpoints/step-00000500 --json\n",
    .options = options,
    .settings_size = sizeof(VerifySettings),
    .run = verify_run,
};
