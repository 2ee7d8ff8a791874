/* Safetensors: the length of a JSON header in 8 bytes, the header, and dense tensors that fill the rest exactly. */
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
} Extent;

static bool entry_read(const TensorFileReader *reading, json_t *entry, int64_t start, Extent *extent, Error *error)
{
    StoredTensor tensor = {.name = extent->name};
    json_t *shape = NULL;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &tensor.type_name, "shape", &shape, "data_offsets",
                    &extent->begin, &extent->end) != 0 ||
        !json_is_array(shape) || extent->begin < 0 || extent->end < extent->begin)
        return FAIL_INPUT(error, "tensor '%s' lacks a valid dtype, shape or data_offsets", tensor.name);
    tensor.dimensions = (int)json_array_size(shape);
    for (size_t i = 0; i < MAX_DIMENSIONS && i < json_array_size(shape); i++)
        tensor.shape[i] = json_is_integer(json_array_get(shape, i)) ? json_integer_value(json_array_get(shape, i)) : -1;
    if (!stored_check_shape(&tensor, error))
        return false;
    if (extent->end > reading->size - start)
        return FAIL_INPUT(error, "the file ends before tensor '%s' does; download or copy it again", tensor.name);

    const FileDType *element = file_dtype_by_name(tensor.type_name);
    tensor.type = element ? element->type : STORED_OTHER;
    TensorStorage storage = {start + extent->begin, element ? element->size : 0};
    long long count = 1;
    for (int i = tensor.dimensions - 1; i >= 0; count *= tensor.shape[i--])
        storage.strides[i] = count;
    if (element && count * element->size != extent->end - extent->begin)
        return FAIL_INPUT(error, "tensor '%s' needs %lld bytes for its shape, but its byte range holds %lld",
                          tensor.name, count * element->size, extent->end - extent->begin);
    tensor_reader_add(reading, tensor, storage);
    return true;
}

static int extents_compare(const void *first, const void *second)
{
    const Extent *a = first, *b = second;
    return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin) : (a->end > b->end) - (a->end < b->end);
}

static bool extents_check(Extent *extents, size_t count, int64_t size, Error *error)
{
    qsort(extents, count, sizeof *extents, extents_compare);
    int64_t end = 0;
    for (size_t i = 0; i < count; end = extents[i++].end) {
        if (extents[i].begin < end)
            return FAIL_INPUT(error, "tensors '%s' and '%s' overlap", extents[i - 1].name, extents[i].name);
        if (extents[i].begin > end)
            return FAIL_INPUT(error, "the bytes before tensor '%s' belong to no tensor", extents[i].name);
    }
    return end == size || FAIL_INPUT(error, "its last %lld bytes belong to no tensor", (long long)(size - end));
}

bool safetensors_read(const TensorFileReader *reading, Error *error)
{
    uint64_t length = 0;
    if (fread(&length, LENGTH_BYTES, 1, reading->file) != 1 || length > (uint64_t)(reading->size - LENGTH_BYTES))
        return FAIL_INPUT(error, "the file ends inside its header; download or copy it again");
    if (length > MAX_HEADER_BYTES)
        return FAIL_INPUT(error, "its header is larger than the limit of %d MiB", (int)(MAX_HEADER_BYTES / MIB));
    Text text = {POOL_NEW(reading->scratch, char, (int64_t)length + 1)};
    text.size = (int64_t)fread(text.bytes, 1, length, reading->file);
    json_t *header = NULL;
    if (!header_json_parse(reading->scratch, text, &header, error))
        return false;

    json_object_del(header, "__metadata__");
    int64_t start = LENGTH_BYTES + (int64_t)length;
    Extent *extents = POOL_NEW(reading->scratch, Extent, (int64_t)json_object_size(header));
    size_t count = 0;
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (header, name, entry) {
        extents[count].name = name;
        if (!entry_read(reading, entry, start, &extents[count++], error))
            return false;
    }
    return extents_check(extents, count, reading->size - start, error);
}

/* Lays the wider elements first, which aligns every tensor for readers that map the file. */
static const char *header_format(const TensorFileWriter *writing, int64_t *offsets)
{
    json_t *header = json_own(writing->pool, json_pack("{s:{s:s}}", "__metadata__", "format", "pt"));
    json_int_t end = 0;
    for (int size = 4; size >= 2; size /= 2) {
        for (int i = 0; i < writing->count; i++) {
            const StoredTensor *tensor = &writing->tensors[i];
            if (file_dtype_of(tensor->type)->size != size)
                continue;
            json_t *shape = json_array();
            for (int axis = 0; axis < tensor->dimensions; axis++)
                json_array_append_new(shape, json_integer(tensor->shape[axis]));
            offsets[i] = end;
            end += stored_bytes(tensor);
            json_t *entry = json_pack("{s:s, s:o, s:[II]}", "dtype", file_dtype_of(tensor->type)->safetensors, "shape",
                                      shape, "data_offsets", (json_int_t)offsets[i], end);
            ASSERT(!json_object_get(header, tensor->name) && json_object_set_new(header, tensor->name, entry) == 0);
        }
    }
    const char *text = json_format(writing->pool, header, JSON_COMPACT);
    return pool_format(writing->pool, "%-*s", (int)round_up((int64_t)strlen(text), LENGTH_BYTES), text);
}

static bool bytes_write(const TensorFileWriter *writing, FILE *file, int64_t offset, Text bytes, Error *error)
{
    return (fseeko(file, offset, SEEK_SET) == 0 && fwrite(bytes.bytes, (size_t)bytes.size, 1, file) == 1) ||
           FAIL_WRITE(writing, error, strerror(errno));
}

bool safetensors_write(const TensorFileWriter *writing, Error *error)
{
    int64_t *offsets = POOL_NEW(writing->pool, int64_t, writing->count);
    const char *header = header_format(writing, offsets);
    int64_t length = (int64_t)strlen(header);
    FILE *file = fopen(writing->path, "wbe");
    if (!file)
        return FAIL_WRITE(writing, error, strerror(errno));
    bool ok = bytes_write(writing, file, 0, (Text){(char *)&length, LENGTH_BYTES}, error) &&
              bytes_write(writing, file, LENGTH_BYTES, (Text){(char *)header, length}, error);
    for (int i = 0; i < writing->count; i++) {
        Text piece = {0};
        for (int64_t done = 0; ok && done < stored_bytes(&writing->tensors[i]); done += piece.size)
            ok = tensor_writer_next_chunk(writing, i, done, &piece, error) &&
                 bytes_write(writing, file, LENGTH_BYTES + length + offsets[i] + done, piece, error);
    }
    bool closed = fclose(file) == 0;
    return ok && (closed || FAIL_WRITE(writing, error, strerror(errno)));
}
