/* Makes a round trip through bf16, f16, int8 or FP8. */
#include "launch/audit/diff/rounding.h"

#include "kernels/common/elements.h"
#include "models/weights/formats/dtypes.h"
#include "models/weights/stores/packing.h"
#include "models/weights/stores/panel_store.h"

DType rounding_type(const ModelSource *source, const char *name)
{
    const ContainerTensor *stored = source->container ? container_find(source->container, name) : NULL;
    if (stored && (stored->dtype == DTYPE_I8 || stored->dtype == DTYPE_FP8))
        return stored->dtype;
    return stored_type_dtype(source_stored_type(source, name));
}

/* Each scale belongs to one row, so any rows may share a panel. A panel with values that are not finite is left as it
 * is, and so shows as a difference. */
static void rows_quantize(Tensor shape, Tensor values)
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

void rounding_apply(const ModelSource *target, const char *name, Tensor values)
{
    DType dtype = rounding_type(target, name);
    if (dtype == DTYPE_I8 || dtype == DTYPE_FP8) {
        rows_quantize(container_shape(container_find(target->container, name)), values);
        return;
    }
    StoredType type = source_stored_type(target, name);
    float *floats = values.data;
    for (int64_t i = 0; i < tensor_numel(values); i++)
        floats[i] = half_to_float(type, half_from_float(type, floats[i]));
}
