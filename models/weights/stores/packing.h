/* Packs weights into panels on the host, with or without quantization to int8 or FP8. A panel is PANEL_ROWS rows of a
 * matrix, stored column by column, which is the order in which the matmul kernels read them. */
#pragma once

#include "models/nn/parameter.h"

/* Vectors, and matrices that an op needs row-major, are not packed. */
static inline bool packing_uses_panels(const ParameterSpec *spec)
{
    return spec->columns && !spec->keep_row_major;
}

/* Converts a parameter's rows to packed ones, in which each expert starts on a new panel. `rows` must be whole experts,
 * or lie within one. */
Range packing_padded_rows(const ParameterSpec *spec, Range rows);

/* Returns the shape of the partition of the rank that owns `leaves`, packed into panels of this dtype. */
Tensor packing_shape(const ParameterSpec *spec, Leaves leaves, DType dtype);

/* Packs `rows`, [panels.rows, panels.columns], into f32, bf16 or f16. Returns false if that would round any value. */
bool packing_pack(Tensor panels, const float *rows, int threads);

/* Quantizes `rows` to int8 or FP8, rounding to nearest. Each scale maps the largest magnitude in its group to the
 * largest code (absmax), unless `scales` gives one for each value. Returns false if a value is not finite. */
bool packing_quantize(Tensor panels, const float *rows, const float *scales, int threads);

/* Zeroes a matrix in panels from `first_row` on, with any scales. */
void packing_clear_rows(Tensor panels, int64_t first_row);

/* Copies a rectangle of `from` to whole rows of `to`, starting at `first_row`. Both must have the same dtype and
 * layout. */
void packing_copy(Tensor to, int64_t first_row, Tensor from, Range rows, Range columns);
