/* Compares a back end's kernels with the reference on drawn cases: to the bit in exact numerics, and within a tolerance
 * in fast ones. */
#pragma once

#include "kernels/check/bench.h"

typedef struct {
    const char *name;
    void (*run)(Bench *bench);
} KernelCase;

/* One for each kernel, and then one without a name. */
extern const KernelCase kernel_cases[];

typedef struct {
    int64_t cases;
    double worst;      /* relative error among the cases that agreed */
    char failure[160]; /* the first; empty if there was none */
} KernelReport;

/* Tries the seeds below `seeds`, and stops at a failure. It returns false only if the check itself could not be made.
 */
MUST_CHECK bool kernel_check(Backend *backend, const KernelCase *kernel, CheckConfig trial, int64_t seeds,
                             KernelReport *report, Error *error);

/* A few small cases of each kernel that a run uses on a GPU, in the forms and alignments that it uses. A wrong result
 * is an error. */
MUST_CHECK bool kernels_check_at_startup(Backend *backend, bool fast, const KernelUsage *usage, Error *error);
