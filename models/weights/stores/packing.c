/* Packing into panels, and weight quantization: int8 has a scale for each row, and FP8 (E4M3) one for each row and
 * group of columns. */
#include "models/weights/stores/packing.h"

#include <string.h>

#include "core/math/portable_math.h"
#include "models/weights/formats/dtypes.h"

Range packing_padded_rows(const ParameterSpec *spec, Range rows)
{
    if (!spec->experts || !packing_uses_panels(spec))
        return rows;
    int64_t expert_rows = parameter_expert_rows(spec);
    int64_t padding = round_up(expert_rows, PANEL_ROWS) - expert_rows;
    return (Range){rows.first + rows.first / expert_rows * padding, rows.count + rows.count / expert_rows * padding};
}

Tensor packing_shape(const ParameterSpec *spec, Leaves leaves, DType dtype)
{
    Tensor local = parameter_local_shape(spec, leaves, dtype);
    Tensor shape = tensor_shape(dtype, packing_padded_rows(spec, (Range){0, local.rows}).count, local.columns);
    shape.in_panels = true;
    /* A row-parallel partition may start within a group of columns that share a scale. */
    int64_t first_column = leaves_range(parameter_column_axis(spec, leaves).leaves, spec->columns).first;
    shape.scale_phase = (uint8_t)(dtype == DTYPE_FP8 ? first_column % SCALE_GROUP_COLUMNS : 0);
    return shape;
}

bool packing_pack(Tensor panels, const float *rows, int threads)
{
    bool exact = true;
#pragma omp parallel for num_threads(threads) reduction(&& : exact)
    for (int64_t row = 0; row < round_up(panels.rows, PANEL_ROWS); row++) {
        for (int64_t column = 0; column < panels.columns; column++) {
            float value = row < panels.rows ? rows[row * panels.columns + column] : 0.0f;
            int64_t at = panel_offset(panels, row, column);
            if (panels.dtype == DTYPE_F32) {
                ((float *)panels.data)[at] = value;
                continue;
            }
            bool is_bf16 = panels.dtype == DTYPE_BF16;
            uint16_t bits = is_bf16 ? (uint16_t)(float_bits(value) >> 16) : half_from_float(STORED_F16, value);
            ((uint16_t *)panels.data)[at] = bits;
            exact &= float_bits(is_bf16 ? bf16_to_float(bits) : f16_to_float(bits)) == float_bits(value);
        }
    }
    return exact;
}

/* Converts a value within FP8's range. Dropping an f16's last bits would round twice, so the value is first rounded to
 * FP8's precision by adding and subtracting a large power of two. */
static uint8_t fp8_from_float(float value)
{
    float magnitude = fminf(fabsf(value), FP8_MAX);
    float rounder = float_from_bits(float_bits(fmaxf(magnitude, 0x1p-6f)) & float_bits(INFINITY)) * 0x1p20f;
    uint16_t half = half_from_float(STORED_F16, ((magnitude + rounder) - rounder) / FP8_GAIN);
    return (uint8_t)(half >> FP8_SHIFT | (signbit(value) ? FP8_SIGN : 0));
}

/* Quantizes the columns of one row that share a scale. `values` and `given_scales` are that whole row. */
static bool group_quantize(Tensor panels, int64_t row, Range columns, const float *values, const float *given_scales)
{
    bool is_fp8 = panels.dtype == DTYPE_FP8;
    bool finite = true;
    float absmax = 0.0f;
    for (int64_t j = columns.first; j < range_end(columns); j++) {
        finite &= isfinite(values[j]) != 0;
        absmax = fmaxf(absmax, fabsf(values[j]));
    }
    float scale = given_scales ? given_scales[columns.first] : absmax / (float)(is_fp8 ? FP8_MAX : INT8_MAX);
    *panel_scale(panels, row, columns.first) = scale;
    uint8_t *code = (uint8_t *)panels.data + panel_offset(panels, row, columns.first);
    for (int64_t j = columns.first; finite && j < range_end(columns); j++, code += PANEL_ROWS) {
        float scaled = scale != 0.0f ? values[j] / scale : 0.0f;
        *code = is_fp8 ? fp8_from_float(scaled) : (uint8_t)(int8_t)rintf(fmaxf(-INT8_MAX, fminf(scaled, INT8_MAX)));
    }
    return finite;
}

bool packing_quantize(Tensor panels, const float *rows, const float *scales, int threads)
{
    bool finite = true;
    int64_t group_columns = panels.dtype == DTYPE_FP8 ? SCALE_GROUP_COLUMNS : panels.columns;
    memset(panels.data, 0, (size_t)tensor_bytes(panels));
#pragma omp parallel for num_threads(threads) schedule(static, PANEL_ROWS) reduction(&& : finite)
    for (int64_t row = 0; row < panels.rows; row++)
        for (int64_t first = -panels.scale_phase; first < panels.columns; first += group_columns) {
            Range columns = range_intersect((Range){first, group_columns}, (Range){0, panels.columns});
            finite &= group_quantize(panels, row, columns, rows + row * panels.columns,
                                     scales ? scales + row * panels.columns : NULL);
        }
    return finite;
}

static char *element_at(Tensor tensor, int64_t row, int64_t column)
{
    int64_t at = tensor.in_panels ? panel_offset(tensor, row, column) : row * tensor.stride + column;
    return (char *)tensor.data + at * dtype_size(tensor.dtype);
}

void packing_clear_rows(Tensor panels, int64_t first_row)
{
    for (int64_t row = first_row; row < panels.rows; row++) {
        for (int64_t column = 0; column < panels.columns; column++)
            memset(element_at(panels, row, column), 0, (size_t)dtype_size(panels.dtype));
        for (int64_t group = 0; group < tensor_scale_groups(panels); group++)
            panel_scale(panels, row, 0)[group * PANEL_ROWS] = 0.0f;
    }
}

void packing_copy(Tensor to, int64_t first_row, Tensor from, Range rows, Range columns)
{
    ASSERT(to.dtype == from.dtype && to.in_panels == from.in_panels && to.columns == columns.count);
    int64_t size = dtype_size(to.dtype);
    /* Rows are copied in bands that lie within one panel on both sides. */
    int64_t done = 0;
    while (done < rows.count) {
        int64_t source = rows.first + done;
        int64_t target = first_row + done;
        int64_t left_in_panel = PANEL_ROWS - max_i64(source % PANEL_ROWS, target % PANEL_ROWS);
        int64_t band = to.in_panels ? min_i64(rows.count - done, left_in_panel) : 1;
        int64_t columns_per_copy = band == PANEL_ROWS || !to.in_panels ? columns.count : 1;
        for (int64_t column = 0; column < columns.count; column += columns_per_copy)
            memcpy(element_at(to, target, column), element_at(from, source, columns.first + column),
                   (size_t)(band * columns_per_copy * size));
        for (int64_t group = 0; group < tensor_scale_groups(to); group++)
            memcpy(panel_scale(to, target, 0) + group * PANEL_ROWS,
                   panel_scale(from, source, columns.first) + group * PANEL_ROWS, (size_t)band * sizeof(float));
        done += band;
    }
}
