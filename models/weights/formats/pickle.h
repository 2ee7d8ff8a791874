/* Python's pickles, protocols 2 to 5, read as data. A call is only recorded, and a pickle may name nothing but what
 * rebuilds tensors and plain containers. */
#pragma once

#include "models/weights/formats/reader.h"

typedef enum {
    PICKLED_OTHER, /* a value that no tensor depends on, such as None or a real */
    PICKLED_INTEGER,
    PICKLED_TEXT,
    PICKLED_LIST, /* or a tuple or a set */
    PICKLED_DICT, /* keys and values alternate */
    PICKLED_GLOBAL,
    PICKLED_STORAGE, /* the items of a persistent id */
    PICKLED_TENSOR,  /* the arguments of the function that `text` names */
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
    Pickled storages; /* a list of every mention of one */
} Pickle;

/* Leaves `file` just after the pickle. */
MUST_CHECK bool pickle_read(Pool *pool, FILE *file, Pickle *pickle, Error *error);

/* Both give a PICKLED_OTHER where there is no such item. */
const Pickled *pickled_item(const Pickled *list, int index);
const Pickled *pickled_find(const Pickled *dict, const char *key);
