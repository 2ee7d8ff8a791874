#include "models/training/logging/mfu_meter.h"

#include <math.h>

/* A short run spends only this part of its projected time on measuring the peak. */
#define MEASURING_SHARE 0.01
#define MAX_MEASURING_SECONDS 0.2

static double projected_seconds(const TrainContext *context)
{
    const Curriculum *curriculum = &context->job->recipe.curriculum;
    double seconds = 0.0;
    for (int i = 0; i < curriculum->count; i++)
        seconds += (double)curriculum->stages[i].steps * step_time_total(&context->plan->stages[i].time);
    return seconds;
}

bool mfu_meter_open(TrainContext context, MfuMeter *meter, Error *error)
{
    const TrainPlan *plan = context.plan;
    *meter = (MfuMeter){
        .context = context,
        .peak_flops = compute_peak_flops(&plan->resources.hardware.compute, plan->numerics.choice),
        .stage = -1,
    };
    if (plan->resources.peak_is_known)
        return true;
    double seconds = fmin(MAX_MEASURING_SECONDS, MEASURING_SHARE * projected_seconds(&context));
    double measured = 0.0;
    bool ok = matmul_flops_measure(context.backend, plan->numerics.activation, seconds, &measured, error);
    /* Whatever disturbs a measurement lowers it, so the highest is the best. */
    meter->peak_flops = (double)world_max(context.world, (int64_t)measured);
    return world_all_ok(context.world, ok, error);
}

double mfu_meter_read(MfuMeter *meter, const StepMetrics *metrics)
{
    const TrainContext *context = &meter->context;
    const Recipe *recipe = &context->job->recipe;
    int stage = curriculum_locate(&recipe->curriculum, metrics->step).stage;
    if (stage != meter->stage) {
        BatchShape shape = stage_batch_shape(&recipe->curriculum.stages[stage], &recipe->data);
        meter->stage_flops = model_flops_count(context->job->stage_models[stage], shape, context->backend);
        meter->stage = stage;
    }
    double used_share = (double)metrics->result.rows / (double)stage_sequences(&recipe->curriculum.stages[stage]);
    double flops = used_share * model_flops_total(meter->stage_flops, metrics->result.attended);
    return mfu_of(flops, metrics->seconds, context->world->size, meter->peak_flops);
}
