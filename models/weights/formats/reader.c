#include "models/weights/formats/reader.h"

#include "core/config/json.h"
#include "core/number.h"

void tensor_reader_add(const TensorFileReader *reading, StoredTensor tensor, TensorStorage storage)
{
    TensorStorage *kept = POOL_NEW(reading->pool, TensorStorage, 1);
    *kept = storage;
    tensor.name = pool_format(reading->pool, "%s", tensor.name);
    tensor.type_name = pool_format(reading->pool, "%s", tensor.type_name);
    tensor.path = reading->path;
    tensor.storage = kept;
    POOL_APPEND(reading->pool, reading->tensors->tensors, reading->tensors->count, tensor);
}

bool stored_check_shape(const StoredTensor *tensor, Error *error)
{
    if (tensor->dimensions > MAX_DIMENSIONS)
        return FAIL_INPUT(error, "tensor '%s' has %d dimensions, and the limit is %d", tensor->name, tensor->dimensions,
                          MAX_DIMENSIONS);
    int64_t room = MAX_TENSOR_ELEMENTS;
    for (int i = 0; i < tensor->dimensions; i++) {
        if (tensor->shape[i] < 0 || tensor->shape[i] > room)
            return FAIL_INPUT(error, "tensor '%s' has an impossible shape", tensor->name);
        room /= max_i64(1, tensor->shape[i]);
    }
    return true;
}

bool header_json_parse(Pool *pool, Text text, json_t **root, Error *error)
{
    int64_t values = 0;
    for (int64_t i = 0; i < text.size; i++)
        values += text.bytes[i] == ',' || text.bytes[i] == '[' || text.bytes[i] == '{';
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
