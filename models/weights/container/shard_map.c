/* Matches a container with a model, and reads a rank's partitions from it. */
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
    NamedTensors tensors = model_named_tensors(&pool, model);
    for (int i = 0; ok && i < tensors.count; i++) {
        const NamedTensor *tensor = &tensors.items[i];
        ok = part_match(container, tensor->spec, tensor->part, error);
        if (ok)
            claimed[container_find(container, tensor->part.name) - container->tensors] = true;
    }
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
    ShardMap map = {.container = container,
                    .columns = leaves_range(columns.leaves, columns.extents[0]),
                    .segment_count = rows.parts};
    for (int part = 0; part < rows.parts; part++) {
        Range local = partitioned_axis_part(&rows, part);
        Range stored = {leaves_range(rows.leaves, rows.extents[part]).first, local.count};
        map.segments[part] =
            (ShardSegment){packing_padded_rows(spec, local), container_find(container, spec->parts[part].name),
                           packing_padded_rows(spec, stored).first};
    }
    ASSERT(rows.parts > 0);
    DType dtype = map.segments->tensor->dtype;
    map.shape =
        packing_uses_panels(spec) ? packing_shape(spec, leaves, dtype) : parameter_local_shape(spec, leaves, dtype);
    return map;
}

const ShardSegment *shard_map_segment_at(const ShardMap *map, int64_t row)
{
    const ShardSegment *segment = map->segments;
    while (row >= range_end(segment->rows))
        segment++;
    return segment;
}

/* Returns those of some rows of a segment that the container has. A vocabulary may have grown beyond them. */
static Range segment_stored_rows(const ShardSegment *segment, int64_t first_row, int64_t count)
{
    Range wanted = {segment->first_stored_row + first_row - segment->rows.first, count};
    return range_intersect(wanted, (Range){0, container_shape(segment->tensor).rows});
}

bool shard_map_is_zero_copy(const ShardMap *map)
{
    bool ready = map->columns.count == map->segments->tensor->columns;
    for (const ShardSegment *segment = map->segments; segment < map->segments + map->segment_count; segment++) {
        Range stored = segment_stored_rows(segment, segment->rows.first, segment->rows.count);
        ready &= stored.first % PANEL_ROWS == 0 && stored.count == segment->rows.count;
    }
    return ready;
}

int64_t shard_map_min_staging_bytes(const ShardMap *map)
{
    return container_buffer_bytes(panel_bytes(container_shape(map->segments->tensor)));
}

bool shard_map_read_rows(const ShardMap *map, int64_t first_row, Tensor to, StagingBuffer *staging, Error *error)
{
    int64_t stored_panel_bytes = panel_bytes(container_shape(map->segments->tensor));
    int64_t max_rows = (staging->bytes - CONTAINER_ALIGNMENT) / stored_panel_bytes * PANEL_ROWS;
    ASSERT(max_rows > 0);
    int64_t done = 0;
    while (done < to.rows) {
        int64_t row = first_row + done;
        const ShardSegment *segment = shard_map_segment_at(map, row);
        Range stored = segment_stored_rows(segment, row, min_i64(to.rows - done, range_end(segment->rows) - row));
        if (!stored.count) {
            packing_clear_rows(to, done);
            break;
        }
        int64_t skipped = stored.first % PANEL_ROWS; /* a read starts on a panel */
        int64_t count = min_i64(max_rows - skipped, stored.count);
        ContainerRead read = {
            .tensor = segment->tensor,
            .rows = {stored.first - skipped, skipped + count},
            .columns = map->columns,
            .buffer = staging->memory,
        };
        if (!container_read_rows(map->container, &read, error))
            return false;
        staging->bytes_read += read.bytes_read;
        packing_copy(to, done, read.view, (Range){skipped, count}, map->columns);
        done += count;
    }
    return true;
}

