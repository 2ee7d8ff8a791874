/* minx-audit kernels: compares each backend's kernels with the reference. */
#include "launch/audit/commands.h"

#include <math.h>

#include "core/config/json.h"
#include "kernels/check/check.h"
#include "models/weights/checkpoint/provenance.h"

typedef struct {
    int64_t cases;
    bool isolate;
} Settings;

/* The table has a column for each backend in each numerics. */
typedef struct {
    Backend *backend;
    bool fast;
} TableColumn;

typedef struct {
    const Session *session;
    const Settings *settings;
    TableColumn *columns;
    int column_count;
    json_t *checks;
    Error first_failure;
} KernelAudit;

static void backend_release(void *backend)
{
    backend_close(backend);
}

static void column_add(KernelAudit *audit, Backend *backend, bool fast)
{
    POOL_APPEND(audit->session->pool, audit->columns, audit->column_count, ((TableColumn){backend, fast}));
}

/* Adds the session's backend, and unless the user chose one, every instruction set that this processor has. */
static void columns_find(KernelAudit *audit)
{
    const Session *session = audit->session;
    Backend *own = session->backend;
    bool chosen = session->devices.device == DEVICE_CUDA || session->devices.kernels != KERNELS_AUTO;
    column_add(audit, own, false);
    if (backend_has_fast(own))
        column_add(audit, own, true);
    else if (backend_is_gpu(own))
        log_notice(session->log, "fast numerics are not checked, since %s", own->fast_unavailable_reason);
    for (KernelChoice set = KERNELS_NEON; !chosen && set > KERNELS_REFERENCE; set--) {
        Backend *other = NULL;
        Error absent;
        if (kernel_set_names[set] == own->kernels_name || !backend_open(set, session->world->threads, &other, &absent))
            continue;
        pool_defer(session->pool, backend_release, other);
        column_add(audit, other, false);
    }
}

static const char *numerics_of(TableColumn column)
{
    return column.fast ? "fast" : "exact";
}

static const char *verdict_of(const KernelReport *report)
{
    if (report->failure[0])
        return "differs";
    return report->worst > 0.0 ? "within_tolerance" : "identical";
}

static bool cell_check(KernelAudit *audit, const KernelCase *kernel, TableColumn column, Error *error)
{
    KernelReport report;
    const char *name = column.backend->kernels_name;
    CheckConfig config = {.fast = column.fast, .isolated = audit->settings->isolate};
    if (!kernel_check(column.backend, kernel, config, audit->settings->cases, &report, error))
        return false;
    const char *verdict = verdict_of(&report);
    json_array_append_new(audit->checks,
                          json_pack("{s:s,s:s,s:s,s:I,s:s,s:o,s:s?}", "kernel", kernel->name, "kernels", name,
                                    "numerics", numerics_of(column), "cases", (json_int_t)report.cases, "verdict",
                                    verdict, "worst_error", json_real_or_null(report.failure[0] ? NAN : report.worst),
                                    "failure", report.failure[0] ? report.failure : NULL));
    if (report.failure[0] && !audit->first_failure.kind)
        error_set(&audit->first_failure, ERROR_FAILED,
                  "the %s kernel of %s differs from the reference in %s numerics: %s", kernel->name, name,
                  numerics_of(column), report.failure);
    if (!audit->session->json && !report.failure[0] && report.worst > 0.0)
        session_print(audit->session, "  within %6.2f%%", 100.0 * report.worst);
    else if (!audit->session->json)
        session_print(audit->session, "%16s", verdict);
    return true;
}

static void heading_print(const KernelAudit *audit)
{
    const Session *session = audit->session;
    if (backend_is_gpu(session->backend))
        session_print(session, "cuda is %s, with %s\n\n", session->backend->gpu_model, session->backend->libraries);
    session_print(session, "%-20s", "kernel");
    for (const TableColumn *column = audit->columns; column < audit->columns + audit->column_count; column++)
        session_print(session, "%16s",
                      pool_format(session->pool, "%s %s", column->backend->kernels_name, numerics_of(*column)));
    session_print(session, "\n");
}

static bool audit_run(KernelAudit *audit, Error *error)
{
    const Session *session = audit->session;
    if (!session->json)
        heading_print(audit);
    for (const KernelCase *kernel = kernel_cases; kernel->name; kernel++) {
        if (!session->json)
            session_print(session, "%-20s", kernel->name);
        for (int i = 0; i < audit->column_count; i++)
            if (!cell_check(audit, kernel, audit->columns[i], error))
                return false;
        if (!session->json)
            session_print(session, "\n");
        fflush(stdout);
    }
    *error = audit->first_failure;
    return !error->kind;
}

static bool kernels_audit(const Session *session, const void *untyped, Error *error)
{
    const Settings *settings = untyped;
    KernelAudit audit = {.session = session, .settings = settings, .checks = json_own(session->pool, json_array())};
    columns_find(&audit);
    bool passed = world_all_ok(session->world, audit_run(&audit, error), error);
    if (session->json)
        session_print_json(session, json_pack("{s:b,s:o,s:f,s:O}", "passed", passed, "hardware",
                                              provenance_hardware(session->world, session->backend), "fast_tolerance",
                                              FAST_TOLERANCE, "checks", audit.checks));
    return passed;
}

static const Field options[] = {
    {FIELD("--cases", FIELD_INTEGER, offsetof(Settings, cases)), .default_value = "30", .min = 1, .max = 1e6,
     .metavar = "N", .help = "random cases for each kernel"},
    {FIELD("--isolate", FIELD_BOOLEAN, offsetof(Settings, isolate)),
     .help = "give each tensor an allocation of its own, for compute-sanitizer"},
    {0},
};

const Program kernels_command = {
    .name = "kernels",
    .usage = "[OPTION]...",
    .summary =
        "Compares this machine's kernels with the reference.\n"
        "It runs every kernel of the GPU and of each instruction set that the processor has, on random cases. In\n"
        "exact numerics they must give the reference's bits, and in fast ones come close to them.",
    .examples = "  minx-audit kernels\n"
                "  mpirun -n 8 minx-audit kernels --device cuda --cases 100\n",
    .options = options,
    .settings_size = sizeof(Settings),
    .needs_device = true,
    .run = kernels_audit,
};
