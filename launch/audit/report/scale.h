/* A chart's scale, with round numbers to label it. */
#pragma once

#include "core/number.h"

enum { MOST_TICKS = 12 };

typedef struct {
    double low, high;
    bool logarithmic;
    double ticks[MOST_TICKS];
    int tick_count;
} Scale;

/* From a round number to a round number. It is logarithmic if that may be and the values span enough. */
Scale scale_of_values(double least, double most, bool may_be_logarithmic);

/* From the step before `first` to `last`. */
Scale scale_of_steps(int64_t first, int64_t last);

/* From 0 at its low end to 1 at its high end. */
double scale_place(const Scale *scale, double value);

/* Such as 250k, 3.5 or 2e-5, to so many significant digits. */
Label number_as_brief(double value, int digits);
