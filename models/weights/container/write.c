#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "core/config/json.h"
#include "models/weights/container/container.h"

enum { PIECE_BYTES = 4 * MIB, REGION_BYTES = 16 * MIB };

typedef struct {
    Pool *pool;
    const char *folder;
    const ContainerContent *content;
    json_t *files, *tensors;
    FILE *file; /* the last of them */
    const char *path;
    int64_t size;
} Writing;

static int64_t region_rows_choose(Tensor shape)
{
    int64_t panels = ceil_div(REGION_BYTES, panel_bytes(shape));
    while (panels * panel_bytes(shape) % CONTAINER_ALIGNMENT)
        panels++;
    return panels * PANEL_ROWS;
}

static bool write_refuse(const Writing *writing, Error *error)
{
    return FAIL_RUN(error, "cannot write %s: %s", writing->path, strerror(errno));
}

static bool file_finish(Writing *writing, Error *error)
{
    FILE *file = writing->file;
    writing->file = NULL;
    if (!file)
        return true;
    json_object_set_new(json_array_get(writing->files, json_array_size(writing->files) - 1), "bytes",
                        json_integer(writing->size));
    return (fclose(file) == 0 || write_refuse(writing, error)) && file_sync(writing->path, error);
}

static bool file_begin(Writing *writing, Error *error)
{
    if (!file_finish(writing, error))
        return false;
    const char *name = pool_format(writing->pool, "weights-%05zu.bin", json_array_size(writing->files) + 1);
    json_array_append_new(writing->files, json_pack("{s:s}", "name", name));
    writing->path = path_join(writing->pool, writing->folder, name);
    writing->size = 0;
    writing->file = fopen(writing->path, "wb");
    return writing->file || write_refuse(writing, error);
}

static bool region_write(Writing *writing, int index, Range region, json_t *digests, Error *error)
{
    Pool pool = {0};
    const ContainerContent *content = writing->content;
    const ContainerTensor *tensor = &content->tensors[index];
    Tensor shape = container_shape(tensor);
    int64_t height = shape.rows / tensor->matrices;
    int64_t step = ceil_div(PIECE_BYTES, panel_bytes(shape)) * PANEL_ROWS;
    Sha256 hash = sha256_init();
    bool ok = true;
    for (Range rows = {region.first}; ok && range_end(rows) < range_end(region); pool_free(&pool)) {
        int64_t first = range_end(rows);
        rows = range_chunk(min_i64(range_end(region), (first / height + 1) * height), first, step);
        int64_t bytes = container_byte_range(tensor, rows).count;
        Tensor stored = tensor_slice_rows(shape, rows);
        stored.data = pool_alloc(&pool, bytes, 1);
        ok = content->produce(content->context, index, first, stored, error) &&
             (fwrite(stored.data, 1, (size_t)bytes, writing->file) == (size_t)bytes || write_refuse(writing, error));
        sha256_update(&hash, stored.data, bytes);
        writing->size += bytes;
    }
    json_array_append_new(digests, json_string(sha256_final(&hash).hex));
    return ok;
}

static bool tensor_write(Writing *writing, int index, Error *error)
{
    ContainerTensor *tensor = &writing->content->tensors[index];
    Tensor shape = container_shape(tensor);
    if ((!writing->file || writing->size + tensor_bytes(shape) > writing->content->max_file_bytes) &&
        !file_begin(writing, error))
        return false;
    tensor->file = (int64_t)json_array_size(writing->files) - 1;
    tensor->offset = writing->size;
    tensor->region_rows = region_rows_choose(shape);
    json_t *digests = json_array();
    json_array_append_new(writing->tensors,
                          json_pack("{s:s,s:s,s:I,s:I,s:I,s:b,s:I,s:I,s:I,s:o}", "name", tensor->name, "type",
                                    container_type_name(tensor->dtype), "rows", (json_int_t)tensor->rows, "columns",
                                    (json_int_t)tensor->columns, "matrices", (json_int_t)tensor->matrices, "in_panels",
                                    tensor->in_panels, "file", (json_int_t)tensor->file, "offset",
                                    (json_int_t)tensor->offset, "region_rows", (json_int_t)tensor->region_rows,
                                    "sha256", digests));
    for (int64_t first = 0; first < shape.rows; first += tensor->region_rows)
        if (!region_write(writing, index, range_chunk(shape.rows, first, tensor->region_rows), digests, error))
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
    Writing writing = {
        .pool = &pool, .folder = folder, .content = content, .files = json_array(), .tensors = json_array()};
    json_t *index = json_own(&pool, json_pack("{s:i,s:o,s:o,s:o,s:O}", "format_version", CONTAINER_FORMAT_VERSION,
                                              "files", writing.files, "assets", assets_describe(content->assets),
                                              "tensors", writing.tensors, "stored_types", content->stored_types));
    bool ok = folder_create(folder, error);
    for (int i = 0; ok && i < content->count; i++)
        ok = tensor_write(&writing, i, error);
    ok = file_finish(&writing, ok ? error : &(Error){0}) && ok;
    json_object_set_new(index, CONTAINER_SELF_DIGEST_KEY, json_string(container_index_digest(index).hex));
    ok = ok && checkpoint_assets_write(folder, content->assets, error) &&
         json_write(path_join(&pool, folder, CONTAINER_INDEX), index, error);
    pool_free(&pool);
    return ok;
}
