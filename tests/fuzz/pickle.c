/* Fuzzes the pickle reader. The input is the pickle of a state dict. */
#include <string.h>

#include "models/weights/formats/state_dict.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Every storage is as large as the pickle first says. */
static bool storage_find(void *storages, const char *key, Range *bytes, Error *error)
{
    StorageId id = {0};
    for (int i = 0; !id.key || strcmp(id.key, key) != 0; i++)
        if (!storage_identify(pickled_item(storages, i), &id, error))
            return false;
    *bytes = (Range){0, id.bytes};
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Pool pool = {0};
    FILE *file = fmemopen(pool_strndup(&pool, (const char *)data, size), size, "rb");
    TensorFileReader reader = {.pool = &pool, .scratch = &pool, .path = "", .tensors = &(TensorFile){0}};
    Pickle pickle;
    Error error;
    ASSERT(file);
    ASSERT((pickle_read(&pool, file, &pickle, &error) &&
            state_dict_read(&reader, pickle.root, (StorageFinder){storage_find, &pickle.storages}, &error)) ||
           error.kind == ERROR_INPUT);
    fclose(file);
    pool_free(&pool);
    return 0;
}
