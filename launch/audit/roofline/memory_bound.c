/* Timed cases of the memory-bound kernels. Those that work in place must leave finite, normal values however often
 * they run. */
#include "launch/audit/roofline/cases.h"

/* It shows how much of the profile's bandwidth a kernel can have. */
void copy_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    CopyArgs args = {.from = benchmark_activations(benchmark, benchmark->workload.model->intermediate_size)};
    args.to = benchmark_activations(benchmark, args.from.columns);
    benchmark_copy(benchmark, &args);
}

static Tensor vector_prepare(KernelBenchmark *benchmark, DType dtype, int64_t count, float min, float max)
{
    return benchmark_tensor(benchmark, tensor_shape(dtype, count, 1), TRAFFIC_ONCE, min, max);
}

void norm_forward_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    int64_t width = benchmark->workload.model->hidden_size;
    NormForwardArgs args = {.x = benchmark_activations(benchmark, width), .epsilon = 1e-5f};
    args.addend = benchmark_activations(benchmark, width);
    args.sum = benchmark_activations(benchmark, width);
    args.out = benchmark_activations(benchmark, width);
    args.weight = vector_prepare(benchmark, benchmark->numerics.weight, width, 0.5f, 1.5f);
    args.inverse_rms = benchmark_token_tensor(benchmark, DTYPE_F32, 1);
    benchmark_norm_forward(benchmark, &args);
}

void norm_backward_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    int64_t width = benchmark->workload.model->hidden_size;
    NormBackwardArgs args = {.x = benchmark_activations(benchmark, width)};
    args.d_out = benchmark_activations(benchmark, width);
    args.d_prior = benchmark_activations(benchmark, width);
    args.d_x = benchmark_activations(benchmark, width);
    args.weight = vector_prepare(benchmark, benchmark->numerics.weight, width, 0.5f, 1.5f);
    args.inverse_rms = vector_prepare(benchmark, DTYPE_F32, benchmark_tokens(benchmark), 1.0f, 2.0f);
    args.accumulator =
        benchmark_accumulator(benchmark, vector_prepare(benchmark, benchmark->numerics.gradient, width, -1.0f, 1.0f));
    benchmark_norm_backward(benchmark, &args);
}

void gated_activation_forward_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    GatedActivationForwardArgs args = {
        .out = benchmark_activations(benchmark, benchmark->workload.model->intermediate_size)};
    args.x = benchmark_activations(benchmark, 2 * args.out.columns);
    benchmark_gated_activation_forward(benchmark, &args);
}

void gated_activation_backward_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    GatedActivationBackwardArgs args = {
        .d_out = benchmark_activations(benchmark, benchmark->workload.model->intermediate_size)};
    args.x = benchmark_activations(benchmark, 2 * args.d_out.columns);
    args.d_x = benchmark_activations(benchmark, args.x.columns);
    benchmark_gated_activation_backward(benchmark, &args);
}

/* Only the tokens' rows of the gradient are read and written. */
void embedding_backward_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    const ModelShape *model = benchmark->workload.model;
    Tensor sums = tensor_shape(benchmark->numerics.gradient, model->vocab_size, model->hidden_size);
    EmbeddingBackwardArgs args = {
        .accumulator = benchmark_accumulator(benchmark, benchmark_tensor(benchmark, sums, TRAFFIC_NONE, -1.0f, 1.0f))};
    args.d_out = benchmark_activations(benchmark, model->hidden_size);
    args.ids = benchmark_ids(benchmark, model->vocab_size);
    benchmark->bytes += 2.0 * (double)(tensor_numel(args.d_out) * dtype_size(sums.dtype));
    benchmark_embedding_backward(benchmark, &args);
}

static Tensor logits_prepare(KernelBenchmark *benchmark, TensorTraffic traffic)
{
    Tensor shape =
        benchmark_tokens_shape(benchmark, benchmark->numerics.activation, benchmark->workload.model->vocab_size);
    return benchmark_tensor(benchmark, shape, traffic, 0.01f, 4.0f);
}

void row_max_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    RowMaxArgs args = {.x = logits_prepare(benchmark, TRAFFIC_ONCE)};
    args.maxima = benchmark_token_tensor(benchmark, DTYPE_F32, 1);
    benchmark_row_max(benchmark, &args);
}

void softmax_sums_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    const ModelShape *model = benchmark->workload.model;
    SoftmaxSumsArgs args = {.logits = logits_prepare(benchmark, TRAFFIC_TWICE),
                            .vocab_axis = partitioned_axis_whole(model->vocab_size)};
    args.vocab_axis.leaves = (Leaves){model->kv_heads, {0, model->kv_heads}};
    args.totals = benchmark_token_tensor(benchmark, DTYPE_F32, 2);
    args.maxima = vector_prepare(benchmark, DTYPE_F32, benchmark_tokens(benchmark), 4.0f, 4.0f);
    args.targets = benchmark_ids(benchmark, model->vocab_size);
    benchmark_softmax_sums(benchmark, &args);
}

