/* A run's metrics in a fixed number of bins, however many steps it has. A bin keeps its extremes, so no spike is lost.
 */
#pragma once

#include "launch/audit/run_reader/metrics_reader.h"

enum { CURVE_BINS = 512 };

typedef enum {
    CURVE_LOSS,
    CURVE_VALIDATION,
    CURVE_LR,
    CURVE_GRAD_NORM,
    CURVE_THROUGHPUT,
    CURVE_DIVERGED, /* it only counts */
    CURVE_COUNT,
} CurveKind;

typedef struct {
    int64_t count; /* of the steps that have a value */
    double step;   /* their mean */
    double mean, min, max;
} CurveBin;

typedef struct {
    CurveBin bins[CURVE_BINS];
    double last; /* NaN if no step has a value */
    int64_t count;
} Curve;

typedef struct {
    Curve curves[CURVE_COUNT];
    int64_t first_step, last_step; /* 0 without any */
    int64_t steps_per_bin;         /* the steps in a bin */
    int64_t steps, unread_lines;
    double tokens, seconds;
    json_t *first_diverged; /* that step's line, or NULL */
} Curves;

/* Lines that are damaged or out of order are only counted. */
Curves *curves_read(Pool *pool, MetricsReader *lines);
