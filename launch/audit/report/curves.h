/* A run's metrics in a fixed number of bins, however many steps it has. A bin keeps its extremes, so no spike is lost.
 */
#pragma once

#include "launch/audit/run_reader/metrics_reader.h"

enum { CURVE_BINS = 512 };

typedef enum {
    CURVE_NONE, /* it stays empty */
    CURVE_LOSS,
    CURVE_VALIDATION,
    CURVE_REWARD,
    CURVE_VALIDATION_REWARD,
    CURVE_MARGIN,
    CURVE_VALIDATION_MARGIN,
    CURVE_ACCURACY,
    CURVE_VALIDATION_ACCURACY,
    CURVE_LR,
    CURVE_GRAD_NORM,
    CURVE_THROUGHPUT,
    CURVE_MFU,      /* in per cent */
    CURVE_DIVERGED, /* only its counts are used */
    CURVE_COUNT,
} CurveKind;

typedef struct {
    int64_t count; /* how many steps have a value */
    double step;   /* the mean of those steps */
    double mean, min, max;
} CurveBin;

typedef struct {
    CurveBin bins[CURVE_BINS];
    /* The bins span only the steps with values, so that a short stage of a long run keeps its detail. */
    int64_t first_step, last_step, steps_per_bin;
    double last; /* NaN if no step has a value */
    int64_t count;
} Curve;

typedef struct {
    Curve curves[CURVE_COUNT];
    int64_t first_step, last_step; /* both 0 if there is no step */
    int64_t steps, unread_lines;
    double tokens, seconds;
    double mfu_seconds, seconds_at_peak; /* of the steps that have an MFU, and the same weighted by it */
    json_t *first_diverged;              /* the line of the first step that diverged, or NULL */
} Curves;

/* Reads all the metrics. Lines that are damaged or out of order are only counted, in `unread_lines`. */
Curves *curves_read(Pool *pool, MetricsReader *metrics);
