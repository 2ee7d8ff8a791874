/* Rounds weights as minx-convert does, so that a narrower copy can be tied to its original. */
#pragma once

#include "models/weights/sources/source.h"

/* The type that a source, whose weights are matched, holds one of the model's tensors in. */
DType rounding_type(const ModelSource *source, const char *name);

/* Rounds the values of a slice of weights on the host to the type that `narrow` holds them in, and widens them again.
 */
void rounding_apply(const ModelSource *narrow, const char *name, Tensor values);
