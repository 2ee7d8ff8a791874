/* The scale of a chart's axis, with round numbers as its ticks. */
#pragma once

#include "core/number.h"

enum { MAX_TICKS = 12 };

typedef struct {
    double low, high;
    bool logarithmic;
    double ticks[MAX_TICKS];
    int tick_count;
} ChartScale;

/* Returns a scale that covers the values. It is logarithmic if that is allowed and they span enough. */
ChartScale scale_of_values(double min, double max, bool may_be_logarithmic);

/* Returns a scale from the step before `first` to `last`. */
ChartScale scale_of_steps(int64_t first, int64_t last);

/* Returns where a value lies on the scale, from 0 at its low end to 1 at its high end. */
double scale_position(const ChartScale *scale, double value);

/* Formats a number to so many significant digits, such as 250k, 3.5 or 2e-5. */
NumberText number_as_brief(double value, int digits);
