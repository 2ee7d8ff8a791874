#include "kernels/cuda/partials.cuh"

template <typename T, int N>
KERNEL(THREADS, 1)
parts_add(BY_VALUE Tensor out, BY_VALUE Tensor first_part, int parts, BY_VALUE Tensor row_count)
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
    form_choose<POINTWISE>(out.dtype, are_in_chunks(out), [&]<typename T, int N>(Form<T, N>) {
        LAUNCH(backend, (parts_add<T, N>), over_pieces<N>(out), out, first_part, (int)parts, row_count);
    });
}
