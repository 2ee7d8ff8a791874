#include "models/weights/formats/writer.h"

#include <math.h>
#include <string.h>

#include "core/config/json.h"

enum { PIECE_ELEMENTS = 1 << 20 };

static const struct {
    bool (*write)(const TensorFileWriter *writing, Error *error);
    const char *stem, *ending;
} formats[] = {
    [FORMAT_SAFETENSORS] = {safetensors_write, "model", "safetensors"},
    [FORMAT_TORCH] = {torch_zip_write, "pytorch_model", "bin"},
};

int64_t stored_bytes(const StoredTensor *tensor)
{
    return stored_rows(tensor) * stored_columns(tensor) * file_dtype_of(tensor->type)->size;
}

/* In place, as no result lies beyond its source. */
static bool values_narrow(const TensorFileWriter *writing, const StoredTensor *tensor, int64_t count, Error *error)
{
    uint16_t infinity = half_from_float(tensor->type, INFINITY);
    for (int64_t i = 0; i < count; i++) {
        float value = writing->buffer[i];
        uint16_t bits = half_from_float(tensor->type, value);
        if ((bits & INT16_MAX) == infinity && isfinite(value))
            return FAIL_INPUT(error, "%s: tensor '%s' holds %g, which overflows %s; choose %s", writing->path,
                              tensor->name, value, stored_type_names[tensor->type],
                              tensor->type == STORED_F16 ? "bf16 or f32" : "f32");
        memcpy((char *)writing->buffer + 2 * i, &bits, sizeof bits);
    }
    return true;
}

bool tensor_writer_next_chunk(const TensorFileWriter *writing, int index, int64_t done, Text *piece, Error *error)
{
    const TensorStream *stream = writing->stream;
    const StoredTensor *tensor = &writing->tensors[index];
    int64_t columns = stored_columns(tensor);
    int64_t row_bytes = columns * file_dtype_of(tensor->type)->size;
    Range rows = range_chunk(stored_rows(tensor), done / row_bytes, max_i64(1, PIECE_ELEMENTS / columns));
    *piece = (Text){(char *)writing->buffer, rows.count * row_bytes};
    return stream->produce(stream->context, (int)(tensor - stream->tensors), rows, writing->buffer, error) &&
           (tensor->type == STORED_F32 || values_narrow(writing, tensor, rows.count * columns, error));
}

static bool shard_write(const char *path, TensorFormat format, const TensorStream *stream, Range shard, Error *error)
{
    Pool pool = {0};
    TensorFileWriter writing = {.pool = &pool,
                                .path = path,
                                .stream = stream,
                                .tensors = stream->tensors + shard.first,
                                .count = (int)shard.count};
    int64_t capacity = PIECE_ELEMENTS;
    for (int i = 0; i < writing.count; i++)
        capacity = max_i64(capacity, stored_columns(&writing.tensors[i]));
    writing.buffer = POOL_NEW(&pool, float, capacity);
    bool ok = formats[format].write(&writing, error) && file_sync(path, error);
    pool_free(&pool);
    return ok;
}

bool tensor_file_write(const char *path, TensorFormat format, const TensorStream *stream, Error *error)
{
    return shard_write(path, format, stream, (Range){0, stream->count}, error);
}

/* Fills each shard in turn. A tensor that is larger than a shard gets one to itself. */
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

bool hf_folder_write_weights(const char *folder, TensorFormat format, const TensorStream *stream, int64_t shard_bytes,
                             Error *error)
{
    Pool pool = {0};
    Range *shards = POOL_NEW(&pool, Range, stream->count);
    int count = shards_plan(stream, shard_bytes, shards);
    const char *stem = formats[format].stem, *ending = formats[format].ending;
    const char *whole = path_join(&pool, folder, pool_format(&pool, "%s.%s", stem, ending));
    json_t *map = json_own(&pool, json_object());
    json_int_t total = 0;
    bool ok = folder_create(folder, error) && (count > 1 || tensor_file_write(whole, format, stream, error));
    for (int shard = 0; ok && count > 1 && shard < count; shard++) {
        const char *name = pool_format(&pool, "%s-%05d-of-%05d.%s", stem, shard + 1, count, ending);
        ok = shard_write(path_join(&pool, folder, name), format, stream, shards[shard], error);
        for (int64_t i = shards[shard].first; i < range_end(shards[shard]); i++) {
            json_object_set_new(map, stream->tensors[i].name, json_string(name));
            total += stored_bytes(&stream->tensors[i]);
        }
    }
    json_t *index = json_own(&pool, json_pack("{s:{s:I}, s:O}", "metadata", "total_size", total, "weight_map", map));
    ok = ok && (count <= 1 || json_write(pool_format(&pool, "%s.index.json", whole), index, error));
    pool_free(&pool);
    return ok;
}
