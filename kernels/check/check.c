#include "kernels/check/check.h"

#include <stdio.h>

#include "kernels/check/cases.h"
#include "kernels/reference/reference.h"

#define CASE_ENTRY(name, Args, version, subject) {#name, name##_case},
const KernelCase kernel_cases[] = {KERNEL_LIST(CASE_ENTRY){0}};

static bool trial_run(Backend *backend, Backend *reference, const KernelCase *kernel, CheckConfig trial,
                      KernelReport *report, Error *error)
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

bool kernel_check(Backend *backend, const KernelCase *kernel, CheckConfig trial, int64_t seeds, KernelReport *report,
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

/* Each form gets two aligned cases, and a ragged one if the run has such. Seeds that 3 divides are ragged. */
static bool kernel_check_briefly(Backend *backend, Backend *reference, KernelId id, CheckConfig trial,
                                 KernelReport *report, Error *error)
{
    const KernelUsage *usage = trial.usage;
    int forms = 1;
    if (id == KERNEL_attention_forward || id == KERNEL_attention_backward)
        forms = usage->attention_count;
    else if (id == KERNEL_swiglu_forward || id == KERNEL_swiglu_backward || id == KERNEL_gelu)
        forms = __builtin_popcount(usage->activations);
    bool ok = true;
    trial.name = kernel_cases[id].name;
    for (trial.seed = 0; ok && !report->failure[0] && trial.seed < 3 * forms; trial.seed++) {
        trial.variant = (int)trial.seed / 3;
        if (trial.seed % 3 || usage->unaligned[id])
            ok = trial_run(backend, reference, &kernel_cases[id], trial, report, error);
    }
    return ok;
}

bool kernels_check_at_startup(Backend *backend, bool fast, const KernelUsage *usage, Error *error)
{
    Backend *reference = backend_on_host("reference", &reference_kernels, 1);
    CheckConfig trial = {.fast = fast, .brief = true, .usage = usage};
    bool ok = true;
    for (KernelId id = 0; ok && id < KERNEL_COUNT; id++) {
        KernelReport report = {0};
        ok = !usage->launched[id] || kernel_check_briefly(backend, reference, id, trial, &report, error);
        if (report.failure[0])
            ok = FAIL_RUN(error,
                          "the %s kernel is wrong in %s numerics on %s (%s); please report what `minx-audit "
                          "kernels` prints, and use --device cpu meanwhile",
                          kernel_cases[id].name, fast ? "fast" : "exact", backend->gpu_model, report.failure);
    }
    backend_close(reference);
    return ok;
}
