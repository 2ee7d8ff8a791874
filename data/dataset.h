/* The `data` section of a recipe: named sources, each with a part for training and perhaps one held out. */
#pragma once

#include "core/fields.h"
#include "data/corpus.h"

typedef enum {
    PACKING_CONCAT,    /* attention crosses documents */
    PACKING_DOCUMENTS, /* each document starts again at position 0 */
} Packing;

typedef struct {
    const char *name;
    const Node *path, *validation;
    double held_out_share; /* where `validation` is a number */

    /* Once loaded. */
    int file_count;
    Corpus training, held_out;
    Digest training_digest, held_out_digest;
} Source;

typedef struct {
    Packing packing;
    Source *sources; /* sorted by name, so that their order in the recipe is only formatting */
    Names names;
    int32_t end_token;
    const Node *sources_node;
} Dataset;

/* Reads the settings, and touches no file. */
MUST_CHECK bool dataset_read(Pool *pool, const Node *node, Dataset *dataset, Error *error);

/* Reads the files into at most `room` bytes. */
MUST_CHECK bool dataset_load(Pool *pool, Dataset *dataset, const Tokenizer *tokenizer, int64_t room, Error *error);

/* The index of a source, or -1. */
int dataset_find(const Dataset *dataset, const char *name);

int64_t dataset_bytes(const Dataset *dataset);

/* The settings, as a recipe would give them. */
json_t *dataset_write(const Dataset *dataset);

/* The settings with each source's content in place of its paths. */
json_t *dataset_identity(const Dataset *dataset);
