/* Adds the partial sums of a split kernel. */
#include "kernels/cuda/common/partial_sums.cuh"

template <typename T, int N>
KERNEL(THREADS, 1)
partial_sums_kernel(BY_VALUE Tensor out, BY_VALUE Tensor first_part, int parts, BY_VALUE Tensor row_count)
{
    auto [row, column, count] = piece_at<N>(out, thread_index());
    if (!count || row >= rows_in_use(out, row_count))
        return;
    Floats<N> sum = {};
    UNROLLED_BY_4
    for (int part = 0; part < parts; part++) {
        Floats<N> terms = load<N>(element<float>(first_part, part * out.rows + row, column));
        FOR_EACH (i, N)
            sum.at[i] += terms.at[i];
    }
    store(element<T>(out, row, column), sum);
}

void partials_sum(Backend *backend, Tensor out, Tensor first_part, int64_t parts, Tensor row_count)
{
    dispatch_packing<ELEMENTWISE_FLOATS>(out.dtype, are_in_chunks(out), [&]<typename T, int N>(Packing<T, N>) {
        LAUNCH(backend, (partial_sums_kernel<T, N>), over_pieces<N>(out), out, first_part, (int)parts, row_count);
    });
}
