/* What a person watching a run is told as it goes. */
#pragma once

#include "core/log.h"
#include "data/batch_sampler.h"
#include "models/training/logging/metrics.h"

typedef struct {
    Log *log;
    const BatchSampler *sampler;
    SourcePosition *positions;
    int64_t *next_notice; /* for each source, the epoch that is next worth one */
    double seconds_per_token;
} ProgressLogger;

/* What people are told that steps and speeds count. A classifier's one token is an image. */
static inline const char *throughput_unit(const Vision *vision)
{
    return vision_is_classifier(vision) ? "images" : "tokens";
}

/* `step` steps have been trained already. */
ProgressLogger progress_logger_create(Pool *pool, Log *log, const BatchSampler *sampler, int64_t step);

/* Updates the progress line. A milestone's line stays on the screen. */
void progress_logger_step(ProgressLogger *reporter, const StepMetrics *record, bool milestone);
