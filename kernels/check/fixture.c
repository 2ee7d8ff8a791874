/* Draws the tensors of a kernel's test case, and surrounds each with guard bands. */
#include "kernels/check/fixture.h"

#include <float.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "kernels/common/elements.h"

enum { GUARD_ELEMENTS = 64, ARENA_BYTES = 64 * MIB, BRIEF_SIZE = 140 };

bool kernel_fixture_open(Pool *pool, Backend *backend, CheckConfig config, KernelFixture *fixture, Error *error)
{
    *fixture = (KernelFixture){
        .pool = pool, .backend = backend, .config = config, .rng = rng_create(config.name, config.seed)};
    fixture->uses_bf16 = config.fast && backend_is_gpu(backend);
    fixture->aligned = config.seed % 3 != 0;
    fixture->special_values = !config.fast && config.seed % 5 == 4;
    return config.isolated || backend_reserve(pool, backend, ARENA_BYTES, &fixture->arena, error);
}

static Tensor row_alloc(KernelFixture *fixture, DType dtype, int64_t count)
{
    Tensor row = tensor_shape(dtype, 1, count);
    if (!fixture->config.isolated)
        return arena_alloc_tensor(&fixture->arena, row);
    Arena own;
    ASSERT(backend_reserve(fixture->pool, fixture->backend, tensor_bytes(row), &own, &(Error){0}));
    row.data = own.base;
    return row;
}

int64_t fixture_size(KernelFixture *fixture, int64_t max)
{
    if (fixture->config.brief)
        return max_i64(1, min_i64(max, BRIEF_SIZE) - rng_integer(&fixture->rng, 0, 7));
    return rng_integer(&fixture->rng, 1, rng_one_in(&fixture->rng, 2) ? max : min_i64(max, 35));
}

int64_t fixture_width(KernelFixture *fixture, int64_t max)
{
    return round_up(fixture_size(fixture, max), fixture->aligned ? 8 : 1);
}

void fixture_poison_tail(const KernelFixture *fixture, Tensor whole, bool poisoned)
{
#ifdef __SANITIZE_ADDRESS__
    if (fixture->config.isolated)
        return;
    Tensor tail = tensor_slice_columns(whole, (Range){whole.columns - GUARD_ELEMENTS, GUARD_ELEMENTS});
    ASAN_UNPOISON_MEMORY_REGION(tail.data, (size_t)tensor_bytes(tail));
    if (poisoned && fixture->backend->host_memory)
        ASAN_POISON_MEMORY_REGION(tail.data, (size_t)tensor_bytes(tail));
#endif
}

/* Unless the fixture is aligned, tensors start at any element. */
Tensor fixture_upload(KernelFixture *fixture, Tensor shape, const void *host)
{
    int64_t size = dtype_size(shape.dtype);
    int64_t guard = fixture->config.isolated ? 0 : GUARD_ELEMENTS;
    int64_t lead = guard + (fixture->aligned ? 0 : rng_integer(&fixture->rng, 0, 15));
    int64_t count = lead + max_i64(0, (shape.rows - 1) * shape.stride + shape.columns) + guard;
    Tensor whole = row_alloc(fixture, shape.dtype, count);
    char *image = pool_alloc(fixture->pool, count, (size_t)size);
    memset(image, GUARD_BYTE, (size_t)(count * size));
    for (int64_t row = 0; row < shape.rows; row++)
        memcpy(image + (lead + row * shape.stride) * size, (const char *)host + row * shape.columns * size,
               (size_t)(shape.columns * size));
    backend_upload(fixture->backend, whole, image);
    fixture_poison_tail(fixture, whole, true);
    shape.data = (char *)whole.data + lead * size;
    POOL_APPEND(fixture->pool, fixture->tensors, fixture->tensor_count, ((GuardedTensor){whole, shape}));
    return shape;
}

/* Lets the newest tensor differ within the tolerance of fast numerics. */
static Tensor rounding_allow(KernelFixture *fixture, Tensor tensor, double scale)
{
    fixture->tensors[fixture->tensor_count - 1].scale = fixture->config.fast ? scale : 0.0;
    return tensor;
}

/* The lower bits of a finite float make an f16 below 2, of any exponent and often subnormal. */
static uint16_t f16_scrambled(float value)
{
    if (isnan(value))
        return UINT16_MAX;
    if (isinf(value))
        return F16_INFINITY;
    return float_bits(value) >> 4 & 0xbfffu;
}

