/* Helpers for the readers of safetensors and PyTorch files. */
#include "models/weights/formats/reader.h"

#include "core/config/json.h"
#include "core/number.h"

void tensor_reader_add(const TensorFileReader *reader, StoredTensor tensor, TensorStorage storage)
{
    TensorStorage *copy = POOL_NEW(reader->pool, TensorStorage, 1);
    *copy = storage;
    tensor.name = pool_format(reader->pool, "%s", tensor.name);
    tensor.type_name = pool_format(reader->pool, "%s", tensor.type_name);
    tensor.path = reader->path;
    tensor.storage = copy;
    POOL_APPEND(reader->pool, reader->tensors->tensors, reader->tensors->count, tensor);
}

bool stored_check_shape(const StoredTensor *tensor, Error *error)
{
    if (tensor->dimensions > MAX_DIMENSIONS)
        return FAIL_INPUT(error, "tensor '%s' has %d dimensions, and the limit is %d", tensor->name, tensor->dimensions,
                          MAX_DIMENSIONS);
    int64_t remaining = MAX_TENSOR_ELEMENTS;
    for (int i = 0; i < tensor->dimensions; i++) {
        if (tensor->shape[i] < 0 || tensor->shape[i] > remaining)
            return FAIL_INPUT(error, "tensor '%s' has an impossible shape", tensor->name);
        remaining /= max_i64(1, tensor->shape[i]);
    }
    return true;
}

bool header_json_parse(Pool *pool, Text text, json_t **root, Error *error)
{
    /* jansson has no limit of its own, and needs far more memory for a value than its text does. */
    int64_t values = 0;
    for (int64_t i = 0; i < text.size; i++)
        if (text.bytes[i] == ',' || text.bytes[i] == '[' || text.bytes[i] == '{')
            values++;
    if (values > MAX_HEADER_VALUES)
        return FAIL_INPUT(error, "its JSON has more than the limit of %s values",
                          number_format_count(MAX_HEADER_VALUES).text);
    json_error_t problem;
    *root = json_loadb(text.bytes, (size_t)text.size, JSON_REJECT_DUPLICATES, &problem);
    if (!*root)
        return FAIL_INPUT(error, "not valid JSON: %s", problem.text);
    json_own(pool, *root);
    return true;
}
