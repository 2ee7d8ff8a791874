/* A sum that is split among thread blocks, as in split-K, leaves its parts in scratch memory as fp32. A further
 * kernel adds them in ascending order, so the result is deterministic. */
#pragma once

#include "kernels/cuda/common/kernel.cuh"

/* Returns how many parts of so many elements fit. */
inline int64_t partials_capacity(const Backend *backend, int64_t elements)
{
    return gpu_of(backend)->scratch_bytes / (elements * (int64_t)sizeof(float));
}

/* Returns part `index` of a tensor shaped like `like`. The later parts follow as further rows. */
inline Tensor partials_in_scratch(const Backend *backend, Tensor like, int64_t index)
{
    Tensor part = tensor_shape(DTYPE_F32, like.rows, like.columns);
    part.data = reinterpret_cast<float *>(backend->scratch) + index * tensor_numel(like);
    return part;
}

/* Sums the parts into `out`, which is bf16 or fp32. Given a `row_count`, the rows from it on are left alone. */
void partials_sum(Backend *backend, Tensor out, Tensor first_part, int64_t parts, Tensor row_count = {});
