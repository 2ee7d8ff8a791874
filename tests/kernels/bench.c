#include "tests/kernels/bench.h"

#include <float.h>
#include <sanitizer/asan_interface.h>

enum { GUARD_ELEMENTS = 64, BENCH_BYTES = 256 * MIB };

Bench bench_open(Pool *pool, Backend *backend, const char *name, int64_t seed)
{
    Bench bench = {pool, backend, draw_begin(name, seed), .hostile = seed % 5 == 4};
    Error error;
    ASSERT(backend_reserve(pool, backend, BENCH_BYTES, &bench.arena, &error));
    return bench;
}

int64_t bench_size(Bench *bench, int64_t most)
{
    return draw_integer(&bench->draw, 1, draw_chance(&bench->draw, 2) ? most : min_i64(most, 35));
}

/* Under AddressSanitizer, reading past a tensor's end fails too. */
static void tail_poison(const Bench *bench, Tensor area, bool poisoned)
{
    Tensor tail = tensor_columns(area, (Range){area.columns - GUARD_ELEMENTS, GUARD_ELEMENTS});
    ASAN_UNPOISON_MEMORY_REGION(tail.data, tensor_bytes(tail));
    if (poisoned && bench->backend->host_memory)
        ASAN_POISON_MEMORY_REGION(tail.data, tensor_bytes(tail));
}

/* Tensors start at any element, so no kernel can rely on more alignment than that. */
Tensor bench_given(Bench *bench, Tensor shape, const void *host)
{
    int64_t size = dtype_size(shape.dtype);
    int64_t lead = GUARD_ELEMENTS + (draw_chance(&bench->draw, 2) ? 0 : draw_integer(&bench->draw, 1, 15));
    int64_t count = lead + (shape.rows - 1) * shape.stride + shape.columns + GUARD_ELEMENTS;
    Tensor area = arena_tensor(&bench->arena, tensor_shape(shape.dtype, 1, count));
    char *image = memset(pool_take(bench->pool, count, (size_t)size), 0x7b, (size_t)(count * size));
    for (int64_t row = 0; row < shape.rows; row++)
        memcpy(image + (lead + row * shape.stride) * size, (const char *)host + row * shape.columns * size,
               (size_t)(shape.columns * size));
    backend_upload(bench->backend, area, image);
    tail_poison(bench, area, true);
    POOL_APPEND(bench->pool, bench->areas, bench->area_count, area);
    shape.data = (char *)area.data + lead * size;
    return shape;
}

static Tensor floats_place(Bench *bench, Tensor shape, double least, double most)
{
    static const float oddities[] = {0.0f, -0.0f, 1e-41f, -FLT_MIN, 300.0f, -1e30f, INFINITY, -INFINITY, NAN};
    float *values = POOL_NEW(bench->pool, float, tensor_count(shape));
    for (int64_t i = 0; i < tensor_count(shape); i++)
        values[i] = (float)draw_real(&bench->draw, least, most);
    for (int i = 0; bench->hostile && i < 3; i++) {
        float oddity = oddities[draw_integer(&bench->draw, 0, COUNT_OF(oddities) - 1)];
        values[draw_integer(&bench->draw, 0, tensor_count(shape) - 1)] = oddity;
    }
    return bench_given(bench, shape, values);
}

Tensor bench_floats(Bench *bench, int64_t rows, int64_t columns, double scale)
{
    Tensor shape = tensor_shape(DTYPE_F32, rows, columns);
    shape.stride += draw_chance(&bench->draw, 2) ? 0 : draw_integer(&bench->draw, 1, 9);
    return floats_place(bench, shape, -scale, scale);
}

Tensor bench_dense_floats(Bench *bench, int64_t rows, int64_t columns, double least, double most)
{
    return floats_place(bench, tensor_shape(DTYPE_F32, rows, columns), least, most);
}

Tensor bench_integers(Bench *bench, int64_t rows, int64_t columns, int bits)
{
    int64_t *values = POOL_NEW(bench->pool, int64_t, rows * columns);
    for (int64_t i = 0; bits && i < rows * columns; i++)
        values[i] = (int64_t)random_bits(bench->draw.key, bench->draw.count++) >> (64 - bits);
    return bench_given(bench, tensor_shape(DTYPE_I64, rows, columns), values);
}

Tensor bench_indices(Bench *bench, int64_t rows, int64_t least, int64_t most)
{
    int32_t *values = POOL_NEW(bench->pool, int32_t, rows);
    for (int64_t i = 0; i < rows; i++)
        values[i] = (int32_t)draw_integer(&bench->draw, least, most);
    return bench_given(bench, tensor_shape(DTYPE_I32, rows, 1), values);
}

Tensor bench_permutation(Bench *bench, int64_t rows)
{
    int32_t *values = POOL_NEW(bench->pool, int32_t, rows);
    for (int64_t i = 0; i < rows; i++)
        values[i] = (int32_t)random_permute(bench->draw.key, (uint64_t)rows, (uint64_t)i);
    return bench_given(bench, tensor_shape(DTYPE_I32, rows, 1), values);
}

/* Some limits are low enough for ordinary chains to exceed. */
GradientSink bench_sink(Bench *bench, int64_t rows, int64_t columns)
{
    GradientSink sink = {.limit = draw_chance(&bench->draw, 4) ? 3.0f : 0x1p17f};
    sink.sums = bench_integers(bench, rows, columns, 50);
    sink.fault = bench_integers(bench, 1, 1, 0).data;
    return sink;
}

void *bench_workspace(Bench *bench, int64_t bytes)
{
    Arena arena;
    Error error;
    ASSERT(backend_reserve(bench->pool, bench->backend, bytes, &arena, &error));
    /* It starts as NaN, so a kernel that relies on what it finds there spoils its result. */
    Tensor all = {arena.base, DTYPE_F32, .rows = 1, .columns = bytes / 4};
    backend_upload(bench->backend, all, memset(pool_take(bench->pool, bytes, 1), 0xff, (size_t)bytes));
    return arena.base;
}

static const uint32_t *area_download(const Bench *bench, int index)
{
    Tensor area = bench->areas[index];
    uint32_t *words = pool_take(bench->pool, tensor_bytes(area), 1);
    tail_poison(bench, area, false);
    backend_download(bench->backend, words, area);
    backend_finish(bench->backend, STREAM_COMPUTE);
    return words;
}

const char *bench_difference(const Bench *expected, const Bench *found)
{
    ASSERT(expected->area_count == found->area_count);
    const char *difference = NULL;
    for (int i = expected->area_count - 1; i >= 0; i--) {
        Tensor area = expected->areas[i];
        const uint32_t *a = area_download(expected, i);
        const uint32_t *b = area_download(found, i);
        int64_t at = 0;
        while (at < tensor_bytes(area) / 4 &&
               (a[at] == b[at] ||
                (area.dtype == DTYPE_F32 && isnan(float_from_bits(a[at])) && isnan(float_from_bits(b[at])))))
            at++;
        if (at < tensor_bytes(area) / 4)
            difference =
                pool_format(found->pool, "tensor %d, word %lld: %08x in place of %08x", i, (long long)at, b[at], a[at]);
    }
    return difference;
}
