/* Elementwise kernels: copy, clear, add, the reduction of an all-reduce, and dropout. */
#include "kernels/cuda/common/leaf_tree.cuh"

/* The arguments' tensors count in words, and `from` has as many rows as are to be copied. */
template <typename Word> KERNEL(THREADS, 1) copy_kernel(BY_VALUE CopyArgs args)
{
    Piece piece = piece_at<1>(args.from, thread_index());
    if (!piece.count)
        return;
    int64_t to = args.to_rows.data ? index_at(args.to_rows, piece.row) : piece.row;
    int64_t from = args.from_rows.data ? index_at(args.from_rows, piece.row) : piece.row;
    global_store(element<Word>(args.to, to, piece.column), global_load(element<Word>(args.from, from, piece.column)));
}

template <int N> KERNEL(THREADS, 1) copy_downcast_kernel(BY_VALUE CopyArgs args)
{
    Piece piece = piece_at<N>(args.from, thread_index());
    if (!piece.count)
        return;
    int64_t to = args.to_rows.data ? index_at(args.to_rows, piece.row) : piece.row;
    int64_t from = args.from_rows.data ? index_at(args.from_rows, piece.row) : piece.row;
    Floats<N> values = load_some<N>(element<float>(args.from, from, piece.column), piece.count);
    store_some(element<Bf16>(args.to, to, piece.column), values, piece.count);
}

template <typename Word> static void words_copy(Backend *backend, CopyArgs args)
{
    int64_t size = dtype_size(args.from.dtype);
    args.from.columns = args.from.columns * size / (int64_t)sizeof(Word);
    args.from.stride = args.from.stride * size / (int64_t)sizeof(Word);
    args.to.stride = args.to.stride * size / (int64_t)sizeof(Word);
    LAUNCH(backend, copy_kernel<Word>, over_pieces<1>(args.from), args);
}

void cuda_copy(Backend *backend, const CopyArgs *given)
{
    CopyArgs args = *given;
    bool aligned = are_aligned(args.to, args.from);
    args.from.rows = args.from_rows.data ? args.from_rows.rows : args.from.rows;
    ASSERT(args.to.dtype == args.from.dtype || (args.to.dtype == DTYPE_BF16 && args.from.dtype == DTYPE_F32));
    if (args.to.dtype != args.from.dtype && aligned)
        LAUNCH(backend, copy_downcast_kernel<8>, over_pieces<8>(args.from), args);
    else if (args.to.dtype != args.from.dtype)
        LAUNCH(backend, copy_downcast_kernel<1>, over_pieces<1>(args.from), args);
    else if (aligned && args.from.columns * dtype_size(args.from.dtype) % 16 == 0)
        words_copy<Pack<uint32_t, 4>>(backend, args);
    else
        words_copy<uint16_t>(backend, args);
}

void cuda_clear(Backend *backend, const ClearArgs *args)
{
    if (tensor_numel(args->tensor))
        gpu_check(cudaMemsetAsync(args->tensor.data, 0, (size_t)tensor_bytes(args->tensor),
                                  gpu_of(backend)->streams[STREAM_COMPUTE]),
                  "clearing memory");
}

template <typename T, int N> KERNEL(THREADS, 1) add_kernel(BY_VALUE AddArgs args)
{
    auto [row, column, count] = piece_at<N>(args.out, thread_index());
    if (!count)
        return;
    Floats<N> sum = load_some<N>(element<T>(args.a, row, column), count);
    Floats<N> b = load_some<N>(element<T>(args.b, row, column), count);
    FOR_EACH (i, N)
        sum.at[i] += b.at[i];
    store_some(element<T>(args.out, row, column), sum, count);
}

static KERNEL(THREADS, 1) add_int64_kernel(BY_VALUE AddArgs args)
{
    auto [row, column, count] = piece_at<1>(args.out, thread_index());
    if (count)
        global_store(element<int64_t>(args.out, row, column),
                     wrapping_add(global_load(element<int64_t>(args.a, row, column)),
                                  global_load(element<int64_t>(args.b, row, column))));
}

void cuda_add(Backend *backend, const AddArgs *args)
{
    if (args->out.dtype == DTYPE_I64) {
        LAUNCH(backend, add_int64_kernel, over_pieces<1>(args->out), *args);
        return;
    }
    dispatch_packing<ELEMENTWISE_FLOATS>(args->out.dtype, are_aligned(args->out, args->a, args->b),
                                         [&]<typename T, int N>(Packing<T, N>) {
                                             LAUNCH(backend, (add_kernel<T, N>), over_pieces<N>(args->out), *args);
                                         });
}

static KERNEL(THREADS, 1) tree_reduce_kernel(BY_VALUE TreeReduceArgs args, BY_VALUE LeafTree tree)
{
    int64_t column = thread_index();
    auto part = [&](int row) { return load_one(element<float>(args.parts, row, column)); };
    if (column < args.out.columns)
        store_one(element<float>(args.out, 0, column), leaf_tree_reduce(tree, args.reduction, part));
}

/* It reduces in fp32, and rounds once. */
template <int N> KERNEL(THREADS, 1) reduce_bf16_kernel(BY_VALUE TreeReduceArgs args)
{
    auto [row, column, count] = piece_at<N>(args.out, thread_index());
    if (!count)
        return;
    Floats<N> result = load_some<N>(element<Bf16>(args.parts, 0, column), count);
    UNROLLED_BY_4
    for (int64_t part = 1; part < args.parts.rows; part++) {
        Floats<N> next = load_some<N>(element<Bf16>(args.parts, part, column), count);
        FOR_EACH (i, N)
            result.at[i] =
                args.reduction == REDUCE_SUM ? result.at[i] + next.at[i] : larger_of(result.at[i], next.at[i]);
    }
    store_some(element<Bf16>(args.out, row, column), result, count);
}

void cuda_tree_reduce(Backend *backend, const TreeReduceArgs *args)
{
    if (args->out.dtype == DTYPE_F32)
        LAUNCH(backend, tree_reduce_kernel, over_pieces<1>(args->out), *args, leaf_tree_create(args->parts.rows));
    else if (are_aligned(args->out, args->parts))
        LAUNCH(backend, reduce_bf16_kernel<8>, over_pieces<8>(args->out), *args);
    else
        LAUNCH(backend, reduce_bf16_kernel<1>, over_pieces<1>(args->out), *args);
}

template <typename T, int N> KERNEL(THREADS, 1) dropout_kernel(BY_VALUE DropoutArgs args)
{
    auto [row, column, count] = piece_at<N>(args.x, thread_index());
    if (!count)
        return;
    Floats<N> values = load_some<N>(element<T>(args.x, row, column), count);
    uint32_t row_key = dropout_row_key(&args.dropout, row, 0);
    FOR_EACH (i, N)
        values.at[i] *= dropout_or_jitter_factor(&args, row_key, column + i);
    store_some(element<T>(args.out, row, column), values, count);
}

void cuda_dropout(Backend *backend, const DropoutArgs *args)
{
    dispatch_packing<ELEMENTWISE_FLOATS>(args->x.dtype, are_aligned(args->out, args->x),
                                         [&]<typename T, int N>(Packing<T, N>) {
                                             LAUNCH(backend, (dropout_kernel<T, N>), over_pieces<N>(args->x), *args);
                                         });
}
