/* Reads and writes safetensors: the length of a JSON header in 8 bytes, the header, and then dense tensors that fill
 * the rest of the file exactly. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"
#include "models/weights/formats/reader.h"
#include "models/weights/formats/writer.h"

enum { LENGTH_BYTES = 8 };

typedef struct {
    const char *name;
    json_int_t begin, end; /* counted from the end of the header */
} DataOffsets;

static bool entry_read(const TensorFileReader *reader, json_t *entry, int64_t data_start, DataOffsets *offsets,
                       Error *error)
{
    StoredTensor tensor = {.name = offsets->name};
    json_t *shape = NULL;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &tensor.type_name, "shape", &shape, "data_offsets",
                    &offsets->begin, &offsets->end) != 0 ||
        !json_is_array(shape) || offsets->begin < 0 || offsets->end < offsets->begin)
        return FAIL_INPUT(error, "tensor '%s' lacks a valid dtype, shape or data_offsets", tensor.name);
    tensor.dimensions = (int)json_array_size(shape);
    for (size_t i = 0; i < MAX_DIMENSIONS && i < json_array_size(shape); i++)
        tensor.shape[i] = json_is_integer(json_array_get(shape, i)) ? json_integer_value(json_array_get(shape, i)) : -1;
    if (!stored_check_shape(&tensor, error))
        return false;
    if (offsets->end > reader->size - data_start)
        return FAIL_INPUT(error, "the file ends before tensor '%s' does; download or copy it again", tensor.name);

    const FileDType *dtype = file_dtype_by_name(tensor.type_name);
    tensor.type = dtype ? dtype->type : STORED_OTHER;
    TensorStorage storage = {data_start + offsets->begin, dtype ? dtype->size : 0};
    long long count = 1;
    for (int i = tensor.dimensions - 1; i >= 0; i--) {
        storage.strides[i] = count;
        count *= tensor.shape[i];
    }
    if (dtype && count * dtype->size != offsets->end - offsets->begin)
        return FAIL_INPUT(error, "tensor '%s' needs %lld bytes for its shape, but its byte range holds %lld",
                          tensor.name, count * dtype->size, offsets->end - offsets->begin);
    tensor_reader_add(reader, tensor, storage);
    return true;
}

static int offsets_compare(const void *first, const void *second)
{
    const DataOffsets *a = first, *b = second;
    if (a->begin != b->begin)
        return (a->begin > b->begin) - (a->begin < b->begin);
    return (a->end > b->end) - (a->end < b->end);
}

/* The tensors must cover the `size` bytes of data with no gap and no overlap. */
static bool offsets_check(DataOffsets *all_offsets, size_t count, int64_t size, Error *error)
{
    qsort(all_offsets, count, sizeof *all_offsets, offsets_compare);
    int64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        if (all_offsets[i].begin < end)
            return FAIL_INPUT(error, "tensors '%s' and '%s' overlap", all_offsets[i - 1].name, all_offsets[i].name);
        if (all_offsets[i].begin > end)
            return FAIL_INPUT(error, "the bytes before tensor '%s' belong to no tensor", all_offsets[i].name);
        end = all_offsets[i].end;
    }
    return end == size || FAIL_INPUT(error, "its last %lld bytes belong to no tensor", (long long)(size - end));
}

bool safetensors_read(const TensorFileReader *reader, Error *error)
{
    uint64_t length = 0;
    if (fread(&length, LENGTH_BYTES, 1, reader->file) != 1 || length > (uint64_t)(reader->size - LENGTH_BYTES))
        return FAIL_INPUT(error, "the file ends inside its header; download or copy it again");
    if (length > MAX_HEADER_BYTES)
        return FAIL_INPUT(error, "its header is larger than the limit of %d MiB", (int)(MAX_HEADER_BYTES / MIB));
    Text text = {POOL_NEW(reader->scratch, char, (int64_t)length + 1)};
    text.size = (int64_t)fread(text.bytes, 1, length, reader->file);
    json_t *header = NULL;
    if (!header_json_parse(reader->scratch, text, &header, error))
        return false;

    json_object_del(header, "__metadata__");
    int64_t data_start = LENGTH_BYTES + (int64_t)length;
    DataOffsets *all_offsets = POOL_NEW(reader->scratch, DataOffsets, (int64_t)json_object_size(header));
    size_t count = 0;
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (header, name, entry) {
        all_offsets[count].name = name;
        if (!entry_read(reader, entry, data_start, &all_offsets[count++], error))
            return false;
    }
    return offsets_check(all_offsets, count, reader->size - data_start, error);
}

/* Returns the header, and sets each tensor's offset. Wider dtypes come first, which aligns every tensor for readers
 * that map the file. */
static const char *header_format(const TensorFileWriter *writer, int64_t *offsets)
{
    json_t *header = json_own(writer->pool, json_pack("{s:{s:s}}", "__metadata__", "format", "pt"));
    json_int_t end = 0;
    for (int size = 4; size >= 2; size /= 2) {
        for (int i = 0; i < writer->count; i++) {
            const StoredTensor *tensor = &writer->tensors[i];
            if (file_dtype_of(tensor->type)->size != size)
                continue;
            json_t *shape = json_array();
            for (int axis = 0; axis < tensor->dimensions; axis++)
                json_array_append_new(shape, json_integer(tensor->shape[axis]));
            offsets[i] = end;
            end += stored_bytes(tensor);
            json_t *entry = json_pack("{s:s, s:o, s:[II]}", "dtype", file_dtype_of(tensor->type)->safetensors, "shape",
                                      shape, "data_offsets", (json_int_t)offsets[i], end);
            ASSERT(!json_object_get(header, tensor->name));
            int status = json_object_set_new(header, tensor->name, entry);
            ASSERT(status == 0);
        }
    }
    const char *text = json_format(writer->pool, header, JSON_COMPACT);
    return pool_format(writer->pool, "%-*s", (int)round_up((int64_t)strlen(text), LENGTH_BYTES), text);
}

static bool bytes_write(const TensorFileWriter *writer, FILE *file, int64_t offset, Text bytes, Error *error)
{
    return (fseeko(file, offset, SEEK_SET) == 0 && fwrite(bytes.bytes, (size_t)bytes.size, 1, file) == 1) ||
           FAIL_WRITE(writer, error, strerror(errno));
}

bool safetensors_write(const TensorFileWriter *writer, Error *error)
{
    int64_t *offsets = POOL_NEW(writer->pool, int64_t, writer->count);
    const char *header = header_format(writer, offsets);
    int64_t length = (int64_t)strlen(header);
    FILE *file = fopen(writer->path, "wbe");
    if (!file)
        return FAIL_WRITE(writer, error, strerror(errno));
    bool ok = bytes_write(writer, file, 0, (Text){(char *)&length, LENGTH_BYTES}, error) &&
              bytes_write(writer, file, LENGTH_BYTES, (Text){(char *)header, length}, error);
    for (int i = 0; i < writer->count; i++) {
        Text chunk = {0};
        for (int64_t done = 0; ok && done < stored_bytes(&writer->tensors[i]); done += chunk.size)
            ok = tensor_writer_next_chunk(writer, i, done, &chunk, error) &&
                 bytes_write(writer, file, LENGTH_BYTES + length + offsets[i] + done, chunk, error);
    }
    bool closed = fclose(file) == 0;
    return ok && (closed || FAIL_WRITE(writer, error, strerror(errno)));
}
