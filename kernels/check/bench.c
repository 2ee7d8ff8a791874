#include "kernels/check/bench.h"

#include <float.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "kernels/common/elements.h"

enum { GUARD_ELEMENTS = 64, GUARD_BYTE = 0x7b, BENCH_BYTES = 64 * MIB, BRIEF_SIZE = 140 };

bool bench_open(Pool *pool, Backend *backend, CheckConfig trial, Bench *bench, Error *error)
{
    *bench = (Bench){.pool = pool, .backend = backend, .config = trial, .rng = rng_create(trial.name, trial.seed)};
    bench->uses_bf16 = trial.fast && backend_is_gpu(backend);
    bench->aligned = trial.seed % 3 != 0;
    bench->special_values = !trial.fast && trial.seed % 5 == 4;
    return trial.isolated || backend_reserve(pool, backend, BENCH_BYTES, &bench->arena, error);
}

static Tensor row_take(Bench *bench, DType dtype, int64_t count)
{
    Tensor row = tensor_shape(dtype, 1, count);
    if (!bench->config.isolated)
        return arena_alloc_tensor(&bench->arena, row);
    Arena own;
    ASSERT(backend_reserve(bench->pool, bench->backend, tensor_bytes(row), &own, &(Error){0}));
    row.data = own.base;
    return row;
}

int64_t bench_size(Bench *bench, int64_t most)
{
    if (bench->config.brief)
        return max_i64(1, min_i64(most, BRIEF_SIZE) - rng_integer(&bench->rng, 0, 7));
    return rng_integer(&bench->rng, 1, rng_one_in(&bench->rng, 2) ? most : min_i64(most, 35));
}

int64_t bench_width(Bench *bench, int64_t most)
{
    return round_up(bench_size(bench, most), bench->aligned ? 8 : 1);
}

/* Under AddressSanitizer, reading past a tensor's end fails too. */
static void tail_poison(const Bench *bench, Tensor whole, bool poisoned)
{
#ifdef __SANITIZE_ADDRESS__
    if (bench->trial.isolated)
        return;
    Tensor tail = tensor_slice_columns(whole, (Range){whole.columns - GUARD_ELEMENTS, GUARD_ELEMENTS});
    ASAN_UNPOISON_MEMORY_REGION(tail.data, (size_t)tensor_bytes(tail));
    if (poisoned && bench->backend->host_memory)
        ASAN_POISON_MEMORY_REGION(tail.data, (size_t)tensor_bytes(tail));
#endif
}

/* Unless the bench is aligned, tensors start at any element. */
Tensor bench_given(Bench *bench, Tensor shape, const void *host)
{
    int64_t size = dtype_size(shape.dtype);
    int64_t guard = bench->config.isolated ? 0 : GUARD_ELEMENTS;
    int64_t lead = guard + (bench->aligned ? 0 : rng_integer(&bench->rng, 0, 15));
    int64_t count = lead + max_i64(0, (shape.rows - 1) * shape.stride + shape.columns) + guard;
    Tensor whole = row_take(bench, shape.dtype, count);
    char *image = memset(pool_alloc(bench->pool, count, (size_t)size), GUARD_BYTE, (size_t)(count * size));
    for (int64_t row = 0; row < shape.rows; row++)
        memcpy(image + (lead + row * shape.stride) * size, (const char *)host + row * shape.columns * size,
               (size_t)(shape.columns * size));
    backend_upload(bench->backend, whole, image);
    tail_poison(bench, whole, true);
    shape.data = (char *)whole.data + lead * size;
    POOL_APPEND(bench->pool, bench->tensors, bench->tensor_count, ((Area){whole, shape}));
    return shape;
}

/* Marks the newest tensor. */
static Tensor rounding_allow(Bench *bench, Tensor tensor, double scale)
{
    bench->tensors[bench->tensor_count - 1].scale = bench->config.fast ? scale : 0.0;
    return tensor;
}