static StagingBuffer staging_alloc(Pool *pool, const ShardMap *map, int64_t rows)
{
    int64_t wanted = shard_map_min_staging_bytes(map) * (rows / PANEL_ROWS + 2);
    int64_t bytes = max_i64(shard_map_min_staging_bytes(map), min_i64(wanted, SHARD_LOAD_STAGING_BYTES / 2));
    return (StagingBuffer){container_buffer_alloc(pool, bytes), bytes};
}

bool shard_map_load(const ShardMap *map, Backend *backend, int64_t first_row, Tensor to, int64_t *bytes_read,
                    Error *error)
{
    Pool pool = {0};
    StagingBuffer staging = staging_alloc(&pool, map, to.rows);
    int64_t chunk_rows = backend->host_memory ? to.rows : max_i64(1, staging.bytes / panel_bytes(to)) * PANEL_ROWS;
    void *host_chunk = backend->host_memory
                           ? to.data
                           : pool_alloc(&pool, tensor_bytes(tensor_slice_rows(to, (Range){0, chunk_rows})), 1);
    bool ok = true;
    for (const ShardSegment *segment = map->segments; ok && segment < map->segments + map->segment_count; segment++) {
        Range wanted = range_intersect(segment->rows, (Range){first_row, to.rows});
        Range stored = segment_stored_rows(segment, wanted.first, wanted.count);
        ok = !stored.count || container_verify_rows(map->container, segment->tensor, stored, error);
    }
    for (int64_t first = 0; ok && first < to.rows; first += chunk_rows) {
        Tensor chunk = tensor_slice_rows(to, range_chunk(to.rows, first, chunk_rows));
        Tensor on_host = chunk;
        on_host.data = host_chunk;
        ok = shard_map_read_rows(map, first_row + first, on_host, &staging, error);
        if (ok && !backend->host_memory) {
            backend_upload(backend, chunk, host_chunk);
            backend_synchronize(backend, STREAM_COMPUTE);
        }
    }
    *bytes_read += staging.bytes_read;
    pool_free(&pool);
    return ok;
}

bool container_read_slice(const Container *container, Backend *backend, const Slice *slice, Error *error)
{
    Pool pool = {0};
    const ContainerTensor *tensor = container_find(container, strchr(slice->name, '/') + 1);
    Tensor stored = container_shape(tensor);
    Range columns = {slice->first_column, slice->values.columns};
    int64_t matrix_rows = tensor->rows / tensor->matrices;
    int64_t chunk_rows = min_i64(round_up(matrix_rows, PANEL_ROWS),
                                 max_i64(1, SHARD_LOAD_STAGING_BYTES / panel_bytes(stored)) * PANEL_ROWS);
    char *buffer = container_buffer_alloc(
        &pool, container_buffer_bytes(tensor_bytes(tensor_slice_rows(stored, (Range){0, chunk_rows}))));
    float *floats = POOL_NEW(&pool, float, min_i64(chunk_rows, slice->values.rows) * columns.count);
    bool ok = true;
    int64_t done = 0;
    while (ok && done < slice->values.rows) {
        int64_t matrix = (slice->first_row + done) / matrix_rows;
        int64_t row = (slice->first_row + done) % matrix_rows;
        int64_t skipped = row % PANEL_ROWS;
        int64_t first = matrix * (stored.rows / tensor->matrices) + row - skipped;
        int64_t count = min_i64(chunk_rows - skipped, min_i64(slice->values.rows - done, matrix_rows - row));
        ContainerRead read = {.tensor = tensor, .rows = {first, skipped + count}, .columns = columns, .buffer = buffer};
        ok = container_read_rows(container, &read, error);
        for (int64_t i = 0; ok && i < count; i++)
            for (int64_t j = 0; j < columns.count; j++)
                floats[i * columns.count + j] = weight_value(read.view, skipped + i, columns.first + j);
        if (ok)
            rows_upload(backend, tensor_slice_rows(slice->values, (Range){done, count}), floats);
        done += count;
    }
    pool_free(&pool);
    return ok;
}