static Tensor floats_draw(KernelFixture *fixture, Tensor shape, double min, double max)
{
    static const float specials[] = {0.0f, -0.0f, 1e-41f, -FLT_MIN, 300.0f, -1e30f, INFINITY, -INFINITY, NAN};
    float *values = POOL_NEW(fixture->pool, float, tensor_numel(shape));
    uint16_t *halves = POOL_NEW(fixture->pool, uint16_t, tensor_numel(shape));
    for (int64_t i = 0; i < tensor_numel(shape); i++) {
        values[i] = (float)rng_uniform(&fixture->rng, min, max);
        halves[i] = bf16_from_float(values[i]);
        values[i] = fixture->config.fast ? bf16_to_float(halves[i]) : values[i];
    }
    for (int i = 0; fixture->special_values && i < 3; i++) {
        float special = specials[rng_integer(&fixture->rng, 0, COUNT_OF(specials) - 1)];
        int64_t at = rng_integer(&fixture->rng, 0, tensor_numel(shape) - 1);
        values[at] = special;
        halves[at] = bf16_from_float(special);
    }

    for (int64_t i = 0; shape.dtype == DTYPE_F16 && i < tensor_numel(shape); i++)
        halves[i] = f16_scrambled(values[i]);
    return fixture_upload(fixture, shape, shape.dtype == DTYPE_F32 ? (void *)values : halves);
}

Tensor fixture_activations(KernelFixture *fixture, int64_t rows, int64_t columns, double scale)
{
    Tensor shape = tensor_shape(fixture->uses_bf16 ? DTYPE_BF16 : DTYPE_F32, rows, columns);
    shape.stride += rng_one_in(&fixture->rng, 2) ? 0 : rng_integer(&fixture->rng, 1, 9);
    shape.stride = round_up(shape.stride, fixture->aligned ? 8 : 1);
    return rounding_allow(fixture, floats_draw(fixture, shape, -scale, scale), scale);
}

Tensor fixture_weights(KernelFixture *fixture, int64_t rows, int64_t columns, double min, double max)
{
    Tensor shape = tensor_shape(fixture->uses_bf16 ? DTYPE_BF16 : DTYPE_F32, rows, columns);
    return rounding_allow(fixture, floats_draw(fixture, shape, min, max), max);
}

Tensor fixture_fp32(KernelFixture *fixture, int64_t rows, int64_t columns, double min, double max)
{
    return rounding_allow(fixture, fixture_fp32_exact(fixture, rows, columns, min, max), max);
}

Tensor fixture_fp32_exact(KernelFixture *fixture, int64_t rows, int64_t columns, double min, double max)
{
    return floats_draw(fixture, tensor_shape(DTYPE_F32, rows, columns), min, max);
}

/* Makes the reference's stand-in for quantized panels, on the host. It is not compared, since a GPU has none. */
static Tensor panels_dequantize(KernelFixture *fixture, Tensor panels)
{
    Tensor dequantized = tensor_shape(DTYPE_F32, panels.rows, panels.columns);
    dequantized.data = POOL_NEW(fixture->pool, float, tensor_numel(dequantized));
    for (int64_t row = 0; row < dequantized.rows; row++)
        for (int64_t column = 0; column < dequantized.columns; column++)
            float_row(dequantized, row)[column] = weight_value(panels, row, column);
    return dequantized;
}

/* Draws from all codes, with scales of either sign. They are compared as int32 words. */
static Tensor quantized_draw(KernelFixture *fixture, Tensor shape)
{
    shape.in_panels = true;
    shape.scale_phase = shape.dtype == DTYPE_FP8 ? (uint8_t)rng_integer(&fixture->rng, 0, SCALE_GROUP_COLUMNS - 1) : 0;
    if (fixture->config.fast && fixture->config.seed % 3)
        shape.scale_phase &= (uint8_t)~7u;
    int64_t words = tensor_bytes(shape) / (int64_t)sizeof(uint32_t);
    uint32_t *host = POOL_NEW(fixture->pool, uint32_t, words);
    shape.data = host;
    for (int64_t i = 0; i < words; i++)
        host[i] = (uint32_t)rng_integer(&fixture->rng, 0, UINT32_MAX);
    for (int64_t row = 0; row < shape.rows; row++)
        for (int64_t group = 0; group < tensor_scale_groups(shape); group++)
            memcpy(panel_scale(shape, row, 0) + group * PANEL_ROWS,
                   &(float){(float)rng_uniform(&fixture->rng, -0.01, 0.01)}, sizeof(float));
    void *placed = fixture_upload(fixture, tensor_shape(DTYPE_I32, 1, words), host).data;
    if (fixture->config.fast && !fixture->uses_bf16)
        return panels_dequantize(fixture, shape);
    shape.data = placed;
    return shape;
}

