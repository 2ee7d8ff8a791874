#include "models/nn/parameter.h"

const Leaves uncut_leaves = {1, {0, 1}};

int parts_count(const Part *parts)
{
    int count = 0;
    while (count < MOST_PARTS && parts[count].name)
        count++;
    return count;
}

int64_t parameter_count(const ParameterSpec *spec)
{
    return tensor_count(parameter_shape(spec, uncut_leaves, DTYPE_F32));
}

CutAxis parameter_rows(const ParameterSpec *spec, Leaves leaves)
{
    if (spec->experts)
        leaves = (Leaves){spec->experts, parameter_experts(spec, leaves)};
    CutAxis axis = {.leaves = spec->cut == CUT_ROWS ? leaves : uncut_leaves};
    for (; axis.parts < MOST_PARTS && spec->parts[axis.parts].name; axis.parts++)
        axis.extents[axis.parts] = spec->parts[axis.parts].rows;
    return axis;
}

CutAxis parameter_columns(const ParameterSpec *spec, Leaves leaves)
{
    return (CutAxis){spec->cut == CUT_COLUMNS ? leaves : uncut_leaves, .parts = 1,
                     .extents = {max_i64(1, spec->columns)}};
}

Tensor parameter_shape(const ParameterSpec *spec, Leaves leaves, DType dtype)
{
    CutAxis rows = parameter_rows(spec, leaves);
    CutAxis columns = parameter_columns(spec, leaves);
    return tensor_shape(spec->in_floats ? DTYPE_F32 : dtype, cut_axis_size(&rows), cut_axis_size(&columns));
}

void parameter_slices(Pool *pool, const ParameterSpec *spec, Leaves leaves, const char *group, Tensor values,
                      int64_t first_row, SliceList *slices)
{
    CutAxis rows = parameter_rows(spec, leaves);
    CutAxis columns = parameter_columns(spec, leaves);
    for (int part = 0; part < rows.parts; part++) {
        Range held = cut_axis_part(&rows, part);
        Range present = range_intersect(held, (Range){first_row, values.rows});
        if (!present.count)
            continue;
        Slice slice = {
            .name = pool_format(pool, "%s/%s", group, spec->parts[part].name),
            .values = tensor_rows(values, (Range){present.first - first_row, present.count}),
            .first_row = leaves_span(rows.leaves, rows.extents[part]).first + present.first - held.first,
            .first_column = leaves_span(columns.leaves, columns.extents[0]).first,
            .whole_rows = rows.extents[part],
            .whole_columns = columns.extents[0],
            .is_vector = spec->columns == 0,
        };
        POOL_APPEND(pool, slices->items, slices->count, slice);
    }
}

int parameter_part_at(const ParameterSpec *spec, Leaves leaves, int64_t offset)
{
    CutAxis rows = parameter_rows(spec, leaves);
    int64_t row = offset / parameter_shape(spec, leaves, DTYPE_F32).columns;
    int part = 0;
    while (row >= range_end(cut_axis_part(&rows, part)))
        part++;
    return part;
}
