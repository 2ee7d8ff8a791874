#include "kernels/check/check.h"

#include <stdio.h>

#include "kernels/check/cases/cases.h"
#include "kernels/reference/reference.h"

#define CASE_ENTRY(name, Args, subject, operator_name, ...) {operator_name, name##_case},
const KernelCase kernel_cases[] = {KERNEL_LIST(CASE_ENTRY){0}};

static bool case_run(Backend *backend, Backend *reference, const KernelCase *kernel, CheckConfig config,
                     KernelReport *report, Error *error)
{
    Pool pool = {0};
    KernelFixture found;
    KernelFixture expected;
    bool ok = kernel_fixture_open(&pool, backend, config, &found, error) &&
              kernel_fixture_open(&pool, reference, config, &expected, error);
    if (ok) {
        kernel->run(&found);
        kernel->run(&expected);
        const char *difference = kernel_fixture_difference(&expected, &found, &report->worst);
        if (difference)
            snprintf(report->failure, sizeof report->failure, "case %lld, %s", (long long)config.seed, difference);
        report->cases++;
    }
    pool_free(&pool);
    return ok;
}

bool kernel_check(Backend *backend, const KernelCase *kernel, CheckConfig config, int64_t seeds, KernelReport *report,
                  Error *error)
{
    Backend *reference = backend_on_host("reference", &reference_kernels, 1);
    bool ok = true;
    *report = (KernelReport){0};
    config.name = kernel->name;
    for (config.seed = 0; ok && !report->failure[0] && config.seed < seeds; config.seed++)
        ok = case_run(backend, reference, kernel, config, report, error);
    backend_close(reference);
    return ok;
}

/* Each variant gets two aligned cases, and an unaligned one if the run has such tensors. Seeds that 3 divides are
 * unaligned. */
static bool kernel_check_briefly(Backend *backend, Backend *reference, KernelId id, CheckConfig config,
                                 KernelReport *report, Error *error)
{
    const KernelUsage *usage = config.usage;
    int variants = 1;
    if (id == KERNEL_attention_forward || id == KERNEL_attention_backward)
        variants = usage->attention_count;
    else if (id == KERNEL_gated_activation_forward || id == KERNEL_gated_activation_backward || id == KERNEL_activation)
        variants = __builtin_popcount(usage->activations);
    bool ok = true;
    config.name = kernel_cases[id].name;
    for (config.seed = 0; ok && !report->failure[0] && config.seed < 3 * variants; config.seed++) {
        config.variant = (int)config.seed / 3;
        if (config.seed % 3 || usage->unaligned[id])
            ok = case_run(backend, reference, &kernel_cases[id], config, report, error);
    }
    return ok;
}

bool kernels_check_at_startup(Backend *backend, bool fast, const KernelUsage *usage, Error *error)
{
    Backend *reference = backend_on_host("reference", &reference_kernels, 1);
    CheckConfig config = {.fast = fast, .brief = true, .usage = usage};
    bool ok = true;
    for (KernelId id = 0; ok && id < KERNEL_COUNT; id++) {
        KernelReport report = {0};
        ok = !usage->launched[id] || kernel_check_briefly(backend, reference, id, config, &report, error);
        if (report.failure[0])
            ok = FAIL_RUN(error,
                          "the %s kernel is wrong in %s numerics on %s (%s); please report what `minx-audit "
                          "kernels` prints, and use --device cpu meanwhile",
                          kernel_cases[id].name, fast ? "fast" : "exact", backend->gpu_model, report.failure);
    }
    backend_close(reference);
    return ok;
}
