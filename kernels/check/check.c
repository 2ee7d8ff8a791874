#include "kernels/check/check.h"

#include <stdio.h>

#include "kernels/check/cases.h"
#include "kernels/reference/reference.h"

/* A ragged case and two aligned ones, which between them take the paths that most models do. */
enum { BRIEF_SEEDS = 3 };

#define CASE_ENTRY(name, Args, version, subject) {#name, name##_case},
const KernelCase kernel_cases[] = {KERNEL_LIST(CASE_ENTRY){0}};

static bool trial_run(Backend *backend, Backend *reference, const KernelCase *kernel, Trial trial, KernelReport *report,
                      Error *error)
{
    Pool pool = {0};
    Bench found;
    Bench expected;
    bool ok = bench_open(&pool, backend, trial, &found, error) && bench_open(&pool, reference, trial, &expected, error);
    if (ok) {
        kernel->run(&found);
        kernel->run(&expected);
        const char *difference = bench_difference(&expected, &found, &report->worst);
        if (difference)
            snprintf(report->failure, sizeof report->failure, "case %lld, %s", (long long)trial.seed, difference);
        report->cases++;
    }
    pool_free(&pool);
    return ok;
}

bool kernel_check(Backend *backend, const KernelCase *kernel, Trial trial, int64_t seeds, KernelReport *report,
                  Error *error)
{
    Backend *reference = backend_on_host("reference", &reference_kernels, 1);
    bool ok = true;
    *report = (KernelReport){0};
    trial.name = kernel->name;
    for (trial.seed = 0; ok && !report->failure[0] && trial.seed < seeds; trial.seed++)
        ok = trial_run(backend, reference, kernel, trial, report, error);
    backend_close(reference);
    return ok;
}

bool kernels_check_briefly(Backend *backend, bool fast, Error *error)
{
    for (const KernelCase *kernel = kernel_cases; kernel->name; kernel++) {
        KernelReport report;
        if (!kernel_check(backend, kernel, (Trial){.fast = fast, .brief = true}, BRIEF_SEEDS, &report, error))
            return false;
        if (report.failure[0])
            return FAIL_RUN(error,
                            "the %s kernel is wrong in %s numerics on %s (%s); please report what `minx-audit "
                            "kernels` prints, and use --device cpu meanwhile",
                            kernel->name, fast ? "fast" : "exact", backend->model, report.failure);
    }
    return true;
}
