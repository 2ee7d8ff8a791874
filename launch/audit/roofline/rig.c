#include "launch/audit/roofline/rig.h"

#include <string.h>

#include "core/math/random.h"

/* Only so many elements are drawn, and the device repeats them. It is 8 times a prime, so that rows differ. */
enum { PATTERN_ELEMENTS = 8 * 4099 };

int64_t rig_rows(const Rig *rig)
{
    return rig->workload.sequences * (rig->workload.decoding ? 1 : rig->workload.length);
}

int64_t rig_draw(Rig *rig, int64_t count)
{
    return (int64_t)(random_bits(1, rig->draws++) % (uint64_t)count);
}

static void elements_draw(Rig *rig, DType dtype, void *elements, int64_t count, float least, float most)
{
    for (int64_t i = 0; i < count; i++) {
        float value = least + (most - least) * (float)random_uniform(1, rig->draws++);
        if (dtype == DTYPE_F32)
            ((float *)elements)[i] = value;
        else if (dtype == DTYPE_BF16)
            ((uint16_t *)elements)[i] = bf16_from_float(value);
        else if (dtype == DTYPE_I64)
            ((int64_t *)elements)[i] = (int64_t)(value / GRADIENT_RESOLUTION);
        else /* in int8 and FP8; FP8's NaN has all of the lower seven bits */
            ((uint8_t *)elements)[i] = (uint8_t)(rig_draw(rig, 127) | (value < 0.0f) << 7);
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
Tensor rig_tensor(Rig *rig, Tensor shape, Traffic traffic, float least, float most)
{
    int64_t size = dtype_size(shape.dtype);
    int64_t elements =
        shape.in_panels ? PANEL_ROWS * shape.columns : min_i64(PATTERN_ELEMENTS, round_up(tensor_numel(shape), 8));
    int64_t scale_bytes = PANEL_ROWS * tensor_scale_elements(shape);
    int64_t pattern_bytes = scale_bytes + elements * size;
    int64_t patterns = ceil_div(tensor_bytes(shape), pattern_bytes);
    shape.data = arena_alloc(rig->arena, patterns * pattern_bytes);
    rig->bytes += (double)traffic * (double)tensor_bytes(shape);
    if (rig->backend->tracing)
        return shape;
    char *pattern = pool_alloc(rig->pool, pattern_bytes, 1);
    elements_draw(rig, DTYPE_F32, pattern, scale_bytes / (int64_t)sizeof(float), 0x1p-9f, 0x1p-8f);
    elements_draw(rig, shape.dtype, pattern + scale_bytes, elements, least, most);
    pattern_repeat(rig->backend, shape.data, patterns, pattern, pattern_bytes);
    return shape;
}

Tensor rig_tokens_shape(const Rig *rig, DType dtype, int64_t columns)
{
    Tensor shape = tensor_shape(dtype, rig_rows(rig), columns);
    shape.length = rig->workload.decoding ? shape.rows : rig->workload.length;
    return shape;
}

Tensor rig_tokens(Rig *rig, DType dtype, int64_t columns)
{
    return rig_tensor(rig, rig_tokens_shape(rig, dtype, columns), TRAFFIC_ONCE, -1.0f, 1.0f);
}

Tensor rig_activations(Rig *rig, int64_t columns)
{
    return rig_tokens(rig, rig->numerics.activation, columns);
}

Tensor rig_given(Rig *rig, Tensor shape, const void *host)
{
    Tensor tensor = arena_alloc_tensor(rig->arena, shape);
    backend_upload(rig->backend, tensor, host);
    return tensor;
}

Tensor rig_ids(Rig *rig, int64_t count)
{
    int32_t *ids = POOL_NEW(rig->pool, int32_t, rig_rows(rig));
    for (int64_t i = 0; i < rig_rows(rig); i++)
        ids[i] = (int32_t)rig_draw(rig, count);
    return rig_given(rig, rig_tokens_shape(rig, DTYPE_I32, 1), ids);
}

GradientAccumulator rig_sink(Rig *rig, Tensor sums)
{
    return (GradientAccumulator){.sums = sums, .limit = 0x1p19f, .overflow = arena_alloc(rig->arena, sizeof(int64_t))};
}

void rig_keep(Rig *rig, Launch launch, size_t args_size)
{
    rig->launch = (Launch){launch.run, memcpy(pool_alloc(rig->pool, 1, args_size), launch.args, args_size)};
}
