/* Writes weights as save_pretrained does: casts them, splits them into shards, and writes the index. */
#include "models/weights/formats/writer.h"

#include <math.h>
#include <string.h>

#include "core/config/json.h"

enum { CHUNK_ELEMENTS = 1 << 20 };

static const struct {
    bool (*write)(const TensorFileWriter *writer, Error *error);
    const char *stem, *extension;
} formats[] = {
    [FORMAT_SAFETENSORS] = {safetensors_write, "model", "safetensors"},
    [FORMAT_TORCH] = {torch_zip_write, "pytorch_model", "bin"},
};

int64_t stored_bytes(const StoredTensor *tensor)
{
    return stored_rows(tensor) * stored_columns(tensor) * file_dtype_of(tensor->type)->size;
}

/* Casts in place, which is safe since no result lies beyond the float that it comes from. */
static bool buffer_downcast(const TensorFileWriter *writer, const StoredTensor *tensor, int64_t count, Error *error)
{
    uint16_t infinity = half_from_float(tensor->type, INFINITY);
    for (int64_t i = 0; i < count; i++) {
        float value = writer->buffer[i];
        uint16_t bits = half_from_float(tensor->type, value);
        if ((bits & INT16_MAX) == infinity && isfinite(value))
            return FAIL_INPUT(error, "%s: tensor '%s' holds %g, which overflows %s; choose %s", writer->path,
                              tensor->name, value, stored_type_names[tensor->type],
                              tensor->type == STORED_F16 ? "bf16 or f32" : "f32");
        memcpy((char *)writer->buffer + 2 * i, &bits, sizeof bits);
    }
    return true;
}

bool tensor_writer_next_chunk(const TensorFileWriter *writer, int index, int64_t done, Text *chunk, Error *error)
{
    const TensorStream *stream = writer->stream;
    const StoredTensor *tensor = &writer->tensors[index];
    int64_t columns = stored_columns(tensor);
    int64_t row_bytes = columns * file_dtype_of(tensor->type)->size;
    Range rows = range_chunk(stored_rows(tensor), done / row_bytes, max_i64(1, CHUNK_ELEMENTS / columns));
    *chunk = (Text){(char *)writer->buffer, rows.count * row_bytes};
    return stream->produce(stream->context, (int)(tensor - stream->tensors), rows, writer->buffer, error) &&
           (tensor->type == STORED_F32 || buffer_downcast(writer, tensor, rows.count * columns, error));
}

static bool shard_write(const char *path, TensorFormat format, const TensorStream *stream, Range shard, Error *error)
{
    Pool pool = {0};
    TensorFileWriter writer = {.pool = &pool,
                               .path = path,
                               .stream = stream,
                               .tensors = stream->tensors + shard.first,
                               .count = (int)shard.count};
    int64_t capacity = CHUNK_ELEMENTS;
    for (int i = 0; i < writer.count; i++)
        capacity = max_i64(capacity, stored_columns(&writer.tensors[i]));
    writer.buffer = POOL_NEW(&pool, float, capacity);
    bool ok = formats[format].write(&writer, error) && file_sync(path, error);
    pool_free(&pool);
    return ok;
}

bool tensor_file_write(const char *path, TensorFormat format, const TensorStream *stream, Error *error)
{
    return shard_write(path, format, stream, (Range){0, stream->count}, error);
}

/* Fills one shard after another, and returns their number. A tensor that is larger than a shard gets one to itself. */
static int shards_plan(const TensorStream *stream, int64_t shard_bytes, Range *shards)
{
    int count = 0;
    int64_t used = 0;
    for (int i = 0; i < stream->count; i++) {
        if (!count || used + stored_bytes(&stream->tensors[i]) > shard_bytes) {
            shards[count++].first = i;
            used = 0;
        }
        used += stored_bytes(&stream->tensors[i]);
        shards[count - 1].count++;
    }
    return count;
}

/* Writes NAME-00001-of-0000N files, and the index that says which tensor is in which. */
static bool shards_write(Pool *pool, const char *folder, TensorFormat format, const TensorStream *stream,
                         const Range *shards, int count, Error *error)
{
    const char *stem = formats[format].stem;
    const char *extension = formats[format].extension;
    json_t *weight_map = json_own(pool, json_object());
    json_int_t total_size = 0;
    for (int shard = 0; shard < count; shard++) {
        const char *name = pool_format(pool, "%s-%05d-of-%05d.%s", stem, shard + 1, count, extension);
        if (!shard_write(path_join(pool, folder, name), format, stream, shards[shard], error))
            return false;
        for (int64_t i = shards[shard].first; i < range_end(shards[shard]); i++) {
            json_object_set_new(weight_map, stream->tensors[i].name, json_string(name));
            total_size += stored_bytes(&stream->tensors[i]);
        }
    }
    json_t *index = json_pack("{s:{s:I}, s:O}", "metadata", "total_size", total_size, "weight_map", weight_map);
    const char *index_name = pool_format(pool, "%s.%s.index.json", stem, extension);
    return json_write(path_join(pool, folder, index_name), json_own(pool, index), error);
}

bool hf_folder_write_weights(const char *folder, TensorFormat format, const TensorStream *stream, int64_t shard_bytes,
                             Error *error)
{
    if (!folder_create(folder, error))
        return false;
    Pool pool = {0};
    Range *shards = POOL_NEW(&pool, Range, stream->count);
    int count = shards_plan(stream, shard_bytes, shards);
    const char *single_name = pool_format(&pool, "%s.%s", formats[format].stem, formats[format].extension);
    bool ok = count > 1 ? shards_write(&pool, folder, format, stream, shards, count, error)
                        : tensor_file_write(path_join(&pool, folder, single_name), format, stream, error);
    pool_free(&pool);
    return ok;
}
