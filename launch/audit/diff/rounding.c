#include "launch/audit/diff/rounding.h"

#include "kernels/common/elements.h"
#include "models/weights/formats/dtypes.h"
#include "models/weights/stores/packing.h"
#include "models/weights/stores/panel_store.h"

DType rounding_type(const ModelSource *source, const char *name)
{
    const ContainerTensor *held = source->container ? container_find(source->container, name) : NULL;
    if (held && (held->dtype == DTYPE_I8 || held->dtype == DTYPE_FP8))
        return held->dtype;
    return stored_type_dtype(source_stored_type(source, name));
}

/* Scales belong to rows, so any rows may share a panel. Values that are not finite stay, and so differ. */
static void rows_quantise(Tensor shape, Tensor values)
{
    Pool pool = {0};
    Tensor panel = tensor_slice_rows(shape, (Range){0, PANEL_ROWS});
    panel.data = container_buffer_alloc(&pool, panel_bytes(shape));
    for (int64_t first = 0; first < values.rows; first += PANEL_ROWS) {
        float *rows = (float *)values.data + first * values.columns;
        panel.rows = min_i64(PANEL_ROWS, values.rows - first);
        if (!packing_quantize(panel, rows, NULL, 1))
            continue;
        for (int64_t row = 0; row < panel.rows; row++)
            for (int64_t column = 0; column < values.columns; column++)
                rows[row * values.columns + column] = weight_value(panel, row, column);
    }
    pool_free(&pool);
}

void rounding_apply(const ModelSource *narrow, const char *name, Tensor values)
{
    DType dtype = rounding_type(narrow, name);
    if (dtype == DTYPE_I8 || dtype == DTYPE_FP8) {
        rows_quantise(container_shape(container_find(narrow->container, name)), values);
        return;
    }
    StoredType type = source_stored_type(narrow, name);
    float *floats = values.data;
    for (int64_t i = 0; i < tensor_numel(values); i++)
        floats[i] = half_to_float(type, half_from_float(type, floats[i]));
}
