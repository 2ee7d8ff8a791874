/* minx-audit probe: finds out how a GPU's tensor cores, and cuBLASLt on them, accumulate. */
#include "launch/audit/commands.h"

#include "core/config/json.h"
#include "launch/audit/probe/probe.h"
#include "models/weights/checkpoint/provenance.h"

typedef enum {
    PROBE_BOTH,
    PROBE_MMA,
    PROBE_CUBLAS,
} ProbeChoice;

static const char *const probe_names[] = {"both", "mma", "cublas", NULL};

typedef struct {
    ProbeChoice only;
    bool tiny;
} Settings;

/* Each probe's rows go into `report`, under its name. */
static bool probes_run(const Session *session, const Settings *settings, json_t *report, Error *error)
{
    Backend *backend = session->backend;
    if (!backend->probes)
        return FAIL_INPUT(error, "the probes need a GPU; --device cuda says why there is none");
    const TensorCoreAdder *adder = adder_of_capability(backend->probes->capability(backend));
    ProbeRun mma = {.session = session, .adder = adder, .tiny = settings->tiny, .rows = json_array()};
    ProbeRun cublas = {.session = session, .adder = adder, .tiny = settings->tiny, .rows = json_array()};
    json_object_update_new(report,
                           json_pack("{s:s,s:o,s:o}", "adder", adder->name, "mma", mma.rows, "cublas", cublas.rows));
    if (!session->json)
        session_print(session, "cuda is %s, with %s\n", backend->gpu_model, backend->libraries);
    if ((settings->only != PROBE_CUBLAS && !mma_probe(&mma, error)) ||
        (settings->only != PROBE_MMA && !cublas_probe(&cublas, error)))
        return false;
    if (mma.failures)
        return FAIL_RUN(error, "mma differs from the model of the %s adder in %d of %zu classes", adder->name,
                        mma.failures, json_array_size(mma.rows));
    return !cublas.failures ||
           FAIL_RUN(error, "cuBLASLt without split-K does not give the chain's bits in %d of %zu matmuls",
                    cublas.failures, 2 * json_array_size(cublas.rows));
}

static bool probes_audit(const Session *session, const void *settings, Error *error)
{
    json_t *report = json_own(session->pool, json_object());
    bool passed = world_all_ok(session->world, probes_run(session, settings, report, error), error);
    if (session->json && json_object_size(report)) {
        json_object_update_new(report, json_pack("{s:b,s:o}", "passed", passed, "hardware",
                                                 provenance_hardware(session->world, session->backend)));
        session_print_json(session, json_incref(report));
    }
    return passed;
}

static const Field options[] = {
    {FIELD("--only", FIELD_CHOICE, offsetof(Settings, only)), .choices = probe_names, .metavar = "PROBE",
     .help = "the probe to run"},
    {FIELD("--tiny", FIELD_BOOLEAN, offsetof(Settings, tiny)), .help = "tiny shapes, for a rehearsal"},
    {0},
};

const Program probe_command = {
    .name = "probe",
    .usage = "[OPTION]...",
    .summary =
        "Finds out how a GPU's tensor cores add.\n"
        "It compares the mma instruction with MINX's model of it, and cuBLASLt without split-K with a plain chain of\n"
        "mma instructions at the recipes' shapes, both bit for bit.",
    .examples = "  minx-audit probe\n"
                "  minx-audit probe --only mma --json\n",
    .options = options,
    .settings_size = sizeof(Settings),
    .needs_device = true,
    .run = probes_audit,
};
