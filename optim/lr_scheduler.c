/* Reads an lr schedule, and evaluates it with portable maths, so that every machine gets the same lr. */
#include "optim/lr_scheduler.h"

#include <math.h>

#include "core/math/portable_math.h"

static const char *const decay_names[] = {"cosine", "linear", "constant", NULL};

const Field lr_schedule_fields[] = {
    {FIELD("peak", FIELD_REAL, offsetof(LrSchedule, peak)), .required = true, .max = 1e38},
    {FIELD("final", FIELD_REAL, offsetof(LrSchedule, final)), .default_value = "0", .max = 1e38},
    {FIELD("warmup_steps", FIELD_INTEGER, offsetof(LrSchedule, warmup_steps)), .default_value = "0", .max = 1e12},
    /* As a node it is never written back, since a resolved recipe has the steps that it comes to. */
    {FIELD("warmup_ratio", FIELD_NODE, offsetof(LrSchedule, warmup_ratio_node))},
    {FIELD("decay", FIELD_CHOICE, offsetof(LrSchedule, decay)), .default_value = "cosine", .choices = decay_names},
    {FIELD("reference_batch", FIELD_INTEGER, offsetof(LrSchedule, reference_batch)), .min = 1, .max = 1e9},
    {0},
};

bool lr_schedule_read(const Node *node, LrSchedule *schedule, Error *error)
{
    *schedule = (LrSchedule){.decay = LR_DECAY_CONSTANT};
    if (node->kind == NODE_SCALAR)
        return field_read(node, &lr_schedule_fields[0], schedule, error);
    if (!fields_read(node, lr_schedule_fields, schedule, error))
        return false;
    const Node *ratio = schedule->warmup_ratio_node;
    if (ratio && node_get(node, "warmup_steps"))
        return FAIL_NODE(ratio, error, "cannot be used with warmup_steps; remove one");
    return !ratio || field_read(ratio, &(Field){.type = FIELD_REAL, .max = 1.0}, &schedule->warmup_ratio, error);
}

/* It rounds up, as transformers does. */
void lr_schedule_resolve(LrSchedule *schedule, int64_t steps)
{
    if (schedule->warmup_ratio > 0.0)
        schedule->warmup_steps = (int64_t)ceil(schedule->warmup_ratio * (double)steps);
}

static double lr_unscaled(const LrSchedule *schedule, int64_t step, int64_t steps)
{
    if (step <= schedule->warmup_steps)
        return schedule->peak * (double)step / (double)schedule->warmup_steps;
    if (schedule->decay == LR_DECAY_CONSTANT)
        return schedule->peak;
    double progress = (double)(step - schedule->warmup_steps) / (double)(steps - schedule->warmup_steps);
    double remaining =
        schedule->decay == LR_DECAY_LINEAR ? 1.0 - progress : (1.0 + portable_cos(PORTABLE_PI * progress)) / 2.0;
    return schedule->final + (schedule->peak - schedule->final) * remaining;
}

double lr_schedule_at(const LrSchedule *schedule, int64_t step, int64_t steps, int64_t batch_size)
{
    double scale = schedule->reference_batch ? (double)batch_size / (double)schedule->reference_batch : 1.0;
    return lr_unscaled(schedule, step, steps) * scale;
}
