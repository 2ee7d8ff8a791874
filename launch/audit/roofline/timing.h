/* Times one case on one workload. */
#pragma once

#include "launch/audit/roofline/cases.h"

typedef struct {
    double flops, bytes, seconds; /* of one launch */
} Timing;

/* Launches go in batches of about `batch_seconds`, with no wait between them, and the median batch counts. */
MUST_CHECK bool case_time(KernelBenchmark blank, const TimedCase *timed, double batch_seconds, Timing *timing,
                          Error *error);
