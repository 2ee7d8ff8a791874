#include "optim/lr_scheduler.h"

#include "core/math/portable_math.h"

static const char *const decay_names[] = {"cosine", "linear", "constant", NULL};

const Field lr_schedule_fields[] = {
    {FIELD("peak", FIELD_REAL, offsetof(LrSchedule, peak)), .required = true, .max = 1e38},
    {FIELD("final", FIELD_REAL, offsetof(LrSchedule, final)), .default_value = "0", .max = 1e38},
    {FIELD("warmup_steps", FIELD_INTEGER, offsetof(LrSchedule, warmup_steps)), .default_value = "0", .max = 1e12},
    {FIELD("decay", FIELD_CHOICE, offsetof(LrSchedule, decay)), .default_value = "cosine", .choices = decay_names},
    {FIELD("reference_batch", FIELD_INTEGER, offsetof(LrSchedule, reference_batch)), .min = 1, .max = 1e9},
    {0},
};

bool lr_schedule_read(const Node *node, LrSchedule *rate, Error *error)
{
    *rate = (LrSchedule){.decay = LR_DECAY_CONSTANT};
    if (node->kind == NODE_SCALAR)
        return field_read(node, &lr_schedule_fields[0], rate, error);
    return fields_read(node, lr_schedule_fields, rate, error);
}

static double rate_unscaled(const LrSchedule *rate, int64_t step, int64_t steps)
{
    if (step <= rate->warmup_steps)
        return rate->peak * (double)step / (double)rate->warmup_steps;
    if (rate->decay == LR_DECAY_CONSTANT)
        return rate->peak;
    double progress = (double)(step - rate->warmup_steps) / (double)(steps - rate->warmup_steps);
    double remaining =
        rate->decay == LR_DECAY_LINEAR ? 1.0 - progress : (1.0 + portable_cos(PORTABLE_PI * progress)) / 2.0;
    return rate->final + (rate->peak - rate->final) * remaining;
}

double lr_schedule_at(const LrSchedule *rate, int64_t step, int64_t steps, int64_t batch_size)
{
    double scale = rate->reference_batch ? (double)batch_size / (double)rate->reference_batch : 1.0;
    return rate_unscaled(rate, step, steps) * scale;
}
