#include "models/inference/sampling.h"

#include <float.h>
#include <string.h>

#include "core/random.h"
#include "kernels/elements.h"
#include "models/inference/likeliest.h"

struct Drawer {
    const Model *model;
    Backend *host;
    float *logits, *weights;
    int32_t *counts; /* zero between draws */
    int32_t *ranking;
};

static void host_close(void *host)
{
    backend_close(host);
}

Drawer *drawer_create(Pool *pool, const Model *model)
{
    Drawer *drawer = POOL_NEW(pool, Drawer, 1);
    int64_t count = model->vocabulary;
    *drawer = (Drawer){model,
                       NULL,
                       POOL_NEW(pool, float, count),
                       POOL_NEW(pool, float, count),
                       POOL_NEW(pool, int32_t, count),
                       POOL_NEW(pool, int32_t, count)};
    Error never;
    ASSERT(backend_open(KERNELS_AUTO, 1, &drawer->host, &never));
    pool_defer(pool, host_close, drawer->host);
    return drawer;
}

static Tensor host_row(DType dtype, const void *data, int64_t count)
{
    Tensor row = tensor_shape(dtype, 1, count);
    row.data = (void *)data;
    return row;
}

/* NaN if any logit is. */
static float logits_largest(const Drawer *drawer, const float *logits)
{
    int64_t count = drawer->model->vocabulary;
    float largest = 0.0f;
    int broken = 0;
    kernel_row_max(drawer->host, &(RowMaxArgs){host_row(DTYPE_F32, &largest, 1), host_row(DTYPE_F32, logits, count)});
    for (int64_t id = 0; id < count; id++)
        broken |= logits[id] != logits[id];
    return broken ? NAN : largest;
}

/* Turns the weights into exp(weight - largest) and gives their sum. It is the loss's own kernel, over the same leaves.
 */
static float weights_exponentiate(Drawer *drawer, float largest)
{
    const Model *model = drawer->model;
    float totals[2] = {0};
    kernel_softmax_sums(drawer->host, &(SoftmaxSumsArgs){
                                          .logits = host_row(DTYPE_F32, drawer->weights, model->vocabulary),
                                          .totals = host_row(DTYPE_F32, totals, 2),
                                          .maxima = host_row(DTYPE_F32, &largest, 1),
                                          .targets = host_row(DTYPE_I32, &(int32_t){0}, 1),
                                          .vocabulary = {{model->leaves, {0, model->leaves}}, 1, {model->vocabulary}},
                                      });
    return totals[0];
}

static const float *logits_adjust(Drawer *drawer, const Sampling *sampling, const float *raw, Tokens history,
                                  int64_t prompt_count)
{
    double repetition = sampling->repetition_penalty > 0.0 ? sampling->repetition_penalty : 1.0;
    bool penalises = repetition != 1.0 || sampling->frequency_penalty != 0.0 || sampling->presence_penalty != 0.0;
    if (!penalises && !sampling->bias_count)
        return raw;
    float *logits = memcpy(drawer->logits, raw, (size_t)drawer->model->vocabulary * sizeof *raw);
    for (const LogitBias *bias = sampling->biases; bias < sampling->biases + sampling->bias_count; bias++)
        logits[bias->id] += bias->added;
    /* One more than the times in the reply, for each id that has occurred at all. */
    for (int64_t i = 0; penalises && i < history.count; i++)
        drawer->counts[history.ids[i]] += !drawer->counts[history.ids[i]] + (i >= prompt_count);
    for (const int32_t *id = history.ids; penalises && id < history.ids + history.count; id++) {
        int32_t times = drawer->counts[*id] - 1;
        double logit = logits[*id] > 0.0f ? logits[*id] / repetition : logits[*id] * repetition;
        if (times >= 0)
            logits[*id] = (float)fmax(-FLT_MAX, fmin(FLT_MAX, logit - sampling->frequency_penalty * times -
                                                                  sampling->presence_penalty * (times > 0)));
        drawer->counts[*id] = 0;
    }
    return logits;
}

