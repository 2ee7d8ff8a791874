/* A tensor is a view of rows in device memory. It owns nothing, and only `kernels/` may read its elements. */
#pragma once

#include "core/base.h"

typedef enum {
    DTYPE_F32,
    DTYPE_I32,
    DTYPE_I64,
    DTYPE_BF16,
} DType;

typedef struct {
    void *data; /* NULL where an optional tensor is absent */
    DType dtype;
    int node; /* its place on the tape; 0 if no gradient is wanted */
    int64_t rows;
    int64_t columns;
    int64_t stride; /* elements from one row to the next */
    int64_t length; /* of activations: the rows of one sequence */
} Tensor;

static inline int64_t dtype_size(DType dtype)
{
    return dtype == DTYPE_I64 ? 8 : dtype == DTYPE_BF16 ? 2 : 4;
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

static inline int64_t tensor_count(Tensor tensor)
{
    return tensor.rows * tensor.columns;
}

static inline bool tensor_is_dense(Tensor tensor)
{
    return tensor.stride == tensor.columns || tensor.rows <= 1;
}

/* Of a dense tensor. */
static inline int64_t tensor_bytes(Tensor tensor)
{
    ASSERT(tensor_is_dense(tensor));
    return tensor_count(tensor) * dtype_size(tensor.dtype);
}

static inline Tensor tensor_rows(Tensor tensor, Range rows)
{
    if (tensor.data)
        tensor.data = (char *)tensor.data + rows.first * tensor.stride * dtype_size(tensor.dtype);
    tensor.rows = rows.count;
    tensor.length = min_i64(tensor.length, rows.count);
    return tensor;
}

static inline Tensor tensor_columns(Tensor tensor, Range columns)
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
