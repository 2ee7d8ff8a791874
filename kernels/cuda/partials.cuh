/* A sum that is split among blocks leaves its parts in scratch memory, as floats. They add in ascending order. */
#pragma once

#include "kernels/cuda/kernel.cuh"

/* How many parts of so many elements fit. */
inline int64_t partials_room(const Backend *backend, int64_t elements)
{
    return gpu_of(backend)->scratch_bytes / (elements * (int64_t)sizeof(float));
}

/* Part `index` of a tensor shaped like `like`. The later ones follow as further rows. */
inline Tensor partials_in_scratch(const Backend *backend, Tensor like, int64_t index)
{
    Tensor part = tensor_shape(DTYPE_F32, like.rows, like.columns);
    part.data = reinterpret_cast<float *>(backend->scratch) + index * tensor_numel(like);
    return part;
}

/* `out` is bf16 or floats. Given a `row_count`, the rows from it on are left alone. */
void partials_sum(Backend *backend, Tensor out, Tensor first_part, int64_t parts, Tensor row_count = {});