static double weights_total(const Drawer *drawer)
{
    double total = 0.0;
    for (int64_t id = 0; id < drawer->model->vocabulary; id++)
        total += drawer->weights[id];
    return total;
}

/* Zeroes the weights outside the top k, and then outside the fewest that hold top_p of what is left. */
static void weights_keep_top(Drawer *drawer, const Sampling *sampling, const float *logits, float largest)
{
    Softmax softmax = {drawer->model->vocabulary, logits, largest, sampling->temperature, drawer->weights};
    if (sampling->top_k)
        likeliest_keep(softmax, sampling->top_k, INFINITY, drawer->ranking);
    if (sampling->top_p > 0.0 && sampling->top_p < 1.0)
        likeliest_keep(softmax, INT64_MAX, sampling->top_p * weights_total(drawer), drawer->ranking);
}

static int32_t tempered_draw(Drawer *drawer, const Sampling *sampling, const float *logits, int32_t best, int64_t index)
{
    int64_t count = drawer->model->vocabulary;
    float *weights = drawer->weights;
    float largest = logits[best];
    for (int64_t id = 0; id < count; id++) {
        double scaled = (logits[id] - largest) / sampling->temperature;
        weights[id] = (float)(scaled > -1e30 ? scaled : -1e30);
    }
    weights_exponentiate(drawer, 0.0f);
    for (int64_t id = 0; sampling->min_p > 0.0 && id < count; id++)
        weights[id] = weights[id] < sampling->min_p ? 0.0f : weights[id];
    weights_keep_top(drawer, sampling, logits, largest);

    double remaining = weights_total(drawer) * random_uniform(random_key(sampling->seed, "sample"), (uint64_t)index);
    for (int32_t id = 0; id < count; id++) {
        remaining -= weights[id];
        if (remaining < 0.0)
            return id;
    }
    return best;
}

int32_t sampling_draw(Drawer *drawer, const Sampling *sampling, const float *logits, Tokens history,
                      int64_t prompt_count)
{
    float largest = logits_largest(drawer, logits);
    if (!isfinite(largest))
        return -1;
    const float *adjusted = logits_adjust(drawer, sampling, logits, history, prompt_count);
    largest = adjusted == logits ? largest : logits_largest(drawer, adjusted);
    int32_t best = 0;
    while (adjusted[best] != largest)
        best++;
    return sampling->temperature > 0.0 ? tempered_draw(drawer, sampling, adjusted, best, history.count - prompt_count)
                                       : best;
}

/* By insertion, since few are kept. */
static void top_find(Sample *sample, const float *logits, int64_t count, int wanted)
{
    Scored *top = sample->top;
    for (int32_t id = 0; wanted && id < count; id++) {
        if (sample->top_count == wanted && logits[id] <= top[wanted - 1].logprob)
            continue;
        int at = sample->top_count < wanted ? sample->top_count++ : wanted - 1;
        for (; at > 0 && logits[id] > top[at - 1].logprob; at--)
            top[at] = top[at - 1];
        top[at] = (Scored){id, logits[id]};
    }
}

Sample sampling_score(Drawer *drawer, const float *logits, int32_t id, int top_count)
{
    int64_t count = drawer->model->vocabulary;
    float largest = logits_largest(drawer, logits);
    Sample sample = {{id, NAN}};
    if (!isfinite(largest))
        return sample;
    memcpy(drawer->weights, logits, (size_t)count * sizeof *logits);
    float log_sum = (float)portable_log(weights_exponentiate(drawer, largest));
    sample.token.logprob = logits[id] - largest - log_sum;
    top_find(&sample, logits, count, top_count);
    for (int i = 0; i < sample.top_count; i++)
        sample.top[i].logprob = sample.top[i].logprob - largest - log_sum;
    return sample;
}
