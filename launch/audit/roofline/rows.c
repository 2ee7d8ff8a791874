/* Timed cases that only memory bounds. Those that work in place must leave finite, normal values however often they
 * run. */
#include "launch/audit/roofline/cases.h"

/* It shows how much of the profile's bandwidth a kernel can have. */
void copy_prepare(Rig *rig, const TimedCase *timed)
{
    CopyArgs args = {.from = rig_activations(rig, rig->workload.model->intermediate_size)};
    args.to = rig_activations(rig, args.from.columns);
    rig_copy(rig, &args);
}

static Tensor vector_prepare(Rig *rig, DType dtype, int64_t count, float least, float most)
{
    return rig_tensor(rig, tensor_shape(dtype, count, 1), TRAFFIC_ONCE, least, most);
}

void norm_forward_prepare(Rig *rig, const TimedCase *timed)
{
    int64_t width = rig->workload.model->hidden_size;
    NormForwardArgs args = {.x = rig_activations(rig, width), .epsilon = 1e-5f};
    args.addend = rig_activations(rig, width);
    args.sum = rig_activations(rig, width);
    args.out = rig_activations(rig, width);
    args.weight = vector_prepare(rig, rig->numerics.weight, width, 0.5f, 1.5f);
    args.inverse_rms = rig_tokens(rig, DTYPE_F32, 1);
    rig_rms_norm_forward(rig, &args);
}

void norm_backward_prepare(Rig *rig, const TimedCase *timed)
{
    int64_t width = rig->workload.model->hidden_size;
    NormBackwardArgs args = {.x = rig_activations(rig, width)};
    args.d_out = rig_activations(rig, width);
    args.d_prior = rig_activations(rig, width);
    args.d_x = rig_activations(rig, width);
    args.weight = vector_prepare(rig, rig->numerics.weight, width, 0.5f, 1.5f);
    args.inverse_rms = vector_prepare(rig, DTYPE_F32, rig_rows(rig), 1.0f, 2.0f);
    args.accumulator = rig_sink(rig, vector_prepare(rig, rig->numerics.gradient, width, -1.0f, 1.0f));
    rig_rms_norm_backward(rig, &args);
}

void swiglu_forward_prepare(Rig *rig, const TimedCase *timed)
{
    GatedActivationForwardArgs args = {.out = rig_activations(rig, rig->workload.model->intermediate_size)};
    args.x = rig_activations(rig, 2 * args.out.columns);
    rig_swiglu_forward(rig, &args);
}

void swiglu_backward_prepare(Rig *rig, const TimedCase *timed)
{
    GatedActivationBackwardArgs args = {.d_out = rig_activations(rig, rig->workload.model->intermediate_size)};
    args.x = rig_activations(rig, 2 * args.d_out.columns);
    args.d_x = rig_activations(rig, args.x.columns);
    rig_swiglu_backward(rig, &args);
}

/* Only the tokens' rows of the gradient are read and written. */
void embed_backward_prepare(Rig *rig, const TimedCase *timed)
{
    const ModelShape *model = rig->workload.model;
    Tensor sums = tensor_shape(rig->numerics.gradient, model->vocab_size, model->hidden_size);
    EmbeddingBackwardArgs args = {.accumulator = rig_sink(rig, rig_tensor(rig, sums, TRAFFIC_NONE, -1.0f, 1.0f))};
    args.d_out = rig_activations(rig, model->hidden_size);
    args.ids = rig_ids(rig, model->vocab_size);
    rig->bytes += 2.0 * (double)(tensor_numel(args.d_out) * dtype_size(sums.dtype));
    rig_embed_backward(rig, &args);
}

static Tensor logits_prepare(Rig *rig, Traffic traffic)
{
    Tensor shape = rig_tokens_shape(rig, rig->numerics.activation, rig->workload.model->vocab_size);
    return rig_tensor(rig, shape, traffic, 0.01f, 4.0f);
}

void row_max_prepare(Rig *rig, const TimedCase *timed)
{
    RowMaxArgs args = {.x = logits_prepare(rig, TRAFFIC_ONCE)};
    args.maxima = rig_tokens(rig, DTYPE_F32, 1);
    rig_row_max(rig, &args);
}

void softmax_sums_prepare(Rig *rig, const TimedCase *timed)
{
    const ModelShape *model = rig->workload.model;
    SoftmaxSumsArgs args = {.logits = logits_prepare(rig, TRAFFIC_TWICE),
                            .vocab_axis = partitioned_axis_whole(model->vocab_size)};
    args.vocab_axis.leaves = (Leaves){model->kv_heads, {0, model->kv_heads}};
    args.totals = rig_tokens(rig, DTYPE_F32, 2);
    args.maxima = vector_prepare(rig, DTYPE_F32, rig_rows(rig), 4.0f, 4.0f);
    args.targets = rig_ids(rig, model->vocab_size);
    rig_softmax_sums(rig, &args);
}

