/* Weights that are read from files and never change: all of them in inference, and LoRA's base in training. In exact
 * numerics each matrix keeps the dtype that it was stored in, and is packed into panels for the matmul kernels, and
 * vectors are f32. In fast numerics only int8 and FP8 stay packed, and all else becomes bf16. */
#pragma once

#include "models/nn/placement.h"
#include "models/nn/weights.h"
#include "models/weights/sources/source.h"

#define STORED_TYPE_MISMATCH "%s: %s holds values that the type in its stored_types cannot; remove that key"

/* Loading needs at most this much host memory. */
enum { PANEL_STORE_STAGING_BYTES = 48 * MIB };

DType stored_type_dtype(StoredType type);

/* Returns the floating-point dtype in which transformers' files hold a parameter, or once held it. The source's weights
 * must be matched. */
DType source_float_dtype(const ModelSource *source, const ParameterSpec *spec);

/* The same, but a container has dtypes of its own. */
DType source_parameter_dtype(const ModelSource *source, const ParameterSpec *spec);

/* Whether transformers' files hold a parameter in FP8, in blocks that panels can hold as they are. */
bool source_has_fp8_panels(const ModelSource *source, const ParameterSpec *spec);

/* Returns a view of a matched source, in which each FP8 element reads as its scale. */
ModelSource source_scales_view(Pool *pool, const ModelSource *source);

/* Returns the dtype in which a matrix is held, if it is stored as `dtype`. */
static inline DType panel_store_dtype(Numerics numerics, DType dtype)
{
    return numerics.choice == NUMERICS_EXACT || dtype >= DTYPE_I8 ? dtype : numerics.weight;
}

/* Returns the dtype, shape and layout in which this rank holds its partition of a parameter that is stored as `dtype`.
 */
Tensor panel_store_shape(const Placement *placement, Parameter parameter, DType dtype);

/* Wraps one tensor for each parameter as Weights. They may be packed or row-major, and never change. */
Weights *fixed_store_create(Pool *pool, Tensor *tensors);

/* Allocates this rank's weights, and leaves them unfilled. The source's weights must be matched. */
Weights *panel_store_create(Pool *pool, const Placement *placement, const ModelSource *source, Arena *arena);

/* Reads and packs the tensors that have rows, a few MiB at a time. Both arrays are [parameter]. A tensor is the rows of
 * its panel_store_shape from `first_rows` on, which start on a panel. Without `first_rows` all are whole. */
MUST_CHECK bool panel_store_load(const Placement *placement, const ModelSource *source, Backend *backend,
                                 const Tensor *tensors, const int64_t *first_rows, Error *error);
