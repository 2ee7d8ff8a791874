/* Elementwise kernels: copy, clear, add, the reduction of an all-reduce, and dropout. */
#include "kernels/cpu/common/reductions.h"
#include "kernels/reference/reference.h"

/* Threads take chunks of rows, so that one long row spreads over them as many short ones do. */
static int64_t chunk_count(Tensor tensor)
{
    return tensor.rows * ceil_div(tensor.columns, CHUNK_ELEMENTS);
}

static Tensor chunk_at(Tensor tensor, int64_t index)
{
    ASSERT(tensor.data);
    int64_t per_row = ceil_div(tensor.columns, CHUNK_ELEMENTS);
    Range columns = range_chunk(tensor.columns, index % per_row * CHUNK_ELEMENTS, CHUNK_ELEMENTS);
    return tensor_slice_columns(tensor_slice_rows(tensor, (Range){index / per_row, 1}), columns);
}

void VECTOR_NAME(copy)(Backend *backend, const CopyArgs *args)
{
    if (args->to_rows.data || args->from_rows.data) {
        reference_copy(backend, args);
        return;
    }
    THREADED_FOR(backend, tensor_numel(args->from))
    for (int64_t i = 0; i < chunk_count(args->from); i++) {
        Tensor from = chunk_at(args->from, i);
        memcpy(chunk_at(args->to, i).data, from.data, (size_t)tensor_bytes(from));
    }
}

void VECTOR_NAME(clear)(Backend *backend, const ClearArgs *args)
{
    Tensor flat = tensor_flatten(args->tensor);
    THREADED_FOR(backend, flat.columns)
    for (int64_t i = 0; i < chunk_count(flat); i++)
        reference_clear(backend, &(ClearArgs){chunk_at(flat, i)});
}

static void integers_add(int64_t *out, const int64_t *a, const int64_t *b, int64_t count)
{
#pragma omp simd
    for (int64_t j = 0; j < count; j++)
        out[j] = wrapping_add(a[j], b[j]);
}

void VECTOR_NAME(add)(Backend *backend, const AddArgs *args)
{
    THREADED_FOR(backend, tensor_numel(args->out))
    for (int64_t i = 0; i < chunk_count(args->out); i++) {
        Tensor out = chunk_at(args->out, i);
        if (out.dtype == DTYPE_I64)
            integers_add(out.data, chunk_at(args->a, i).data, chunk_at(args->b, i).data, out.columns);
        else
            floats_add(out.data, chunk_at(args->a, i).data, chunk_at(args->b, i).data, out.columns);
    }
}

/* Returns where the subtree's result lies: in its leaf, or in `out`. The right subtrees stack up in `scratch`. */
static const float *tree_combine(const TreeReduceArgs *args, Range tree, Range columns, float *out, float *scratch)
{
    if (tree.count == 1)
        return float_row(args->parts, tree.first) + columns.first;
    const float *left = tree_combine(args, tree_left(tree), columns, out, scratch);
    const float *right = tree_combine(args, tree_right(tree), columns, scratch, scratch + CHUNK_ELEMENTS);
    if (args->reduction == REDUCE_SUM)
        floats_add(out, left, right, columns.count);
    for (int64_t j = 0; args->reduction == REDUCE_MAX && j < columns.count; j++)
        out[j] = larger_of(left[j], right[j]);
    return out;
}

void VECTOR_NAME(tree_reduce)(Backend *backend, const TreeReduceArgs *args)
{
    ASSERT(args->parts.rows > 1);
    THREADED_FOR(backend, args->out.columns)
    for (int64_t first = 0; first < args->out.columns; first += CHUNK_ELEMENTS)
        tree_combine(args, (Range){0, args->parts.rows}, range_chunk(args->out.columns, first, CHUNK_ELEMENTS),
                     float_row(args->out, 0) + first, thread_scratch(backend));
}

void VECTOR_NAME(dropout)(Backend *backend, const DropoutArgs *args)
{
    int64_t width = args->x.columns;
    THREADED_FOR(backend, tensor_numel(args->x))
    for (int64_t i = 0; i < args->x.rows; i++) {
        uint32_t row_key = dropout_row_key(&args->dropout, i, 0);
        for (int64_t j = 0; j < width; j += LANES) {
            Vector x = vector_load_some(float_row(args->x, i) + j, width - j);
            Vector factors = vector_dropout_factors(&args->dropout, row_key, args->first_column + j);
            for (int lane = 0; args->dropout.jitter != 0.0f && lane < LANES; lane++)
                factors[lane] = dropout_or_jitter_factor(args, row_key, j + lane);
            vector_store_some(float_row(args->out, i) + j, x * factors, width - j);
        }
    }
}
