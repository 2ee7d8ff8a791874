/* The images of a store, as the processor has fitted them. docs/vision.md has the format. */
#pragma once

#include "core/sha256.h"
#include "data/batch.h"
#include "data/cache/table.h"
#include "data/vision.h"

typedef struct {
    const Vision *vision; /* NULL for a model that reads no images, whose stores lack these columns */
    Column *pixels;
    Column *places;         /* of each image's first token in the store */
    Column *labels, *names; /* for a classifier: each image's number among the names, which end in NULs */

    json_t *numbers;  /* of the names that have been written */
    Names label_list; /* of a gallery that has been opened */
    int32_t *classes; /* the model's id for each of those, which data/labels.h sets */
} Gallery;

void gallery_attach(Pool *pool, Gallery *gallery, Table *table, const Vision *vision);

/* Writes the images of a conversation that starts at the store's token `first`. `label` is empty unless it has one. */
void gallery_append(Gallery *gallery, Tokens tokens, int64_t first, Text pixels, Text label);

/* Reads the names. */
MUST_CHECK bool gallery_open(Pool *pool, Gallery *gallery, Error *error);

/* Adds all that decides the exhibits and the labels of some of the store's tokens. */
MUST_CHECK bool gallery_hash(const Gallery *gallery, Range tokens, Sha256 *hash, Error *error);

/* The images that a conversation has. */
MUST_CHECK bool gallery_count(const Gallery *gallery, const Column *ids, Range tokens, int64_t *count, Error *error);

/* Gives a row of conversations, whose tokens are filled in, their exhibits, or a classifier's row its image and target.
 */
MUST_CHECK bool gallery_fill(const Gallery *gallery, const Range *members, int64_t count, Batch *batch, int64_t row,
                             Error *error);
