/* Reads elements. Every format comes down to an offset and strides in a plain file, which is open only for the call. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "core/math/portable_math.h"
#include "models/weights/formats/reader.h"

/* One read fetches at most a window, and passes over no gap that would have saved a page. */
enum { WINDOW_BYTES = 256 * KIB, MAX_GAP_BYTES = 4 * KIB };

typedef struct {
    int64_t count;
    int64_t stride; /* in the file, in bytes */
    int64_t step;   /* in the result, in elements */
} Axis;

typedef struct {
    const StoredTensor *tensor;
    int descriptor;
    char *window;
    void *values; /* int64_t for integers, else float */
} Fetch;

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

static bool window_fill(const Fetch *fetch, int64_t offset, int64_t size, Error *error)
{
    for (int64_t done = 0; done < size;) {
        ssize_t count = pread(fetch->descriptor, fetch->window + done, (size_t)(size - done), offset + done);
        if (count == 0 || (count < 0 && errno != EINTR))
            return FAIL_INPUT(error, "%s", count ? strerror(errno) : "the file was cut short after it was opened");
        done += max_i64(0, count);
    }
    return true;
}

#define LOAD(Type, bytes) (*(Type *)memcpy(&(Type){0}, bytes, sizeof(Type)))

static void line_convert(const Fetch *fetch, const char *from, int64_t to, Axis line)
{
    StoredType type = fetch->tensor->type;
    float *reals = fetch->values;
    int64_t *integers = fetch->values;
    for (int64_t i = 0; i < line.count; i++, to += line.step) {
        const char *bytes = from + i * line.stride;
        if (fetch->tensor->scales)
            reals[to] = (*bytes & FP8_NAN) == FP8_NAN ? NAN : fp8_to_float(LOAD(uint8_t, bytes));
        else if (type == STORED_F32)
            reals[to] = LOAD(float, bytes);
        else if (type == STORED_INTEGER)
            integers[to] = fetch->tensor->storage->element_size == 4 ? LOAD(int32_t, bytes) : LOAD(int64_t, bytes);
        else
            reals[to] = half_to_float(type, LOAD(uint16_t, bytes));
    }
}

/* Halves a block across its longer stride until one read serves it, so that transposed tensors are quick too. */
static bool block_fetch(const Fetch *fetch, int64_t offset, int64_t to, Axis outer, Axis inner, Error *error)
{
    if (inner.count > 1 && (outer.count == 1 || inner.stride > outer.stride)) {
        Axis longer = inner;
        inner = outer;
        outer = longer;
    }
    int64_t line = (inner.count - 1) * inner.stride + fetch->tensor->storage->element_size;
    int64_t span = (outer.count - 1) * outer.stride + line;
    if (outer.count > 1 && (span > WINDOW_BYTES || outer.stride - line >= MAX_GAP_BYTES)) {
        Axis half = {outer.count / 2, outer.stride, outer.step};
        outer.count -= half.count;
        return block_fetch(fetch, offset, to, half, inner, error) &&
               block_fetch(fetch, offset + half.count * half.stride, to + half.count * half.step, outer, inner, error);
    }
    if (!window_fill(fetch, offset, span, error))
        return false;
    for (int64_t i = 0; i < outer.count; i++)
        line_convert(fetch, fetch->window + i * outer.stride, to + i * outer.step, inner);
    return true;
}

static int64_t row_offset(const StoredTensor *tensor, int64_t row)
{
    int64_t elements = 0;
    for (int i = tensor->dimensions - 2; i >= 0; row /= tensor->shape[i--])
        elements += row % tensor->shape[i] * tensor->storage->strides[i];
    return tensor->storage->offset + elements * tensor->storage->element_size;
}

static bool rectangle_fetch(const Fetch *fetch, Range rows, Range columns, Error *error)
{
    const StoredTensor *tensor = fetch->tensor;
    const TensorStorage *storage = tensor->storage;
    Axis across = {columns.count, storage->strides[max_i64(0, tensor->dimensions - 1)] * storage->element_size, 1};
    /* Rows lie evenly in runs of this many: all of them, unless the leading dimensions were permuted or sliced. */
    int64_t run = 1;
    int64_t stride = storage->strides[max_i64(0, tensor->dimensions - 2)];
    for (int i = tensor->dimensions - 2; i >= 0 && storage->strides[i] == run * stride; i--)
        run *= tensor->shape[i];
    for (int64_t row = rows.first; row < range_end(rows);) {
        Axis down = {min_i64(run - row % run, range_end(rows) - row), stride * storage->element_size, columns.count};
        int64_t offset = row_offset(tensor, row) + columns.first * across.stride;
        if (!block_fetch(fetch, offset, (row - rows.first) * columns.count, down, across, error))
            return false;
        row += down.count;
    }
    return true;
}

static bool stored_fetch(const StoredTensor *tensor, Range rows, Range columns, void *values, Error *error)
{
    ASSERT(rows.first >= 0 && rows.count >= 0 && range_end(rows) <= stored_rows(tensor));
    ASSERT(columns.first >= 0 && columns.count >= 0 && range_end(columns) <= stored_columns(tensor));
    if (!rows.count || !columns.count)
        return true;
    Pool pool = {0};
    char *window = POOL_NEW(&pool, char, WINDOW_BYTES);
    Fetch fetch = {
        .tensor = tensor, .descriptor = open(tensor->path, O_RDONLY | O_CLOEXEC), .window = window, .values = values};
    bool ok = (fetch.descriptor >= 0 || FAIL_INPUT(error, "%s", strerror(errno))) &&
              rectangle_fetch(&fetch, rows, columns, error);
    if (!ok)
        error_prefix(error, "%s: cannot read tensor '%s': ", tensor->path, tensor->name);
    if (fetch.descriptor >= 0)
        close(fetch.descriptor);
    pool_free(&pool);
    return ok;
}

bool stored_read(const StoredTensor *tensor, Range rows, Range columns, float *values, Error *error)
{
    if (tensor->type > STORED_F16)
        return FAIL_INPUT(error, "%s: tensor '%s' is %s; save it as f32, bf16 or f16", tensor->path, tensor->name,
                          tensor->type_name);
    for (int64_t i = 0; tensor->reads_scales && i < rows.count * columns.count; i++)
        values[i] = 1.0f;
    return (tensor->reads_scales || stored_fetch(tensor, rows, columns, values, error)) &&
           (!tensor->scales || fp8_scales_apply(tensor, rows, columns, values, error));
}

bool stored_read_integers(const StoredTensor *tensor, int64_t *values, Error *error)
{
    if (tensor->type != STORED_INTEGER)
        return FAIL_INPUT(error, "%s: tensor '%s' is %s; save it as int32 or int64", tensor->path, tensor->name,
                          tensor->type_name);
    return stored_fetch(tensor, (Range){0, stored_rows(tensor)}, (Range){0, stored_columns(tensor)}, values, error);
}
