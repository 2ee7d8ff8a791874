/* Moving and combining rows. */
#include "kernels/cpu/reductions.h"
#include "kernels/reference/reference.h"

/* Work on a tensor comes in pieces of rows, so that one long row spreads over the threads as many short ones do. */
static int64_t piece_count(Tensor tensor)
{
    return tensor.rows * ceil_div(tensor.columns, PIECE_ELEMENTS);
}

static Tensor piece_of(Tensor tensor, int64_t index)
{
    ASSERT(tensor.data);
    int64_t per_row = ceil_div(tensor.columns, PIECE_ELEMENTS);
    Range columns = range_chunk(tensor.columns, index % per_row * PIECE_ELEMENTS, PIECE_ELEMENTS);
    return tensor_slice_columns(tensor_slice_rows(tensor, (Range){index / per_row, 1}), columns);
}

void VECTOR_NAME(copy)(Backend *backend, const CopyArgs *args)
{
    if (args->to_rows.data || args->from_rows.data) {
        reference_copy(backend, args);
        return;
    }
    THREADED_FOR(backend, tensor_numel(args->from))
    for (int64_t i = 0; i < piece_count(args->from); i++) {
        Tensor from = piece_of(args->from, i);
        memcpy(piece_of(args->to, i).data, from.data, (size_t)tensor_bytes(from));
    }
}

void VECTOR_NAME(clear)(Backend *backend, const ClearArgs *args)
{
    Tensor flat = tensor_flatten(args->tensor);
    THREADED_FOR(backend, flat.columns)
    for (int64_t i = 0; i < piece_count(flat); i++)
        reference_clear(backend, &(ClearArgs){piece_of(flat, i)});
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
    for (int64_t i = 0; i < piece_count(args->out); i++) {
        Tensor out = piece_of(args->out, i);
        if (out.dtype == DTYPE_I64)
            integers_add(out.data, piece_of(args->a, i).data, piece_of(args->b, i).data, out.columns);
        else
            floats_add(out.data, piece_of(args->a, i).data, piece_of(args->b, i).data, out.columns);
    }
}

/* Gives where the subtree's result lies: in its leaf, or in `out`. The right subtrees stack up in `spare`. */
static const float *tree_combine(const TreeReduceArgs *args, Range tree, Range columns, float *out, float *spare)
{
    if (tree.count == 1)
        return float_row(args->parts, tree.first) + columns.first;
    const float *left = tree_combine(args, tree_left(tree), columns, out, spare);
    const float *right = tree_combine(args, tree_right(tree), columns, spare, spare + PIECE_ELEMENTS);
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
    for (int64_t first = 0; first < args->out.columns; first += PIECE_ELEMENTS)
        tree_combine(args, (Range){0, args->parts.rows}, range_chunk(args->out.columns, first, PIECE_ELEMENTS),
                     float_row(args->out, 0) + first, thread_scratch(backend));
}
