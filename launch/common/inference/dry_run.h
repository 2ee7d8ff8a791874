/* The layout and the memory with which a model would run, here or on ranks that are only imagined. */
#pragma once

#include "launch/common/inference/inference.h"

/* For an engine, unless the decoder has a capacity. */
typedef struct {
    EngineConfig limits;
    DecoderPlan decoder;
} Demand;

typedef struct {
    RunnerPlan plan;
    MemoryBreakdown memory;
    EngineConfig limits;
} Outlook;

static inline bool outlook_imagines(const InferenceSettings *settings)
{
    return settings->hardware || settings->ranks;
}

/* Collective. Plans for this job's own ranks, and checks the kernels that the plan launches on a GPU. */
MUST_CHECK bool outlook_plan_here(Inference *inference, Demand demand, Outlook *outlook, Error *error);

json_t *outlook_describe(const Outlook *outlook);

/* Collective. Prints a dry run, and fails if it does not fit. */
MUST_CHECK bool outlook_report(Inference *inference, Demand demand, Error *error);
