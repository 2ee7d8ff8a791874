/* Writes a container's files of tensors, hashing each region on the way, and then its index. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "core/config/json.h"
#include "models/weights/container/container.h"

enum { CHUNK_BYTES = 4 * MIB, REGION_BYTES = 16 * MIB };

typedef struct {
    Pool *pool;
    const char *folder;
    const ContainerContent *content;
    json_t *files, *tensors;
    FILE *file; /* the file being written, which is the last in `files` */
    const char *path;
    int64_t size;
} ContainerWriter;

/* Returns the fewest whole panels, as rows, that make an aligned region of at least REGION_BYTES. */
static int64_t region_rows_choose(Tensor shape)
{
    int64_t panels = ceil_div(REGION_BYTES, panel_bytes(shape));
    while (panels * panel_bytes(shape) % CONTAINER_ALIGNMENT)
        panels++;
    return panels * PANEL_ROWS;
}

static bool write_fail(const ContainerWriter *writer, Error *error)
{
    return FAIL_RUN(error, "cannot write %s: %s", writer->path, strerror(errno));
}

static bool file_finish(ContainerWriter *writer, Error *error)
{
    FILE *file = writer->file;
    writer->file = NULL;
    if (!file)
        return true;
    json_object_set_new(json_array_get(writer->files, json_array_size(writer->files) - 1), "bytes",
                        json_integer(writer->size));
    return (fclose(file) == 0 || write_fail(writer, error)) && file_sync(writer->path, error);
}

static bool file_begin(ContainerWriter *writer, Error *error)
{
    if (!file_finish(writer, error))
        return false;
    const char *name = pool_format(writer->pool, "weights-%05zu.bin", json_array_size(writer->files) + 1);
    json_array_append_new(writer->files, json_pack("{s:s}", "name", name));
    writer->path = path_join(writer->pool, writer->folder, name);
    writer->size = 0;
    writer->file = fopen(writer->path, "wb");
    return writer->file || write_fail(writer, error);
}

static bool region_write(ContainerWriter *writer, int index, Range region, json_t *digests, Error *error)
{
    const ContainerContent *content = writer->content;
    const ContainerTensor *tensor = &content->tensors[index];
    Tensor shape = container_shape(tensor);
    int64_t matrix_rows = shape.rows / tensor->matrices;
    int64_t chunk_rows = ceil_div(CHUNK_BYTES, panel_bytes(shape)) * PANEL_ROWS;
    Sha256 hash = sha256_init();
    bool ok = true;
    int64_t first = region.first;
    while (ok && first < range_end(region)) {
        Pool pool = {0};
        int64_t matrix_end = (first / matrix_rows + 1) * matrix_rows;
        Range rows = range_chunk(min_i64(range_end(region), matrix_end), first, chunk_rows);
        int64_t bytes = container_byte_range(tensor, rows).count;
        Tensor stored = tensor_slice_rows(shape, rows);
        stored.data = pool_alloc(&pool, bytes, 1);
        ok = content->produce(content->context, index, first, stored, error);
        if (ok && fwrite(stored.data, 1, (size_t)bytes, writer->file) != (size_t)bytes)
            ok = write_fail(writer, error);
        sha256_update(&hash, stored.data, bytes);
        writer->size += bytes;
        first = range_end(rows);
        pool_free(&pool);
    }
    json_array_append_new(digests, json_string(sha256_final(&hash).hex));
    return ok;
}

static bool tensor_write(ContainerWriter *writer, int index, Error *error)
{
    ContainerTensor *tensor = &writer->content->tensors[index];
    Tensor shape = container_shape(tensor);
    bool fits = writer->file && writer->size + tensor_bytes(shape) <= writer->content->max_file_bytes;
    if (!fits && !file_begin(writer, error))
        return false;
    tensor->file = (int64_t)json_array_size(writer->files) - 1;
    tensor->offset = writer->size;
    tensor->region_rows = region_rows_choose(shape);
    json_t *digests = json_array();
    json_array_append_new(writer->tensors,
                          json_pack("{s:s,s:s,s:I,s:I,s:I,s:b,s:I,s:I,s:I,s:o}", "name", tensor->name, "type",
                                    container_type_name(tensor->dtype), "rows", (json_int_t)tensor->rows, "columns",
                                    (json_int_t)tensor->columns, "matrices", (json_int_t)tensor->matrices, "in_panels",
                                    tensor->in_panels, "file", (json_int_t)tensor->file, "offset",
                                    (json_int_t)tensor->offset, "region_rows", (json_int_t)tensor->region_rows,
                                    "sha256", digests));
    for (int64_t first = 0; first < shape.rows; first += tensor->region_rows)
        if (!region_write(writer, index, range_chunk(shape.rows, first, tensor->region_rows), digests, error))
            return false;
    return true;
}

static json_t *assets_describe(CheckpointAssets assets)
{
    json_t *list = json_array();
    for (const CheckpointAsset *asset = assets.items; asset < assets.items + assets.count; asset++)
        json_array_append_new(list,
                              json_pack("{s:s,s:I,s:s}", "name", asset->name, "bytes", (json_int_t)asset->text.size,
                                        "sha256", sha256_of(asset->text.bytes, asset->text.size).hex));
    return list;
}

bool container_write(const char *folder, const ContainerContent *content, Error *error)
{
    Pool pool = {0};
    ContainerWriter writer = {
        .pool = &pool, .folder = folder, .content = content, .files = json_array(), .tensors = json_array()};
    json_t *index = json_own(&pool, json_pack("{s:i,s:o,s:o,s:o,s:O}", "format_version", CONTAINER_FORMAT_VERSION,
                                              "files", writer.files, "assets", assets_describe(content->assets),
                                              "tensors", writer.tensors, "stored_types", content->stored_types));
    bool ok = folder_create(folder, error);
    for (int i = 0; ok && i < content->count; i++)
        ok = tensor_write(&writer, i, error);
    ok = file_finish(&writer, ok ? error : &(Error){0}) && ok;
    json_object_set_new(index, CONTAINER_SELF_DIGEST_KEY, json_string(container_index_digest(index).hex));
    ok = ok && checkpoint_assets_write(folder, content->assets, error) &&
         json_write(path_join(&pool, folder, CONTAINER_INDEX), index, error);
    pool_free(&pool);
    return ok;
}
