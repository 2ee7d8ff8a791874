/* Moves weights into and between panels, on the host. */
#pragma once

#include "models/nn/parameter.h"

static inline bool packing_uses_panels(const ParameterSpec *spec)
{
    return spec->columns && !spec->keep_row_major;
}

/* Each expert of a stack starts on a new panel. `rows` are the parameter's, of whole experts or within one. */
Range packing_padded_rows(const ParameterSpec *spec, Range rows);

/* From dense rows of floats. Gives false if the panels' type cannot hold every value. */
bool packing_pack(Tensor panels, const float *rows, int threads);

/* The same into a scaled type, rounding to nearest. A scale takes the largest of its values to the largest code, unless
 * `scales` has one for each value. Gives false if a value is not finite. */
bool packing_quantize(Tensor panels, const float *rows, const float *scales, int threads);

/* Copies a rectangle of `from` to the whole rows of `to` from `first_row`. Both have one type and layout. */
void packing_copy(Tensor to, int64_t first_row, Tensor from, Range rows, Range columns);
