/* Casts or quantizes weights as minx-convert does, so that a copy in lower precision can be compared with its
 * original. */
#pragma once

#include "models/weights/sources/source.h"

/* Returns the dtype in which a source holds one of the model's tensors. Its weights must be matched. */
DType rounding_type(const ModelSource *source, const char *name);

/* Rounds f32 values on the host, in place, to the dtype in which `target` holds the tensor `name`. */
void rounding_apply(const ModelSource *target, const char *name, Tensor values);
