/* A run's metrics in a fixed number of bins, however many steps it has. A bin keeps its extremes, so no spike is lost.
 */
#pragma once

#include "launch/audit/dossier/lines.h"

enum { BINS = 512 };

typedef enum {
    CURVE_LOSS,
    CURVE_VALIDATION,
    CURVE_RATE,
    CURVE_NORM,
    CURVE_SPEED,
    CURVE_DIVERGED, /* it only counts */
    CURVES,
} CurveKind;

typedef struct {
    int64_t count; /* of the steps that have a value */
    double step;   /* their mean */
    double mean, least, most;
} Bin;

typedef struct {
    Bin bins[BINS];
    double last; /* NaN if no step has a value */
    int64_t count;
} Curve;

typedef struct {
    Curve curves[CURVES];
    int64_t first_step, last_step; /* 0 without any */
    int64_t width;                 /* the steps in a bin */
    int64_t steps, unread_lines;
    double tokens, seconds;
    json_t *first_diverged; /* that step's line, or NULL */
} Curves;

/* Lines that are damaged or out of order are only counted. */
Curves *curves_read(Pool *pool, Lines *lines);
