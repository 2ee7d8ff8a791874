/* How long a step would take: the traced effort, at a hardware profile's rates. It is a model, and no measurement. */
#pragma once

#include "models/training/planner/effort.h"

typedef enum {
    TIME_COMPUTE,
    TIME_TENSOR, /* exchanges that compute does not hide, on each axis */
    TIME_CONTEXT,
    TIME_DATA,
    TIME_PIPELINE, /* with the time that the busiest rank idles */
    TIME_OPTIMIZER,
    TIME_KINDS,
} TimeKind;

extern const char *const time_names[TIME_KINDS];

typedef struct {
    double seconds[TIME_KINDS];
} StepTime;

double step_time_total(const StepTime *time);

StepTime step_time_project(Efforts *efforts, const Arrangement *arrangement);
