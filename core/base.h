/* What every file needs: fixed-width types, assertions, and half-open ranges. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
/* HOST_DEVICE marks an inline function that CUDA kernels call too. UNROLL_WHOLLY unrolls its short loops on the host,
 * as nvcc does unasked. */
#ifdef __CUDACC__
#define HOST_DEVICE static inline __host__ __device__
#define UNROLL_WHOLLY
#else
#define HOST_DEVICE static inline
#define UNROLL_WHOLLY _Pragma("GCC unroll 16")
#endif

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define GIB ((int64_t)1 << 30)

/* Marks a bug of ours, never bad input. It stays on in release builds. */
#define ASSERT(condition) ((condition) ? (void)0 : assertion_fail(#condition, __FILE__, __LINE__))

__attribute__((noreturn)) void assertion_fail(const char *condition, const char *file, int line);

/* The integers [first, first + count). */
typedef struct {
    int64_t first;
    int64_t count;
} Range;

HOST_DEVICE int64_t min_i64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

HOST_DEVICE int64_t max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

HOST_DEVICE int64_t ceil_div(int64_t value, int64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

HOST_DEVICE int64_t round_up(int64_t value, int64_t multiple)
{
    return ceil_div(value, multiple) * multiple;
}

HOST_DEVICE int64_t range_end(Range range)
{
    return range.first + range.count;
}

HOST_DEVICE bool range_contains(Range range, int64_t index)
{
    return index >= range.first && index < range_end(range);
}

static inline Range range_intersect(Range a, Range b)
{
    int64_t first = max_i64(a.first, b.first);
    return (Range){first, max_i64(0, min_i64(range_end(a), range_end(b)) - first)};
}

/* Splits [0, total) into `parts` ranges, like numpy.array_split, and returns the one at `index`. Their sizes differ by
 * at most one, and the larger come first. */
HOST_DEVICE Range range_split(int64_t total, int64_t parts, int64_t index)
{
    int64_t size = total / parts;
    int64_t larger_parts = total % parts;
    return (Range){index * size + min_i64(index, larger_parts), index < larger_parts ? size + 1 : size};
}

/* Returns the chunk of [0, total) that starts at `first` and holds at most `size` items. */
HOST_DEVICE Range range_chunk(int64_t total, int64_t first, int64_t size)
{
    return (Range){first, min_i64(size, total - first)};
}
