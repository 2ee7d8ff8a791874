#include "models/nn/parameter.h"

const Leaves unpartitioned_leaves = {.total = 1, .owned = {0, 1}};

int parameter_part_count(const ParameterPart *parts)
{
    int count = 0;
    while (count < MAX_FUSED_PARTS && parts[count].name)
        count++;
    return count;
}

int64_t parameter_element_count(const ParameterSpec *spec)
{
    return tensor_numel(parameter_local_shape(spec, unpartitioned_leaves, DTYPE_F32));
}

PartitionedAxis parameter_row_axis(const ParameterSpec *spec, Leaves leaves)
{
    /* A stack is partitioned only between experts, so each expert acts as a leaf. */
    if (spec->experts)
        leaves = (Leaves){spec->experts, parameter_local_experts(spec, leaves)};
    PartitionedAxis axis = {.leaves = spec->parallel_style == COLUMN_PARALLEL ? leaves : unpartitioned_leaves};
    axis.parts = parameter_part_count(spec->parts);
    for (int part = 0; part < axis.parts; part++)
        axis.extents[part] = spec->parts[part].rows;
    return axis;
}

PartitionedAxis parameter_column_axis(const ParameterSpec *spec, Leaves leaves)
{
    return (PartitionedAxis){.leaves = spec->parallel_style == ROW_PARALLEL ? leaves : unpartitioned_leaves,
                             .parts = 1,
                             .extents = {max_i64(1, spec->columns)}};
}

Tensor parameter_local_shape(const ParameterSpec *spec, Leaves leaves, DType dtype)
{
    PartitionedAxis rows = parameter_row_axis(spec, leaves);
    PartitionedAxis columns = parameter_column_axis(spec, leaves);
    return tensor_shape(spec->keep_f32 ? DTYPE_F32 : dtype, partitioned_axis_local_size(&rows),
                        partitioned_axis_local_size(&columns));
}

void parameter_slices(Pool *pool, const ParameterSpec *spec, Leaves leaves, const char *group, Tensor values,
                      int64_t first_row, SliceList *slices)
{
    PartitionedAxis rows = parameter_row_axis(spec, leaves);
    PartitionedAxis columns = parameter_column_axis(spec, leaves);
    for (int part = 0; part < rows.parts; part++) {
        Range held = partitioned_axis_part(&rows, part);
        Range present = range_intersect(held, (Range){first_row, values.rows});
        if (!present.count)
            continue;
        Slice slice = {
            .name = pool_format(pool, "%s/%s", group, spec->parts[part].name),
            .values = tensor_slice_rows(values, (Range){present.first - first_row, present.count}),
            .first_row = leaves_range(rows.leaves, rows.extents[part]).first + present.first - held.first,
            .first_column = leaves_range(columns.leaves, columns.extents[0]).first,
            .global_rows = rows.extents[part],
            .global_columns = columns.extents[0],
            .is_vector = spec->columns == 0,
        };
        POOL_APPEND(pool, slices->items, slices->count, slice);
    }
}

int parameter_part_at(const ParameterSpec *spec, Leaves leaves, int64_t offset)
{
    PartitionedAxis rows = parameter_row_axis(spec, leaves);
    int64_t row = offset / parameter_local_shape(spec, leaves, DTYPE_F32).columns;
    int part = 0;
    while (row >= range_end(partitioned_axis_part(&rows, part)))
        part++;
    return part;
}