Tensor fixture_panels(KernelFixture *fixture, DType dtype, int64_t rows, int64_t columns)
{
    Tensor shape = tensor_shape(dtype, round_up(rows, PANEL_ROWS), columns);
    bool aligned = fixture->aligned;
    fixture->aligned = true;
    Tensor panels = tensor_scale_elements(shape) ? quantized_draw(fixture, shape) : floats_draw(fixture, shape, -1, 1);
    fixture->aligned = aligned;
    panels.in_panels |= !tensor_scale_elements(shape);
    return tensor_slice_rows(panels, (Range){0, rows});
}

static int64_t *integers_draw(KernelFixture *fixture, int64_t count, int bits)
{
    int64_t *values = POOL_NEW(fixture->pool, int64_t, count);
    for (int64_t i = 0; bits && i < count; i++)
        values[i] = (int64_t)random_bits(fixture->rng.key, fixture->rng.counter++) >> (64 - bits);
    return values;
}

Tensor fixture_integers(KernelFixture *fixture, int64_t rows, int64_t columns, int bits)
{
    return fixture_upload(fixture, tensor_shape(DTYPE_I64, rows, columns),
                          integers_draw(fixture, rows * columns, bits));
}

Tensor fixture_gradient(KernelFixture *fixture, int64_t rows, int64_t columns, int bits)
{
    if (!fixture->config.fast)
        return fixture_integers(fixture, rows, columns, bits);
    int64_t *integers = integers_draw(fixture, rows * columns, (int)min_i64(bits, 62));
    float *floats = POOL_NEW(fixture->pool, float, rows *columns);
    for (int64_t i = 0; i < rows * columns; i++) {
        floats[i] = (float)((double)integers[i] * GRADIENT_RESOLUTION);
        integers[i] = (int64_t)(floats[i] / GRADIENT_RESOLUTION);
    }
    return fixture->uses_bf16 ? fixture_upload(fixture, tensor_shape(DTYPE_F32, rows, columns), floats)
                              : fixture_upload(fixture, tensor_shape(DTYPE_I64, rows, columns), integers);
}

Tensor fixture_indices(KernelFixture *fixture, int64_t rows, int64_t min, int64_t max)
{
    int32_t *values = POOL_NEW(fixture->pool, int32_t, rows);
    for (int64_t i = 0; i < rows; i++)
        values[i] = (int32_t)rng_integer(&fixture->rng, min, max);
    return fixture_upload(fixture, tensor_shape(DTYPE_I32, rows, 1), values);
}

Tensor fixture_permutation(KernelFixture *fixture, int64_t rows)
{
    int32_t *values = POOL_NEW(fixture->pool, int32_t, rows);
    for (int64_t i = 0; i < rows; i++)
        values[i] = (int32_t)random_permute(fixture->rng.key, (uint64_t)rows, (uint64_t)i);
    return fixture_upload(fixture, tensor_shape(DTYPE_I32, rows, 1), values);
}

/* Some limits are low enough for ordinary chains to exceed. */
static GradientAccumulator accumulator_create(KernelFixture *fixture, Tensor sums)
{
    GradientAccumulator accumulator = {rounding_allow(fixture, sums, 1.0)};
    accumulator.limit = !fixture->config.fast && rng_one_in(&fixture->rng, 4) ? 3.0f : 0x1p17f;
    accumulator.overflow = fixture_integers(fixture, 1, 1, 0).data;
    return accumulator;
}

/* Where results are compared within a tolerance, what a sum starts from must not drown them. */
GradientAccumulator fixture_accumulator(KernelFixture *fixture, int64_t rows, int64_t columns)
{
    return accumulator_create(fixture, fixture_gradient(fixture, rows, columns, fixture->config.fast ? 44 : 50));
}

GradientAccumulator fixture_loss(KernelFixture *fixture)
{
    return accumulator_create(fixture, fixture_integers(fixture, 1, 1, fixture->config.fast ? 36 : 50));
}

bool fixture_overwrites(KernelFixture *fixture, GradientAccumulator accumulator)
{
    bool overwrites = fixture->config.fast && fixture->config.seed % 2;
    if (overwrites && !fixture->uses_bf16)
        kernel_clear(fixture->backend, &(ClearArgs){accumulator.sums});
    return overwrites && fixture->uses_bf16;
}

void *fixture_workspace(KernelFixture *fixture, int64_t bytes)
{
    /* It starts as NaN, so a kernel that relies on what it finds there spoils its result. */
    Tensor all = row_alloc(fixture, DTYPE_F32, ceil_div(bytes, 4));
    size_t size = (size_t)tensor_bytes(all);
    void *nans = pool_alloc(fixture->pool, 1, size);
    memset(nans, 0xff, size);
    backend_upload(fixture->backend, all, nans);
    return all.data;
}
