#include "optim/learning_rate.h"

#include "core/portable_math.h"

static const char *const decay_names[] = {"cosine", "linear", "constant", NULL};

const Field learning_rate_fields[] = {
    {"peak", FIELD_REAL, offsetof(LearningRate, peak), .required = true, .most = 1e38},
    {"final", FIELD_REAL, offsetof(LearningRate, final), .fallback = "0", .most = 1e38},
    {"warmup_steps", FIELD_INTEGER, offsetof(LearningRate, warmup_steps), .fallback = "0", .most = 1e12},
    {"decay", FIELD_CHOICE, offsetof(LearningRate, decay), .fallback = "cosine", .choices = decay_names},
    {"reference_batch", FIELD_INTEGER, offsetof(LearningRate, reference_batch), .least = 1, .most = 1e9},
    {0},
};

bool learning_rate_read(const Node *node, LearningRate *rate, Error *error)
{
    *rate = (LearningRate){.decay = DECAY_CONSTANT};
    if (node->kind == NODE_SCALAR)
        return field_read(node, &learning_rate_fields[0], rate, error);
    return fields_read(node, learning_rate_fields, rate, error);
}

static double rate_unscaled(const LearningRate *rate, int64_t step, int64_t steps)
{
    if (step <= rate->warmup_steps)
        return rate->peak * (double)step / (double)rate->warmup_steps;
    if (rate->decay == DECAY_CONSTANT)
        return rate->peak;
    double progress = (double)(step - rate->warmup_steps) / (double)(steps - rate->warmup_steps);
    double remaining =
        rate->decay == DECAY_LINEAR ? 1.0 - progress : (1.0 + portable_cos(PORTABLE_PI * progress)) / 2.0;
    return rate->final + (rate->peak - rate->final) * remaining;
}

double learning_rate_at(const LearningRate *rate, int64_t step, int64_t steps, int64_t batch_size)
{
    double scale = rate->reference_batch ? (double)batch_size / (double)rate->reference_batch : 1.0;
    return rate_unscaled(rate, step, steps) * scale;
}
