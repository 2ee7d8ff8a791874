#include "models/weights/container/shard_map.h"

#include <string.h>

#include "kernels/common/elements.h"
#include "models/weights/sources/hf_loader.h"
#include "models/weights/stores/packing.h"

static bool part_match(const Container *container, const ParameterSpec *spec, ParameterPart part, Error *error)
{
    const ContainerTensor *tensor = container_find(container, part.name);
    if (!tensor)
        return FAIL_INPUT(error, TENSOR_MISSING, container->folder, part.name);
    if (tensor->rows != part.rows || tensor->columns != max_i64(1, spec->columns) ||
        tensor->matrices != max_i64(1, spec->experts) || tensor->in_panels != packing_uses_panels(spec))
        return FAIL_INPUT(error, "%s: %s does not have the shape or the layout that the config asks for",
                          container->folder, part.name);
    return tensor->dtype == container_find(container, spec->parts[0].name)->dtype ||
           FAIL_INPUT(error, "%s: %s must have the type of %s", container->folder, part.name, spec->parts[0].name);
}

bool container_match_model(const Container *container, const Model *model, const Schema *schema, Error *error)
{
    Pool pool = {0};
    bool *claimed = POOL_NEW(&pool, bool, container->tensor_count);
    bool ok = true;
    NamedTensors all = model_named_tensors(&pool, model);
    for (const NamedTensor *next = all.items; ok && next < all.items + all.count; next++)
        if ((ok = part_match(container, next->spec, next->part, error)))
            claimed[container_find(container, next->part.name) - container->tensors] = true;
    for (int i = 0; ok && i < container->tensor_count; i++)
        ok = claimed[i] || schema_ignores(schema, container->tensors[i].name) ||
             FAIL_INPUT(error, TENSOR_UNEXPECTED, container->folder, container->tensors[i].name);
    pool_free(&pool);
    return ok;
}

ShardMap shard_map_create(const Container *container, const ParameterSpec *spec, Leaves leaves)
{
    PartitionedAxis rows = parameter_row_axis(spec, leaves);
    PartitionedAxis columns = parameter_column_axis(spec, leaves);
    ShardMap holding = {.container = container,
                        .columns = leaves_range(columns.leaves, columns.extents[0]),
                        .segment_count = rows.parts};
    for (int part = 0; part < rows.parts; part++) {
        Range held = partitioned_axis_part(&rows, part);
        Range stored = {leaves_range(rows.leaves, rows.extents[part]).first, held.count};
        holding.segments[part] =
            (ShardSegment){packing_padded_rows(spec, held), container_find(container, spec->parts[part].name),
                           packing_padded_rows(spec, stored).first};
    }
    holding.shape = container_shape(holding.segments->tensor);
    holding.shape.rows = holding.shape.length = range_end(holding.segments[rows.parts - 1].rows);
    holding.shape.columns = holding.shape.stride = holding.columns.count;
    holding.shape.scale_phase =
        (uint8_t)(holding.shape.dtype == DTYPE_FP8 ? holding.columns.first % SCALE_GROUP_COLUMNS : 0);
    return holding;
}

const ShardSegment *shard_map_segment_at(const ShardMap *holding, int64_t row)
{
    const ShardSegment *run = holding->segments;
    while (row >= range_end(run->rows))
        run++;
    return run;
}

bool shard_map_is_zero_copy(const ShardMap *holding)
{
    bool ready = holding->columns.count == holding->segments->tensor->columns;
    for (int i = 0; i < holding->segment_count; i++)
        ready &= holding->segments[i].first_stored_row % PANEL_ROWS == 0;
    return ready;
}

int64_t shard_map_min_staging_bytes(const ShardMap *holding)
{
    return container_buffer_bytes(panel_bytes(container_shape(holding->segments->tensor)));
}

