/* Draws one chart as inline SVG. Labels are placed by percentages and only the curves are scaled, so text keeps its
 * size in any window. */
#pragma once

#include "launch/audit/report/curves.h"

/* A vertical line where a curriculum stage or a resume begins, after `step`. */
typedef struct {
    int64_t step;
    const char *title;
    int stage; /* counted from 1; 0 for a resume */
    bool changes_objective;
} ChartMark;

typedef struct {
    ChartMark *items; /* the stages in order, then the resumes in order */
    int count;
} ChartMarks;

typedef struct {
    const char *id, *title;
    CurveKind curve, validation;
    bool from_zero;
    bool is_optional;         /* the page leaves it out if no step has a value */
    bool is_of_one_objective; /* it spans only the steps that have values */
} ChartSpec;

/* Returns the steps that a chart spans. */
Range chart_steps(const ChartSpec *spec, const Curves *curves);

/* `marks` are those of the chart's steps. */
void chart_write(FILE *page, const ChartSpec *spec, const Curves *curves, ChartMarks marks);
