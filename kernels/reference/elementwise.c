/* Elementwise kernels: copy, clear, add, the reduction of an all-reduce, and dropout. */
#include "kernels/common/dropout.h"
#include "kernels/reference/reference.h"

void reference_copy(Backend *backend, const CopyArgs *args)
{
    int64_t rows = args->from_rows.data ? args->from_rows.rows : args->from.rows;
    for (int64_t i = 0; i < rows; i++) {
        int64_t to_row = args->to_rows.data ? index_at(args->to_rows, i) : i;
        int64_t from_row = args->from_rows.data ? index_at(args->from_rows, i) : i;
        Tensor to = tensor_slice_rows(args->to, (Range){to_row, 1});
        Tensor from = tensor_slice_rows(args->from, (Range){from_row, 1});
        memcpy(to.data, from.data, (size_t)tensor_bytes(from));
    }
}

void reference_clear(Backend *backend, const ClearArgs *args)
{
    memset(args->tensor.data, 0, (size_t)tensor_bytes(args->tensor));
}

void reference_add(Backend *backend, const AddArgs *args)
{
    for (int64_t i = 0; i < args->out.rows; i++) {
        for (int64_t j = 0; j < args->out.columns; j++) {
            if (args->out.dtype == DTYPE_I64)
                integer_row(args->out, i)[j] = wrapping_add(integer_row(args->a, i)[j], integer_row(args->b, i)[j]);
            else
                float_row(args->out, i)[j] = float_row(args->a, i)[j] + float_row(args->b, i)[j];
        }
    }
}

static float tree_value(const TreeReduceArgs *args, Range tree, int64_t column)
{
    if (tree.count == 1)
        return float_row(args->parts, tree.first)[column];
    float left = tree_value(args, tree_left(tree), column);
    float right = tree_value(args, tree_right(tree), column);
    return args->reduction == REDUCE_SUM ? left + right : larger_of(left, right);
}

void reference_tree_reduce(Backend *backend, const TreeReduceArgs *args)
{
    for (int64_t j = 0; j < args->out.columns; j++)
        float_row(args->out, 0)[j] = tree_value(args, (Range){0, args->parts.rows}, j);
}

void reference_dropout(Backend *backend, const DropoutArgs *args)
{
    for (int64_t i = 0; i < args->x.rows; i++) {
        uint32_t row_key = dropout_row_key(&args->dropout, i, 0);
        for (int64_t j = 0; j < args->x.columns; j++)
            float_row(args->out, i)[j] = float_row(args->x, i)[j] * dropout_or_jitter_factor(args, row_key, j);
    }
}
