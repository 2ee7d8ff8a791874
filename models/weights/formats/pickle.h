/* A safe reader of Python's pickles, protocols 2 to 5, like torch.load with weights_only=True. Nothing is executed: a
 * call is only recorded, and a pickle may name nothing but what rebuilds tensors and plain containers. */
#pragma once

#include "models/weights/formats/reader.h"

typedef enum {
    PICKLED_OTHER, /* a value that no tensor depends on, such as None or a float */
    PICKLED_INTEGER,
    PICKLED_TEXT,
    PICKLED_LIST, /* or a tuple or a set */
    PICKLED_DICT, /* keys and values alternate */
    PICKLED_GLOBAL,
    PICKLED_STORAGE, /* its items are those of a persistent id */
    PICKLED_TENSOR,  /* its items are the arguments of the function that `text` names */
} PickledKind;

/* Values may share items, and contain themselves. */
typedef struct Pickled {
    PickledKind kind;
    int count;
    const struct Pickled **items;
    const char *text; /* never NULL */
    int64_t integer;
} Pickled;

typedef struct {
    const Pickled *root;
    Pickled storages; /* a list with every reference to a storage */
} Pickle;

/* Reads one pickle, and leaves `file` just after it. */
MUST_CHECK bool pickle_read(Pool *pool, FILE *file, Pickle *pickle, Error *error);

/* Both return an empty PICKLED_OTHER if there is no such item. */
const Pickled *pickled_item(const Pickled *list, int index);
const Pickled *pickled_find(const Pickled *dict, const char *key);
