/* The cost model estimates how long a step would take, from the traced cost of each unit and a hardware profile's
 * rates. Its figures rank layouts, and are not measurements. */
#pragma once

#include "models/training/planner/layout_costs.h"

/* The axes count only the communication that compute does not hide. */
typedef enum {
    TIME_COMPUTE,
    TIME_TENSOR,
    TIME_CONTEXT,
    TIME_EXPERT,
    TIME_DATA,     /* with HSDP's all-reduce */
    TIME_PIPELINE, /* with the pipeline bubble */
    TIME_OPTIMIZER,
    TIME_GENERATION, /* of GRPO's samples, with all its communication */
    TIME_KIND_COUNT,
} TimeKind;

extern const char *const time_names[TIME_KIND_COUNT];

typedef struct {
    double seconds[TIME_KIND_COUNT];
} StepTime;

double step_time_total(const StepTime *time);

StepTime cost_model_step_time(const PlannerInput *input, const TrainLayout *layout, LayoutCosts costs);

/* Returns seconds that no layout of this mesh can beat. */
double cost_model_floor(const PlannerInput *input, CostCache *cache, MeshShape mesh);