static Tensor floats_place(Bench *bench, Tensor shape, double least, double most)
{
    static const float oddities[] = {0.0f, -0.0f, 1e-41f, -FLT_MIN, 300.0f, -1e30f, INFINITY, -INFINITY, NAN};
    float *values = POOL_NEW(bench->pool, float, tensor_numel(shape));
    uint16_t *narrowed = POOL_NEW(bench->pool, uint16_t, tensor_numel(shape));
    for (int64_t i = 0; i < tensor_numel(shape); i++) {
        values[i] = (float)rng_uniform(&bench->rng, least, most);
        narrowed[i] = bf16_from_float(values[i]);
        values[i] = bench->config.fast ? bf16_to_float(narrowed[i]) : values[i];
    }
    for (int i = 0; bench->special_values && i < 3; i++) {
        float oddity = oddities[rng_integer(&bench->rng, 0, COUNT_OF(oddities) - 1)];
        int64_t at = rng_integer(&bench->rng, 0, tensor_numel(shape) - 1);
        values[at] = oddity;
        narrowed[at] = bf16_from_float(oddity);
    }
    /* Lower bits of a finite float make an f16 below 2, of any exponent and often subnormal. */
    for (int64_t i = 0; shape.dtype == DTYPE_F16 && i < tensor_numel(shape); i++)
        narrowed[i] = isnan(values[i])   ? UINT16_MAX
                      : isinf(values[i]) ? F16_INFINITY
                                         : float_bits(values[i]) >> 4 & 0xbfffu;
    return bench_given(bench, shape, shape.dtype == DTYPE_F32 ? (void *)values : narrowed);
}

Tensor bench_floats(Bench *bench, int64_t rows, int64_t columns, double scale)
{
    Tensor shape = tensor_shape(bench->uses_bf16 ? DTYPE_BF16 : DTYPE_F32, rows, columns);
    shape.stride += rng_one_in(&bench->rng, 2) ? 0 : rng_integer(&bench->rng, 1, 9);
    shape.stride = round_up(shape.stride, bench->aligned ? 8 : 1);
    return rounding_allow(bench, floats_place(bench, shape, -scale, scale), scale);
}

Tensor bench_weights(Bench *bench, int64_t rows, int64_t columns, double least, double most)
{
    Tensor shape = tensor_shape(bench->uses_bf16 ? DTYPE_BF16 : DTYPE_F32, rows, columns);
    return rounding_allow(bench, floats_place(bench, shape, least, most), most);
}

Tensor bench_statistics(Bench *bench, int64_t rows, int64_t columns, double least, double most)
{
    return rounding_allow(bench, bench_state(bench, rows, columns, least, most), most);
}

Tensor bench_state(Bench *bench, int64_t rows, int64_t columns, double least, double most)
{
    return floats_place(bench, tensor_shape(DTYPE_F32, rows, columns), least, most);
}

/* The reference's stand-in for panels on the host. It is not compared, since a GPU has none. */
static Tensor panels_widen(Bench *bench, Tensor panels)
{
    Tensor wide = tensor_shape(DTYPE_F32, panels.rows, panels.columns);
    float *values = wide.data = POOL_NEW(bench->pool, float, tensor_numel(wide));
    for (int64_t row = 0; row < wide.rows; row++)
        for (int64_t column = 0; column < wide.columns; column++)
            *values++ = weight_value(panels, row, column);
    return wide;
}

/* Every code, with scales of either sign. The bench compares them as words. */
static Tensor scaled_place(Bench *bench, Tensor shape)
{
    shape.in_panels = true;
    shape.scale_phase = shape.dtype == DTYPE_FP8 ? (uint8_t)rng_integer(&bench->rng, 0, SCALE_GROUP_COLUMNS - 1) : 0;
    if (bench->config.fast && bench->config.seed % 3)
        shape.scale_phase &= (uint8_t)~7u;
    int64_t words = tensor_bytes(shape) / (int64_t)sizeof(uint32_t);
    uint32_t *host = shape.data = POOL_NEW(bench->pool, uint32_t, words);
    for (int64_t i = 0; i < words; i++)
        host[i] = (uint32_t)rng_integer(&bench->rng, 0, UINT32_MAX);
    for (int64_t row = 0; row < shape.rows; row++)
        for (int64_t group = 0; group < tensor_scale_groups(shape); group++)
            memcpy(panel_scale(shape, row, 0) + group * PANEL_ROWS,
                   &(float){(float)rng_uniform(&bench->rng, -0.01, 0.01)}, sizeof(float));
    void *placed = bench_given(bench, tensor_shape(DTYPE_I32, 1, words), host).data;
    if (bench->config.fast && !bench->uses_bf16)
        return panels_widen(bench, shape);
    shape.data = placed;
    return shape;
}

