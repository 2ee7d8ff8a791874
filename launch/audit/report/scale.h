/* A chart's scale, with round numbers to label it. */
#pragma once

#include "core/number.h"

enum { MAX_TICKS = 12 };

typedef struct {
    double low, high;
    bool logarithmic;
    double ticks[MAX_TICKS];
    int tick_count;
} ChartScale;

/* From a round number to a round number. It is logarithmic if that may be and the values span enough. */
ChartScale scale_of_values(double least, double most, bool may_be_logarithmic);

/* From the step before `first` to `last`. */
ChartScale scale_of_steps(int64_t first, int64_t last);

/* From 0 at its low end to 1 at its high end. */
double scale_position(const ChartScale *scale, double value);

/* Such as 250k, 3.5 or 2e-5, to so many significant digits. */
NumberText number_as_brief(double value, int digits);