bool shard_map_read_rows(const ShardMap *holding, int64_t first_row, Tensor to, StagingBuffer *room, Error *error)
{
    int64_t most =
        (room->bytes - CONTAINER_ALIGNMENT) / panel_bytes(container_shape(holding->segments->tensor)) * PANEL_ROWS;
    ASSERT(most > 0);
    for (int64_t done = 0, count; done < to.rows; done += count) {
        const ShardSegment *run = shard_map_segment_at(holding, first_row + done);
        int64_t stored = run->first_stored_row + first_row + done - run->rows.first;
        int64_t skipped = stored % PANEL_ROWS;
        count = min_i64(most - skipped, min_i64(to.rows - done, range_end(run->rows) - first_row - done));
        ContainerRead fetch = {.tensor = run->tensor,
                               .rows = {stored - skipped, skipped + count},
                               .columns = holding->columns,
                               .buffer = room->memory};
        if (!container_read_rows(holding->container, &fetch, error))
            return false;
        room->bytes_read += fetch.bytes_read;
        packing_copy(to, done, fetch.view, (Range){skipped, count}, holding->columns);
    }
    return true;
}

static StagingBuffer room_take(Pool *pool, const ShardMap *holding, int64_t rows)
{
    int64_t wanted = shard_map_min_staging_bytes(holding) * (rows / PANEL_ROWS + 2);
    int64_t bytes = max_i64(shard_map_min_staging_bytes(holding), min_i64(wanted, SHARD_LOAD_STAGING_BYTES / 2));
    return (StagingBuffer){container_buffer_alloc(pool, bytes), bytes};
}

bool shard_map_load(const ShardMap *holding, Backend *backend, Tensor to, int64_t *bytes_read, Error *error)
{
    Pool pool = {0};
    StagingBuffer room = room_take(&pool, holding, to.rows);
    int64_t step = backend->host_memory ? to.rows : max_i64(1, room.bytes / panel_bytes(to)) * PANEL_ROWS;
    void *passage =
        backend->host_memory ? to.data : pool_alloc(&pool, tensor_bytes(tensor_slice_rows(to, (Range){0, step})), 1);
    bool ok = true;
    for (const ShardSegment *run = holding->segments; ok && run < holding->segments + holding->segment_count; run++) {
        Range stored = {run->first_stored_row, range_intersect(run->rows, (Range){0, to.rows}).count};
        ok = container_verify_rows(holding->container, run->tensor, stored, error);
    }
    for (int64_t first = 0; ok && first < to.rows; first += step) {
        Tensor piece = tensor_slice_rows(to, range_chunk(to.rows, first, step));
        Tensor on_host = piece;
        on_host.data = passage;
        ok = shard_map_read_rows(holding, first, on_host, &room, error);
        if (ok && !backend->host_memory) {
            backend_upload(backend, piece, passage);
            backend_synchronize(backend, STREAM_COMPUTE);
        }
    }
    *bytes_read += room.bytes_read;
    pool_free(&pool);
    return ok;
}

bool container_read_slice(const Container *container, Backend *backend, const Slice *slice, Error *error)
{
    Pool pool = {0};
    const ContainerTensor *tensor = container_find(container, strchr(slice->name, '/') + 1);
    Tensor stored = container_shape(tensor);
    Range columns = {slice->first_column, slice->values.columns};
    int64_t height = tensor->rows / tensor->matrices;
    int64_t step =
        min_i64(round_up(height, PANEL_ROWS), max_i64(1, SHARD_LOAD_STAGING_BYTES / panel_bytes(stored)) * PANEL_ROWS);
    char *buffer = container_buffer_alloc(
        &pool, container_buffer_bytes(tensor_bytes(tensor_slice_rows(stored, (Range){0, step}))));
    float *floats = POOL_NEW(&pool, float, min_i64(step, slice->values.rows) * columns.count);
    bool ok = true;
    for (int64_t done = 0, count; ok && done < slice->values.rows; done += count) {
        int64_t row = (slice->first_row + done) % height;
        int64_t skipped = row % PANEL_ROWS;
        int64_t first = (slice->first_row + done) / height * (stored.rows / tensor->matrices) + row - skipped;
        count = min_i64(step - skipped, min_i64(slice->values.rows - done, height - row));
        ContainerRead fetch = {
            .tensor = tensor, .rows = {first, skipped + count}, .columns = columns, .buffer = buffer};
        ok = container_read_rows(container, &fetch, error);
        for (int64_t i = 0; ok && i < count; i++)
            for (int64_t j = 0; j < columns.count; j++)
                floats[i * columns.count + j] = weight_value(fetch.view, skipped + i, columns.first + j);
        if (ok)
            rows_upload(backend, tensor_slice_rows(slice->values, (Range){done, count}), floats);
    }
    pool_free(&pool);
    return ok;
}
