#include "models/inference/sampling.h"

#include "core/random.h"
#include "kernels/reference/reference.h"

static int32_t likeliest(const float *logits, int64_t count)
{
    int32_t best = 0;
    for (int32_t id = 1; id < count; id++)
        if (logits[id] > logits[best])
            best = id;
    return best;
}

static int32_t tempered_draw(const Sampling *sampling, const float *logits, int64_t count, int32_t best, int64_t index,
                             float *weights)
{
    double total = 0.0;
    for (int64_t id = 0; id < count; id++) {
        weights[id] = portable_expf((float)fmax(-1e30, (logits[id] - logits[best]) / sampling->temperature));
        total += weights[id];
    }
    double remaining = total * random_uniform(random_key(sampling->seed, "sample"), (uint64_t)index);
    for (int32_t id = 0; id < count; id++) {
        remaining -= weights[id];
        if (remaining < 0.0)
            return id;
    }
    return best;
}

static Tensor host_row(DType dtype, void *data, int64_t count)
{
    Tensor row = tensor_shape(dtype, 1, count);
    row.data = data;
    return row;
}

/* By the loss's own kernel, so that the sum runs over the same leaves. */
static float token_logprob(const Model *model, const float *logits, float maximum, int32_t id, float *scratch)
{
    float totals[2];
    memcpy(scratch, logits, (size_t)model->vocabulary * sizeof(float));
    reference_softmax_sums(NULL, &(SoftmaxSumsArgs){
                                     .logits = host_row(DTYPE_F32, scratch, model->vocabulary),
                                     .totals = host_row(DTYPE_F32, totals, 2),
                                     .maxima = host_row(DTYPE_F32, &maximum, 1),
                                     .targets = host_row(DTYPE_I32, &id, 1),
                                     .vocabulary = {{model->leaves, {0, model->leaves}}, 1, {model->vocabulary}},
                                 });
    return totals[1] - (float)portable_log(totals[0]);
}

Sample sampling_draw(const Sampling *sampling, const Model *model, const float *logits, int64_t index, float *scratch)
{
    int32_t best = likeliest(logits, model->vocabulary);
    int32_t id =
        sampling->temperature > 0.0 ? tempered_draw(sampling, logits, model->vocabulary, best, index, scratch) : best;
    return (Sample){id, token_logprob(model, logits, logits[best], id, scratch)};
}