void cross_entropy_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    CrossEntropyArgs args = {
        .exponentials = logits_prepare(benchmark, TRAFFIC_TWICE), .scale = 1.0f, .wants_gradient = true};
    args.loss = benchmark_accumulator(benchmark, vector_prepare(benchmark, DTYPE_I64, 1, 0.0f, 0.0f));
    args.totals =
        benchmark_tensor(benchmark, benchmark_tokens_shape(benchmark, DTYPE_F32, 2), TRAFFIC_ONCE, 1.0f, 1.0f);
    args.targets = benchmark_ids(benchmark, args.exponentials.columns);
    benchmark_cross_entropy(benchmark, &args);
}

static void sample_prepare(KernelBenchmark *benchmark, double temperature, double top_p)
{
    const ModelShape *model = benchmark->workload.model;
    SampleSettings *settings = POOL_NEW(benchmark->pool, SampleSettings, benchmark_tokens(benchmark));
    for (int64_t row = 0; row < benchmark_tokens(benchmark); row++)
        settings[row] = (SampleSettings){.repetition_penalty = 1.0,
                                         .temperature = temperature,
                                         .top_p = top_p,
                                         .uniform = (double)benchmark_draw(benchmark, 1000) / 1000.0,
                                         .mask_row = NO_MASK,
                                         .forced_token = NO_TOKEN};
    SampleArgs args = {.leaves = model->kv_heads};
    args.logits = benchmark_tensor(benchmark, benchmark_tokens_shape(benchmark, DTYPE_F32, model->vocab_size),
                                   TRAFFIC_ONCE, -10.0f, 10.0f);
    args.settings =
        benchmark_upload(benchmark, benchmark_tokens_shape(benchmark, DTYPE_I64, SAMPLE_SETTINGS_INT64S), settings);
    args.tokens =
        arena_alloc_tensor(benchmark->arena, benchmark_tokens_shape(benchmark, DTYPE_I32, TOKEN_LOGPROB_WORDS));
    benchmark_sample(benchmark, &args);
}

void greedy_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    sample_prepare(benchmark, 0.0, 1.0);
}

void top_p_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    sample_prepare(benchmark, 1.0, 0.9);
}

static Tensor state_prepare(KernelBenchmark *benchmark, const TimedCase *timed, DType dtype, TensorTraffic traffic)
{
    MatrixShape weight = matrix_shape(benchmark->workload.model, timed->matrix);
    return benchmark_tensor(benchmark, tensor_shape(dtype, weight.outputs, weight.inputs), traffic, 0.001f, 0.05f);
}

void sum_squares_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    SumSquaresArgs args = {.gradient = state_prepare(benchmark, timed, benchmark->numerics.gradient, TRAFFIC_ONCE)};
    args.limbs = arena_alloc(benchmark->arena, SUM_SQUARES_LIMBS * sizeof(int64_t));
    args.overflow = arena_alloc(benchmark->arena, sizeof(int64_t));
    benchmark_sum_squares(benchmark, &args);
}

void adamw_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    static const ClipResult clip = {.norm = 1.0, .scale = GRADIENT_RESOLUTION};
    bool fast = benchmark->numerics.choice == NUMERICS_FAST;
    AdamwArgs args = {.factors = {.weight_decay_factor = 1.0f,
                                  .one_minus_beta1 = 1e-4f,
                                  .beta2 = 0.9999f,
                                  .one_minus_beta2 = 1e-4f,
                                  .bias_correction2_rsqrt = 1.0f,
                                  .epsilon = 1e-8f,
                                  .step_size = 1e-4f}};
    args.clip = benchmark_upload(benchmark, tensor_shape(DTYPE_I64, 1, sizeof clip / sizeof(int64_t)), &clip).data;
    args.weights = state_prepare(benchmark, timed, DTYPE_F32, TRAFFIC_TWICE);
    args.first_moment = state_prepare(benchmark, timed, DTYPE_F32, TRAFFIC_TWICE);
    args.second_moment = state_prepare(benchmark, timed, DTYPE_F32, TRAFFIC_TWICE);
    args.gradient = state_prepare(benchmark, timed, benchmark->numerics.gradient, fast ? TRAFFIC_ONCE : TRAFFIC_TWICE);
    if (fast)
        args.weights_bf16 = state_prepare(benchmark, timed, DTYPE_BF16, TRAFFIC_ONCE);
    args.fingerprint = (StateFingerprint){.sum = arena_alloc(benchmark->arena, sizeof(uint64_t)), .keys = {1, 2, 3}};
    benchmark_adamw(benchmark, &args);
}
