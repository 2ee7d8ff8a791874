/* Timed cases of dense matmuls. */
#include "launch/audit/roofline/cases.h"

/* K has a leaf for each KV head where tensor parallelism would partition it. */
static PartitionedAxis inner_axis(const KernelBenchmark *benchmark, int64_t inner, bool is_partitioned)
{
    PartitionedAxis axis = partitioned_axis_whole(inner);
    int64_t leaves = is_partitioned ? benchmark->workload.model->kv_heads : 1;
    axis.leaves = (Leaves){leaves, {0, leaves}};
    return axis;
}

static bool is_row_parallel(Matrix matrix)
{
    return matrix == MATRIX_OUT || matrix == MATRIX_DOWN;
}

static MatrixShape matmul_count_flops(KernelBenchmark *benchmark, const TimedCase *timed)
{
    MatrixShape weight = matrix_shape(benchmark->workload.model, timed->matrix);
    benchmark->flops = 2.0 * (double)(benchmark_tokens(benchmark) * weight.outputs * weight.inputs);
    return weight;
}

Tensor weights_prepare(KernelBenchmark *benchmark, const TimedCase *timed, int64_t count)
{
    MatrixShape weight = matrix_shape(benchmark->workload.model, timed->matrix);
    bool in_panels =
        timed->quantized_dtype || (benchmark->workload.decoding && benchmark->numerics.choice == NUMERICS_EXACT);
    DType plain = in_panels ? DTYPE_BF16 : benchmark->numerics.weight;
    DType dtype = timed->quantized_dtype ? timed->quantized_dtype : plain;
    Tensor shape =
        tensor_shape(dtype, count * round_up(weight.outputs, in_panels && count > 1 ? PANEL_ROWS : 1), weight.inputs);
    shape.in_panels = in_panels;
    return benchmark_tensor(benchmark, shape, TRAFFIC_ONCE, -0.05f, 0.05f);
}

GradientAccumulator gradients_prepare(KernelBenchmark *benchmark, const TimedCase *timed, int64_t count)
{
    MatrixShape weight = matrix_shape(benchmark->workload.model, timed->matrix);
    Tensor shape = tensor_shape(benchmark->numerics.gradient, count * weight.outputs, weight.inputs);
    return benchmark_accumulator(benchmark, benchmark_tensor(benchmark, shape, TRAFFIC_TWICE, -1.0f, 1.0f));
}

void forward_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    MatrixShape weight = matmul_count_flops(benchmark, timed);
    bool gives_floats = timed->matrix == MATRIX_HEAD && benchmark->workload.decoding;
    MatmulArgs args = {.b_transposed = true,
                       .inner = inner_axis(benchmark, weight.inputs, is_row_parallel(timed->matrix))};
    args.out =
        benchmark_token_tensor(benchmark, gives_floats ? DTYPE_F32 : benchmark->numerics.activation, weight.outputs);
    args.a = benchmark_activations(benchmark, weight.inputs);
    args.b = weights_prepare(benchmark, timed, 1);
    benchmark_matmul(benchmark, &args);
}

void input_gradient_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    MatrixShape weight = matmul_count_flops(benchmark, timed);
    MatmulArgs args = {.inner = inner_axis(benchmark, weight.outputs, !is_row_parallel(timed->matrix))};
    args.out = benchmark_activations(benchmark, weight.inputs);
    args.a = benchmark_activations(benchmark, weight.outputs);
    args.b = weights_prepare(benchmark, timed, 1);
    benchmark_matmul(benchmark, &args);
}

void weight_gradient_prepare(KernelBenchmark *benchmark, const TimedCase *timed)
{
    MatrixShape weight = matmul_count_flops(benchmark, timed);
    WeightGradientArgs args = {.accumulator = gradients_prepare(benchmark, timed, 1)};
    args.d_out = benchmark_activations(benchmark, weight.outputs);
    args.x = benchmark_activations(benchmark, weight.inputs);
    benchmark_weight_gradient(benchmark, &args);
}
