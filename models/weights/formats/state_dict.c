/* Reads the arguments of torch._utils._rebuild_tensor, and checks that each view stays within its storage. */
#include "models/weights/formats/state_dict.h"

#include <string.h>

enum {
    MAX_WRAPPERS = 3,
    MAX_ENTRIES = 200000,
    MAX_NAME_BYTES = 1024,
    MAX_REPEATED_ELEMENTS = 1 << 24, /* for a view that is larger than its storage, as expand() makes */
};

/* The arguments of torch._utils._rebuild_tensor_v3. Version 2 lacks the dtype, and version 1 ends with the strides. */
enum { ARGUMENT_STORAGE, ARGUMENT_OFFSET, ARGUMENT_SHAPE, ARGUMENT_STRIDES, ARGUMENT_DTYPE = 6, ARGUMENT_FLAGS };

/* Returns the item as a size, an offset or a stride, or -1 if it cannot be one. */
static int64_t count_at(const Pickled *list, int index)
{
    const Pickled *item = pickled_item(list, index);
    bool counts = item->kind == PICKLED_INTEGER && item->integer >= 0 && item->integer <= MAX_TENSOR_ELEMENTS;
    return counts ? item->integer : -1;
}

/* The id is ("storage", class, key, device, elements). The legacy format has a sixth item, for views of other
 * storages. */
bool storage_identify(const Pickled *storage, StorageId *id, Error *error)
{
    *id = (StorageId){pickled_item(storage, 2)->text, file_dtype_by_name(pickled_item(storage, 1)->text)};
    if (storage->kind != PICKLED_STORAGE || !id->dtype || count_at(storage, 4) < 0 || pickled_item(storage, 5)->count ||
        strnlen(id->key, MAX_NAME_BYTES + 1) > MAX_NAME_BYTES)
        return FAIL_INPUT(error, "a storage is described in an unknown way");
    id->bytes = count_at(storage, 4) * id->dtype->size;
    return true;
}

/* Reads the strides, and checks that the view stays within `capacity` elements. */
static bool view_read(const Pickled *call, const StoredTensor *tensor, int64_t capacity, TensorStorage *storage,
                      Error *error)
{
    const Pickled *strides = pickled_item(call, ARGUMENT_STRIDES);
    int64_t first = count_at(call, ARGUMENT_OFFSET);
    int64_t count = stored_rows(tensor) * stored_columns(tensor);
    int64_t slack = capacity - 1 - first; /* how far beyond its first element the view may reach */
    if (first < 0 || strides->count != tensor->dimensions)
        return FAIL_INPUT(error, "its offset or strides are impossible");
    for (int i = 0; count && slack >= 0 && i < tensor->dimensions; i++) {
        int64_t stride = count_at(strides, i);
        storage->strides[i] = stride;
        int64_t steps = tensor->shape[i] - 1;
        bool overruns = stride < 0 || (steps && stride > slack / steps);
        slack = overruns ? -1 : slack - steps * stride;
    }
    if (count && slack < 0)
        return FAIL_INPUT(error, "its storage of %lld elements is too short for its shape and strides",
                          (long long)capacity);
    if (count > max_i64(capacity, MAX_REPEATED_ELEMENTS))
        return FAIL_INPUT(error, "it repeats its storage too often; call contiguous() on it before saving");
    storage->offset += first * storage->element_size;
    return true;
}

static bool storage_read(const Pickled *call, StorageFinder finder, StoredTensor *tensor, TensorStorage *storage,
                         Error *error)
{
    StorageId id;
    Range bytes;
    if (!storage_identify(pickled_item(call, ARGUMENT_STORAGE), &id, error) ||
        !finder.find(finder.context, id.key, &bytes, error))
        return false;
    if (bytes.count != id.bytes)
        return FAIL_INPUT(error, "its storage should have %lld bytes, but has %lld", (long long)id.bytes,
                          (long long)bytes.count);
    bool has_dtype = strstr(call->text, "_v3");
    const FileDType *dtype = has_dtype ? file_dtype_by_name(pickled_item(call, ARGUMENT_DTYPE)->text) : id.dtype;
    const Pickled *flags = pickled_item(call, has_dtype ? ARGUMENT_FLAGS : ARGUMENT_FLAGS - 1);
    if (!dtype || flags->count)
        return FAIL_INPUT(error, "it has no dtype, or is lazily negated or conjugated; clone() it before saving");
    tensor->type = dtype->type;
    tensor->type_name = dtype->torch;
    *storage = (TensorStorage){bytes.first, dtype->size};
    return view_read(call, tensor, bytes.count / dtype->size, storage, error);
}

static bool tensor_read(const TensorFileReader *reader, const char *name, const Pickled *call, StorageFinder finder,
                        Error *error)
{
    if (strnlen(name, MAX_NAME_BYTES + 1) > MAX_NAME_BYTES)
        return FAIL_INPUT(error, "the name '%.40s...' is longer than the limit of %d bytes", name, MAX_NAME_BYTES);
    const Pickled *shape = pickled_item(call, ARGUMENT_SHAPE);
    StoredTensor tensor = {.name = name, .dimensions = shape->count};
    for (int i = 0; i < MAX_DIMENSIONS && i < shape->count; i++)
        tensor.shape[i] = count_at(shape, i);
    if (!stored_check_shape(&tensor, error))
        return false;
    TensorStorage storage;
    if (!storage_read(call, finder, &tensor, &storage, error)) {
        error_prefix(error, "tensor '%s': ", name);
        return false;
    }
    tensor_reader_add(reader, tensor, storage);
    return true;
}

static bool entry_is_tensor(const Pickled *dict, int key)
{
    return dict->items[key]->kind == PICKLED_TEXT && dict->items[key + 1]->kind == PICKLED_TENSOR;
}

/* A training checkpoint keeps the weights under a key, and may have other tensors, such as a loss, beside it. */
static const Pickled *weights_find(const Pickled *dict, int depth)
{
    static const char *const wrappers[] = {"state_dict", "model", "model_state_dict", "module"};
    if (dict->kind != PICKLED_DICT)
        return NULL;
    for (int i = 0; depth < MAX_WRAPPERS && i < COUNT_OF(wrappers); i++) {
        const Pickled *inner = weights_find(pickled_find(dict, wrappers[i]), depth + 1);
        if (inner)
            return inner;
    }
    for (int key = 0; key < dict->count; key += 2)
        if (entry_is_tensor(dict, key))
            return dict;
    return NULL;
}

bool state_dict_read(const TensorFileReader *reader, const Pickled *root, StorageFinder finder, Error *error)
{
    if (root->kind == PICKLED_TENSOR)
        return tensor_read(reader, "tensor", root, finder, error);
    const Pickled *dict = weights_find(root, 0);
    if (!dict)
        return FAIL_INPUT(error, "it holds no dict of named tensors, at its top or under 'model' or 'state_dict'");
    if (dict->count / 2 > MAX_ENTRIES)
        return FAIL_INPUT(error, "its state dict has more than the limit of %d entries", MAX_ENTRIES);
    for (int key = 0; key < dict->count; key += 2)
        if (entry_is_tensor(dict, key) &&
            !tensor_read(reader, dict->items[key]->text, dict->items[key + 1], finder, error))
            return false;
    return true;
}
