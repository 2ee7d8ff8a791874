/* Reads a tensor's elements. Every format comes down to an offset and strides in a plain file, which is open only
 * during the call. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "core/math/portable_math.h"
#include "models/weights/formats/reader.h"

/* One read brings at most a window of bytes, and includes no gap between elements as large as a page. */
enum { WINDOW_BYTES = 256 * KIB, MAX_GAP_BYTES = 4 * KIB };

typedef struct {
    int64_t count;
    int64_t stride;     /* in the file, in bytes */
    int64_t out_stride; /* in the result, in elements */
} Dimension;

typedef struct {
    const StoredTensor *tensor;
    int descriptor;
    char *window;
    void *values; /* int64_t for a tensor of integers, otherwise float */
} StridedRead;

int64_t stored_rows(const StoredTensor *tensor)
{
    int64_t rows = 1;
    for (int i = 0; i < tensor->dimensions - 1; i++)
        rows *= tensor->shape[i];
    return rows;
}

int64_t stored_columns(const StoredTensor *tensor)
{
    return tensor->dimensions ? tensor->shape[tensor->dimensions - 1] : 1;
}

static bool window_fill(const StridedRead *read, int64_t offset, int64_t size, Error *error)
{
    for (int64_t done = 0; done < size;) {
        ssize_t count = pread(read->descriptor, read->window + done, (size_t)(size - done), offset + done);
        if (count == 0 || (count < 0 && errno != EINTR))
            return FAIL_INPUT(error, "%s", count ? strerror(errno) : "the file was cut short after it was opened");
        done += max_i64(0, count);
    }
    return true;
}

#define LOAD(Type, bytes) (*(Type *)memcpy(&(Type){0}, bytes, sizeof(Type)))

/* Upcasts the elements along one dimension, from the window into the result from its index `to`. */
static void line_convert(const StridedRead *read, const char *from, int64_t to, Dimension line)
{
    StoredType type = read->tensor->type;
    float *floats = read->values;
    int64_t *integers = read->values;
    for (int64_t i = 0; i < line.count; i++, to += line.out_stride) {
        const char *bytes = from + i * line.stride;
        if (read->tensor->scales)
            floats[to] = (*bytes & FP8_NAN) == FP8_NAN ? NAN : fp8_to_float(LOAD(uint8_t, bytes));
        else if (type == STORED_F32)
            floats[to] = LOAD(float, bytes);
        else if (type == STORED_INTEGER)
            integers[to] = read->tensor->storage->element_size == 4 ? LOAD(int32_t, bytes) : LOAD(int64_t, bytes);
        else
            floats[to] = half_to_float(type, LOAD(uint16_t, bytes));
    }
}

/* Halves a block across its longer stride until one read serves it, so that transposed tensors are quick too. */
static bool block_read(const StridedRead *read, int64_t offset, int64_t to, Dimension outer, Dimension inner,
                       Error *error)
{
    if (inner.count > 1 && (outer.count == 1 || inner.stride > outer.stride)) {
        Dimension longer = inner;
        inner = outer;
        outer = longer;
    }
    int64_t line = (inner.count - 1) * inner.stride + read->tensor->storage->element_size;
    int64_t span = (outer.count - 1) * outer.stride + line;
    if (outer.count > 1 && (span > WINDOW_BYTES || outer.stride - line >= MAX_GAP_BYTES)) {
        Dimension half = {outer.count / 2, outer.stride, outer.out_stride};
        outer.count -= half.count;
        return block_read(read, offset, to, half, inner, error) &&
               block_read(read, offset + half.count * half.stride, to + half.count * half.out_stride, outer, inner,
                          error);
    }
    if (!window_fill(read, offset, span, error))
        return false;
    for (int64_t i = 0; i < outer.count; i++)
        line_convert(read, read->window + i * outer.stride, to + i * outer.out_stride, inner);
    return true;
}

/* Returns the offset in the file of a row, which counts through all dimensions but the last. */
static int64_t row_offset(const StoredTensor *tensor, int64_t row)
{
    int64_t elements = 0;
    for (int i = tensor->dimensions - 2; i >= 0; i--) {
        elements += row % tensor->shape[i] * tensor->storage->strides[i];
        row /= tensor->shape[i];
    }
    return tensor->storage->offset + elements * tensor->storage->element_size;
}

static bool rectangle_read(const StridedRead *read, Range rows, Range columns, Error *error)
{
    const StoredTensor *tensor = read->tensor;
    const TensorStorage *storage = tensor->storage;
    Dimension across = {columns.count, storage->strides[max_i64(0, tensor->dimensions - 1)] * storage->element_size, 1};
    /* So many rows at a time are evenly spaced: all of them, unless the leading dimensions were permuted or sliced. */
    int64_t even_rows = 1;
    int64_t stride = storage->strides[max_i64(0, tensor->dimensions - 2)];
    for (int i = tensor->dimensions - 2; i >= 0 && storage->strides[i] == even_rows * stride; i--)
        even_rows *= tensor->shape[i];
    for (int64_t row = rows.first; row < range_end(rows);) {
        Dimension down = {min_i64(even_rows - row % even_rows, range_end(rows) - row), stride * storage->element_size,
                          columns.count};
        int64_t offset = row_offset(tensor, row) + columns.first * across.stride;
        if (!block_read(read, offset, (row - rows.first) * columns.count, down, across, error))
            return false;
        row += down.count;
    }
    return true;
}

static bool elements_read(const StoredTensor *tensor, Range rows, Range columns, void *values, Error *error)
{
    ASSERT(rows.first >= 0 && rows.count >= 0 && range_end(rows) <= stored_rows(tensor));
    ASSERT(columns.first >= 0 && columns.count >= 0 && range_end(columns) <= stored_columns(tensor));
    if (!rows.count || !columns.count)
        return true;
    Pool pool = {0};
    char *window = POOL_NEW(&pool, char, WINDOW_BYTES);
    StridedRead read = {
        .tensor = tensor, .descriptor = open(tensor->path, O_RDONLY | O_CLOEXEC), .window = window, .values = values};
    bool ok = (read.descriptor >= 0 || FAIL_INPUT(error, "%s", strerror(errno))) &&
              rectangle_read(&read, rows, columns, error);
    if (!ok)
        error_prefix(error, "%s: cannot read tensor '%s': ", tensor->path, tensor->name);
    if (read.descriptor >= 0)
        close(read.descriptor);
    pool_free(&pool);
    return ok;
}

bool stored_read(const StoredTensor *tensor, Range rows, Range columns, float *values, Error *error)
{
    if (tensor->type > STORED_F16)
        return FAIL_INPUT(error, "%s: tensor '%s' is %s; save it as f32, bf16 or f16", tensor->path, tensor->name,
                          tensor->type_name);
    if (tensor->reads_scales) {
        for (int64_t i = 0; i < rows.count * columns.count; i++)
            values[i] = 1.0f;
    } else if (!elements_read(tensor, rows, columns, values, error)) {
        return false;
    }
    return !tensor->scales || fp8_scales_apply(tensor, rows, columns, values, error);
}

bool stored_read_integers(const StoredTensor *tensor, int64_t *values, Error *error)
{
    if (tensor->type != STORED_INTEGER)
        return FAIL_INPUT(error, "%s: tensor '%s' is %s; save it as int32 or int64", tensor->path, tensor->name,
                          tensor->type_name);
    return elements_read(tensor, (Range){0, stored_rows(tensor)}, (Range){0, stored_columns(tensor)}, values, error);
}
