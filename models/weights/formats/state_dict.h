/* Finds the tensors of a PyTorch state dict in its pickle. Each is a strided view of a storage, which lies elsewhere in
 * the file under a key. */
#pragma once

#include "models/weights/formats/pickle.h"

typedef struct {
    const char *key;
    const FileDType *dtype;
    int64_t bytes;
} StorageId;

/* Reads a storage's persistent id. */
MUST_CHECK bool storage_identify(const Pickled *storage, StorageId *id, Error *error);

typedef struct {
    /* Sets `*bytes` to where the storage with this key lies in the file. */
    bool (*find)(void *context, const char *key, Range *bytes, Error *error);
    void *context;
} StorageFinder;

/* Appends the tensors to the reader's list, and skips all other values. */
MUST_CHECK bool state_dict_read(const TensorFileReader *reader, const Pickled *root, StorageFinder finder,
                                Error *error);