Tensor bench_panels(Bench *bench, DType dtype, int64_t rows, int64_t columns)
{
    Tensor shape = tensor_shape(dtype, round_up(rows, PANEL_ROWS), columns);
    bool aligned = bench->aligned;
    bench->aligned = true;
    Tensor panels = tensor_scale_elements(shape) ? scaled_place(bench, shape) : floats_place(bench, shape, -1, 1);
    bench->aligned = aligned;
    panels.in_panels |= !tensor_scale_elements(shape);
    return tensor_slice_rows(panels, (Range){0, rows});
}

static int64_t *integers_draw(Bench *bench, int64_t count, int bits)
{
    int64_t *values = POOL_NEW(bench->pool, int64_t, count);
    for (int64_t i = 0; bits && i < count; i++)
        values[i] = (int64_t)random_bits(bench->rng.key, bench->rng.counter++) >> (64 - bits);
    return values;
}

Tensor bench_integers(Bench *bench, int64_t rows, int64_t columns, int bits)
{
    return bench_given(bench, tensor_shape(DTYPE_I64, rows, columns), integers_draw(bench, rows * columns, bits));
}

Tensor bench_gradient(Bench *bench, int64_t rows, int64_t columns, int bits)
{
    if (!bench->config.fast)
        return bench_integers(bench, rows, columns, bits);
    int64_t *integers = integers_draw(bench, rows * columns, (int)min_i64(bits, 62));
    float *floats = POOL_NEW(bench->pool, float, rows *columns);
    for (int64_t i = 0; i < rows * columns; i++) {
        floats[i] = (float)((double)integers[i] * GRADIENT_RESOLUTION);
        integers[i] = (int64_t)(floats[i] / GRADIENT_RESOLUTION);
    }
    return bench->uses_bf16 ? bench_given(bench, tensor_shape(DTYPE_F32, rows, columns), floats)
                            : bench_given(bench, tensor_shape(DTYPE_I64, rows, columns), integers);
}

Tensor bench_indices(Bench *bench, int64_t rows, int64_t least, int64_t most)
{
    int32_t *values = POOL_NEW(bench->pool, int32_t, rows);
    for (int64_t i = 0; i < rows; i++)
        values[i] = (int32_t)rng_integer(&bench->rng, least, most);
    return bench_given(bench, tensor_shape(DTYPE_I32, rows, 1), values);
}

Tensor bench_permutation(Bench *bench, int64_t rows)
{
    int32_t *values = POOL_NEW(bench->pool, int32_t, rows);
    for (int64_t i = 0; i < rows; i++)
        values[i] = (int32_t)random_permute(bench->rng.key, (uint64_t)rows, (uint64_t)i);
    return bench_given(bench, tensor_shape(DTYPE_I32, rows, 1), values);
}

/* Some limits are low enough for ordinary chains to exceed. */
static GradientAccumulator sink_around(Bench *bench, Tensor sums)
{
    GradientAccumulator sink = {rounding_allow(bench, sums, 1.0)};
    sink.limit = !bench->config.fast && rng_one_in(&bench->rng, 4) ? 3.0f : 0x1p17f;
    sink.overflow = bench_integers(bench, 1, 1, 0).data;
    return sink;
}

/* Where results are compared within a tolerance, what a sum starts from must not drown them. */
GradientAccumulator bench_sink(Bench *bench, int64_t rows, int64_t columns)
{
    return sink_around(bench, bench_gradient(bench, rows, columns, bench->config.fast ? 44 : 50));
}

GradientAccumulator bench_loss(Bench *bench)
{
    return sink_around(bench, bench_integers(bench, 1, 1, bench->config.fast ? 36 : 50));
}

bool bench_overwrites(Bench *bench, GradientAccumulator sink)
{
    bool overwrites = bench->config.fast && bench->config.seed % 2;
    if (overwrites && !bench->uses_bf16)
        kernel_clear(bench->backend, &(ClearArgs){sink.sums});
    return overwrites && bench->uses_bf16;
}

void *bench_workspace(Bench *bench, int64_t bytes)
{
    /* It starts as NaN, so a kernel that relies on what it finds there spoils its result. */
    Tensor all = row_take(bench, DTYPE_F32, ceil_div(bytes, 4));
    size_t size = (size_t)tensor_bytes(all);
    backend_upload(bench->backend, all, memset(pool_alloc(bench->pool, 1, size), 0xff, size));
    return all.data;
}

