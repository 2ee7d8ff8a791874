/* How long a step would take: the traced effort, at a hardware profile's rates. It is a model, and no measurement. */
#pragma once

#include "models/training/planner/unit_cost.h"

typedef enum {
    TIME_COMPUTE,
    TIME_TENSOR, /* exchanges that compute does not hide, on each axis */
    TIME_CONTEXT,
    TIME_DATA,
    TIME_PIPELINE, /* with the time that the busiest rank idles */
    TIME_OPTIMIZER,
    TIME_KIND_COUNT,
} TimeKind;

extern const char *const time_names[TIME_KIND_COUNT];

typedef struct {
    double seconds[TIME_KIND_COUNT];
} StepTime;

double step_time_total(const StepTime *time);

StepTime cost_model_step_time(UnitCostCache *efforts, const TrainLayout *arrangement);
