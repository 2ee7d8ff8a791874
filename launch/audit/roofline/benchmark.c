/* Allocates and fills the tensors of a timed case. */
#include "launch/audit/roofline/benchmark.h"

#include <string.h>

#include "core/math/random.h"

/* Only so many elements are drawn, and the device repeats them. It is 8 times a prime, so that rows differ. */
enum { PATTERN_ELEMENTS = 8 * 4099 };

int64_t benchmark_tokens(const KernelBenchmark *benchmark)
{
    return benchmark->workload.sequences * (benchmark->workload.decoding ? 1 : benchmark->workload.length);
}

int64_t benchmark_draw(KernelBenchmark *benchmark, int64_t count)
{
    return (int64_t)(random_bits(1, benchmark->draws++) % (uint64_t)count);
}

static void elements_draw(KernelBenchmark *benchmark, DType dtype, void *elements, int64_t count, float min, float max)
{
    for (int64_t i = 0; i < count; i++) {
        float value = min + (max - min) * (float)random_uniform(1, benchmark->draws++);
        if (dtype == DTYPE_F32)
            ((float *)elements)[i] = value;
        else if (dtype == DTYPE_BF16)
            ((uint16_t *)elements)[i] = bf16_from_float(value);
        else if (dtype == DTYPE_I64)
            ((int64_t *)elements)[i] = (int64_t)(value / GRADIENT_RESOLUTION);
        else /* in int8 and FP8; FP8's NaN has all of the lower seven bits */
            ((uint8_t *)elements)[i] = (uint8_t)(benchmark_draw(benchmark, 127) | (value < 0.0f) << 7);
    }
}

/* `memory` is a whole number of patterns. What is there already is doubled until it is full. */
static void pattern_repeat(Backend *backend, void *memory, int64_t count, const void *pattern, int64_t pattern_bytes)
{
    Tensor words = tensor_shape(DTYPE_F32, count, pattern_bytes / (int64_t)sizeof(float));
    words.data = memory;
    backend_upload(backend, tensor_slice_rows(words, (Range){0, 1}), pattern);
    for (int64_t filled = 1; filled < count; filled *= 2) {
        Range next = range_chunk(count, filled, filled);
        kernel_copy(backend, &(CopyArgs){.to = tensor_slice_rows(words, next),
                                         .from = tensor_slice_rows(words, (Range){0, next.count})});
    }
}

/* In panels the pattern is one panel, which starts with its scales. */
Tensor benchmark_tensor(KernelBenchmark *benchmark, Tensor shape, TensorTraffic traffic, float min, float max)
{
    int64_t size = dtype_size(shape.dtype);
    int64_t elements =
        shape.in_panels ? PANEL_ROWS * shape.columns : min_i64(PATTERN_ELEMENTS, round_up(tensor_numel(shape), 8));
    int64_t scale_bytes = PANEL_ROWS * tensor_scale_elements(shape);
    int64_t pattern_bytes = scale_bytes + elements * size;
    int64_t patterns = ceil_div(tensor_bytes(shape), pattern_bytes);
    shape.data = arena_alloc(benchmark->arena, patterns * pattern_bytes);
    benchmark->bytes += (double)traffic * (double)tensor_bytes(shape);
    if (benchmark->backend->tracing)
        return shape;
    char *pattern = pool_alloc(benchmark->pool, pattern_bytes, 1);
    elements_draw(benchmark, DTYPE_F32, pattern, scale_bytes / (int64_t)sizeof(float), 0x1p-9f, 0x1p-8f);
    elements_draw(benchmark, shape.dtype, pattern + scale_bytes, elements, min, max);
    pattern_repeat(benchmark->backend, shape.data, patterns, pattern, pattern_bytes);
    return shape;
}

Tensor benchmark_tokens_shape(const KernelBenchmark *benchmark, DType dtype, int64_t columns)
{
    Tensor shape = tensor_shape(dtype, benchmark_tokens(benchmark), columns);
    shape.length = benchmark->workload.decoding ? shape.rows : benchmark->workload.length;
    return shape;
}

Tensor benchmark_token_tensor(KernelBenchmark *benchmark, DType dtype, int64_t columns)
{
    return benchmark_tensor(benchmark, benchmark_tokens_shape(benchmark, dtype, columns), TRAFFIC_ONCE, -1.0f, 1.0f);
}

Tensor benchmark_activations(KernelBenchmark *benchmark, int64_t columns)
{
    return benchmark_token_tensor(benchmark, benchmark->numerics.activation, columns);
}

Tensor benchmark_upload(KernelBenchmark *benchmark, Tensor shape, const void *host)
{
    Tensor tensor = arena_alloc_tensor(benchmark->arena, shape);
    backend_upload(benchmark->backend, tensor, host);
    return tensor;
}

Tensor benchmark_ids(KernelBenchmark *benchmark, int64_t count)
{
    int32_t *ids = POOL_NEW(benchmark->pool, int32_t, benchmark_tokens(benchmark));
    for (int64_t i = 0; i < benchmark_tokens(benchmark); i++)
        ids[i] = (int32_t)benchmark_draw(benchmark, count);
    return benchmark_upload(benchmark, benchmark_tokens_shape(benchmark, DTYPE_I32, 1), ids);
}

GradientAccumulator benchmark_accumulator(KernelBenchmark *benchmark, Tensor sums)
{
    return (GradientAccumulator){
        .sums = sums, .limit = 0x1p19f, .overflow = arena_alloc(benchmark->arena, sizeof(int64_t))};
}

void benchmark_set_launch(KernelBenchmark *benchmark, KernelLaunch launch, size_t args_size)
{
    void *args = pool_alloc(benchmark->pool, 1, args_size);
    memcpy(args, launch.args, args_size);
    benchmark->launch = (KernelLaunch){launch.run, args};
}
