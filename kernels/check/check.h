/* Compares a backend's kernels with the reference on random cases: to the bit in exact numerics, and within a
 * tolerance in fast ones. */
#pragma once

#include "kernels/check/fixture.h"

typedef struct {
    const char *name; /* the operator's */
    void (*run)(KernelFixture *fixture);
} KernelCase;

/* Has a case for each KernelId, and then one without a name. */
extern const KernelCase kernel_cases[];

typedef struct {
    int64_t cases;
    double worst;      /* the largest relative error among the cases that agreed */
    char failure[160]; /* describes the first; empty if there was none */
} KernelReport;

/* Tries the seeds below `seeds`, and stops at a failure. It returns false only if the check itself could not be made.
 */
MUST_CHECK bool kernel_check(Backend *backend, const KernelCase *kernel, CheckConfig config, int64_t seeds,
                             KernelReport *report, Error *error);

/* Runs a few small cases of each kernel that a run uses on a GPU, in the variants and alignments that it uses. A
 * wrong result is an error. */
MUST_CHECK bool kernels_check_at_startup(Backend *backend, bool fast, const KernelUsage *usage, Error *error);
