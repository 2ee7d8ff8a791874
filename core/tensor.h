/* A tensor is a view of rows in device memory. It owns nothing, and only `kernels/` may read its elements. */
#pragma once

#include "core/base.h"

typedef enum {
    DTYPE_F32,
    DTYPE_I32,
    DTYPE_I64,
    DTYPE_BF16,
    /* Only in panels. */
    DTYPE_F16,
    DTYPE_I8,  /* with a scale for each row, by which a product's finished sums are yet to be multiplied */
    DTYPE_FP8, /* E4M3 without NaN. An element is its value times the scale of its row and group of columns */
} DType;

/* A matrix of weights may lie in panels of so many rows. A panel holds its rows' first elements, then their second
 * ones, and so on, which is the order in which a product's chains need them. The last is filled up with zeros, and
 * the first starts on 16 bytes. The layout is the same on every device, and a range of rows that starts on a panel is a
 * tensor like any other. A panel of a scaled type starts with its scales, as floats: its rows' for the first group of
 * columns, then for the second, and so on. */
enum { PANEL_ROWS = 32, SCALE_GROUP_COLUMNS = 128 };

typedef struct {
    void *data; /* NULL where an optional tensor is absent */
    DType dtype;
    int node; /* its place on the tape; 0 if no gradient is wanted */
    int64_t rows;
    int64_t columns;
    int64_t stride; /* elements from one row to the next */
    int64_t length; /* of activations: the rows of one sequence */
    bool in_panels;
    uint8_t scale_phase; /* in FP8: the columns that its first group lacks */
} Tensor;

HOST_DEVICE int64_t dtype_size(DType dtype)
{
    return dtype == DTYPE_I64 ? 8 : dtype == DTYPE_BF16 || dtype == DTYPE_F16 ? 2 : dtype >= DTYPE_I8 ? 1 : 4;
}

/* Of each row. */
HOST_DEVICE int64_t tensor_scale_groups(Tensor tensor)
{
    return tensor.dtype == DTYPE_FP8 ? ceil_div(tensor.scale_phase + tensor.stride, SCALE_GROUP_COLUMNS)
                                     : tensor.dtype == DTYPE_I8;
}

/* The room of a row's scales, in elements. */
HOST_DEVICE int64_t tensor_scale_elements(Tensor tensor)
{
    return (int64_t)sizeof(float) * tensor_scale_groups(tensor);
}

/* Dense rows, with no memory yet. */
static inline Tensor tensor_shape(DType dtype, int64_t rows, int64_t columns)
{
    return (Tensor){.dtype = dtype, .rows = rows, .columns = columns, .stride = columns, .length = rows};
}

/* The same tokens as `like`, with another width and no memory yet. */
static inline Tensor tensor_shape_like(Tensor like, DType dtype, int64_t columns)
{
    Tensor shape = tensor_shape(dtype, like.rows, columns);
    shape.length = like.length;
    return shape;
}

static inline int64_t tensor_numel(Tensor tensor)
{
    return tensor.rows * tensor.columns;
}

static inline bool tensor_is_contiguous(Tensor tensor)
{
    return tensor.stride == tensor.columns || tensor.rows <= 1;
}

/* Of a dense tensor. */
static inline int64_t tensor_bytes(Tensor tensor)
{
    ASSERT(tensor_is_contiguous(tensor));
    return round_up(tensor.rows, tensor.in_panels ? PANEL_ROWS : 1) * (tensor_scale_elements(tensor) + tensor.columns) *
           dtype_size(tensor.dtype);
}

/* In elements, from the start of a tensor in panels. */
HOST_DEVICE int64_t panel_offset(Tensor tensor, int64_t row, int64_t column)
{
    int64_t lead = tensor_scale_elements(tensor);
    return (row / PANEL_ROWS * (lead + tensor.stride) + lead + column) * PANEL_ROWS + row % PANEL_ROWS;
}

/* Where an element's scale lies. Those of the panel's next rows follow it. */
HOST_DEVICE float *panel_scale(Tensor tensor, int64_t row, int64_t column)
{
    int64_t group = tensor.dtype == DTYPE_FP8 ? (tensor.scale_phase + column) / SCALE_GROUP_COLUMNS : 0;
    char *panel = (char *)tensor.data + row / PANEL_ROWS * (tensor_scale_elements(tensor) + tensor.stride) * PANEL_ROWS;
    return (float *)panel + group * PANEL_ROWS + row % PANEL_ROWS;
}

static inline Tensor tensor_slice_rows(Tensor tensor, Range rows)
{
    if (tensor.data)
        tensor.data = (char *)tensor.data +
                      rows.first * (tensor_scale_elements(tensor) + tensor.stride) * dtype_size(tensor.dtype);
    tensor.rows = rows.count;
    tensor.length = min_i64(tensor.length, rows.count);
    return tensor;
}

static inline Tensor tensor_slice_columns(Tensor tensor, Range columns)
{
    if (tensor.data)
        tensor.data = (char *)tensor.data + columns.first * dtype_size(tensor.dtype);
    tensor.columns = columns.count;
    return tensor;
}

/* A dense tensor's elements as one row. */
static inline Tensor tensor_flatten(Tensor tensor)
{
    Tensor flat = tensor_shape(tensor.dtype, 1, tensor_bytes(tensor) / dtype_size(tensor.dtype));
    flat.data = tensor.data;
    return flat;
}