static Tensor area_download(const Bench *bench, int index)
{
    Tensor whole = bench->tensors[index].whole;
    tail_poison(bench, whole, false);
    void *host = pool_alloc(bench->pool, tensor_bytes(whole), 1);
    backend_download(bench->backend, host, whole);
    backend_synchronize(bench->backend, STREAM_COMPUTE);
    whole.data = host;
    return whole;
}

static double element_value(Tensor host, int64_t at)
{
    if (host.dtype == DTYPE_I64)
        return (double)((const int64_t *)host.data)[at] * GRADIENT_RESOLUTION;
    if (host.dtype == DTYPE_I32)
        return ((const int32_t *)host.data)[at];
    return weight_at(host, 0, at);
}

static bool elements_equal(Tensor a, Tensor b, int64_t at)
{
    size_t size = (size_t)dtype_size(a.dtype);
    bool same = a.dtype == b.dtype
                    ? memcmp((char *)a.data + (size_t)at * size, (char *)b.data + (size_t)at * size, size) == 0
                    : element_value(a, at) == element_value(b, at);
    return same || (isnan(element_value(a, at)) && isnan(element_value(b, at)));
}

static bool element_is_guard(Tensor host, int64_t at)
{
    const int64_t guard = (int64_t)(UINT64_MAX / UINT8_MAX * GUARD_BYTE);
    return memcmp((char *)host.data + at * dtype_size(host.dtype), &guard, (size_t)dtype_size(host.dtype)) == 0;
}

/* The tensor's row that an element of the whole area lies in, or -1. */
static int64_t area_row(const Area *area, int64_t at)
{
    Tensor tensor = area->tensor;
    at -= ((char *)tensor.data - (char *)area->whole.data) / dtype_size(tensor.dtype);
    return at >= 0 && at < tensor.rows * tensor.stride && at % tensor.stride < tensor.columns ? at / tensor.stride : -1;
}

/* For each row, the root mean square of the row or of the tensor, whichever is larger. */
static const double *typical_values(Pool *pool, const Area *area, Tensor host)
{
    double *rows = POOL_NEW(pool, double, area->tensor.rows);
    double all = 0.0;
    for (int64_t at = 0; area->scale > 0.0 && at < host.columns; at++) {
        int64_t row = area_row(area, at);
        if (row >= 0) {
            rows[row] += pow(element_value(host, at), 2) / (double)area->tensor.columns;
            all += pow(element_value(host, at), 2) / (double)tensor_numel(area->tensor);
        }
    }
    for (int64_t row = 0; row < area->tensor.rows; row++)
        rows[row] = sqrt(fmax(rows[row], all)) + 1e-4 * area->scale;
    return rows;
}

/* The first element that differs, or -1. */
static int64_t area_compare(Pool *pool, const Area *area, Tensor expected, Tensor found, double *worst)
{
    const double *typical = typical_values(pool, area, expected);
    for (int64_t at = 0; at < expected.columns; at++) {
        int64_t row = area_row(area, at);
        if (row < 0 && !(element_is_guard(found, at) && element_is_guard(expected, at)))
            return at;
        if (row < 0 || elements_equal(expected, found, at))
            continue;
        double value = element_value(expected, at);
        double error = fabs(element_value(found, at) - value) / (fabs(value) + typical[row]);
        if (area->scale == 0.0 || !(error <= FAST_TOLERANCE))
            return at;
        *worst = fmax(*worst, error);
    }
    return -1;
}

const char *bench_difference(const Bench *expected, const Bench *found, double *worst)
{
    ASSERT(expected->tensor_count == found->tensor_count);
    const char *difference = NULL;
    for (int i = expected->tensor_count - 1; i >= 0; i--) {
        Tensor a = area_download(expected, i);
        Tensor b = area_download(found, i);
        int64_t at = area_compare(found->pool, &expected->tensors[i], a, b, worst);
        if (at >= 0)
            difference = pool_format(found->pool, "%s %d, element %lld: %.9g in place of %.9g",
                                     area_row(&expected->tensors[i], at) >= 0 ? "tensor" : "outside tensor", i,
                                     (long long)at, element_value(b, at), element_value(a, at));
    }
    return difference;
}