void cross_entropy_prepare(Rig *rig, const TimedCase *timed)
{
    CrossEntropyArgs args = {.exponentials = logits_prepare(rig, TRAFFIC_TWICE), .scale = 1.0f, .wants_gradient = true};
    args.loss = rig_sink(rig, vector_prepare(rig, DTYPE_I64, 1, 0.0f, 0.0f));
    args.totals = rig_tensor(rig, rig_tokens_shape(rig, DTYPE_F32, 2), TRAFFIC_ONCE, 1.0f, 1.0f);
    args.targets = rig_ids(rig, args.exponentials.columns);
    rig_cross_entropy(rig, &args);
}

static void sample_prepare(Rig *rig, double temperature, double top_p)
{
    const ModelShape *model = rig->workload.model;
    SampleSettings *settings = POOL_NEW(rig->pool, SampleSettings, rig_rows(rig));
    for (int64_t row = 0; row < rig_rows(rig); row++)
        settings[row] = (SampleSettings){.repetition_penalty = 1.0,
                                         .temperature = temperature,
                                         .top_p = top_p,
                                         .uniform = (double)rig_draw(rig, 1000) / 1000.0,
                                         .mask_row = NO_MASK,
                                         .forced_token = NO_TOKEN};
    SampleArgs args = {.leaves = model->kv_heads};
    args.logits = rig_tensor(rig, rig_tokens_shape(rig, DTYPE_F32, model->vocab_size), TRAFFIC_ONCE, -10.0f, 10.0f);
    args.settings = rig_given(rig, rig_tokens_shape(rig, DTYPE_I64, SAMPLE_SETTINGS_INT64S), settings);
    args.tokens = arena_alloc_tensor(rig->arena, rig_tokens_shape(rig, DTYPE_I32, TOKEN_LOGPROB_WORDS));
    rig_sample(rig, &args);
}

void greedy_prepare(Rig *rig, const TimedCase *timed)
{
    sample_prepare(rig, 0.0, 1.0);
}

void top_p_prepare(Rig *rig, const TimedCase *timed)
{
    sample_prepare(rig, 1.0, 0.9);
}

static Tensor state_prepare(Rig *rig, const TimedCase *timed, DType dtype, Traffic traffic)
{
    MatrixShape weight = matrix_shape(rig->workload.model, timed->matrix);
    return rig_tensor(rig, tensor_shape(dtype, weight.outputs, weight.inputs), traffic, 0.001f, 0.05f);
}

void square_sum_prepare(Rig *rig, const TimedCase *timed)
{
    SumSquaresArgs args = {.gradient = state_prepare(rig, timed, rig->numerics.gradient, TRAFFIC_ONCE)};
    args.limbs = arena_alloc(rig->arena, SUM_SQUARES_LIMBS * sizeof(int64_t));
    args.overflow = arena_alloc(rig->arena, sizeof(int64_t));
    rig_square_sum(rig, &args);
}

void adamw_prepare(Rig *rig, const TimedCase *timed)
{
    static const ClipResult verdict = {.norm = 1.0, .scale = GRADIENT_RESOLUTION};
    bool fast = rig->numerics.choice == NUMERICS_FAST;
    AdamwArgs args = {.factors = {.weight_decay_factor = 1.0f,
                                  .one_minus_beta1 = 1e-4f,
                                  .beta2 = 0.9999f,
                                  .one_minus_beta2 = 1e-4f,
                                  .bias_correction2_rsqrt = 1.0f,
                                  .epsilon = 1e-8f,
                                  .step_size = 1e-4f}};
    args.clip = rig_given(rig, tensor_shape(DTYPE_I64, 1, sizeof verdict / sizeof(int64_t)), &verdict).data;
    args.weights = state_prepare(rig, timed, DTYPE_F32, TRAFFIC_TWICE);
    args.first_moment = state_prepare(rig, timed, DTYPE_F32, TRAFFIC_TWICE);
    args.second_moment = state_prepare(rig, timed, DTYPE_F32, TRAFFIC_TWICE);
    args.gradient = state_prepare(rig, timed, rig->numerics.gradient, fast ? TRAFFIC_ONCE : TRAFFIC_TWICE);
    if (fast)
        args.weights_bf16 = state_prepare(rig, timed, DTYPE_BF16, TRAFFIC_ONCE);
    args.fingerprint = (StateFingerprint){.sum = arena_alloc(rig->arena, sizeof(uint64_t)), .keys = {1, 2, 3}};
    rig_adamw(rig, &args);
}
