/* The tensors that a pickle of PyTorch's describes. Each is a strided view of a storage, which lies elsewhere in the
 * file under a key. */
#pragma once

#include "models/weights/formats/pickle.h"

typedef struct {
    const char *key;
    const FileDType *element;
    int64_t bytes;
} StorageId;

MUST_CHECK bool storage_identify(const Pickled *storage, StorageId *id, Error *error);

typedef struct {
    /* Where in the file the storage with this key lies. */
    bool (*find)(void *context, const char *key, Range *bytes, Error *error);
    void *context;
} StorageFinder;

/* Appends the tensors to the reading's list, and passes over all other values. */
MUST_CHECK bool state_dict_read(const TensorFileReader *reading, const Pickled *root, StorageFinder finder,
                                Error *error);
