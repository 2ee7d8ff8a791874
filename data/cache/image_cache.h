/* The images of a store, as the processor has fitted them. docs/vision.md has the format. */
#pragma once

#include "core/sha256.h"
#include "data/batch.h"
#include "data/cache/table.h"
#include "data/images/vision.h"

typedef struct {
    const Vision *vision; /* NULL for a model that reads no images, whose stores lack these columns */
    Column *pixels;
    Column *placeholder_offsets;  /* of each image's first token in the store */
    Column *labels, *label_names; /* for a classifier: each image's number among the names, which end in NULs */

    json_t *label_indices; /* of the names that have been written */
    StringList label_list; /* of a gallery that has been opened */
    int32_t *class_ids;    /* the model's id for each of those, which data/sources/labels.h sets */
} ImageCache;

void image_cache_attach(Pool *pool, ImageCache *gallery, Table *table, const Vision *vision);

/* Writes the images of a conversation that starts at the store's token `first`. `label` is empty unless it has one. */
void image_cache_append(ImageCache *gallery, Tokens tokens, int64_t first, Text pixels, Text label);

/* Reads the names. */
MUST_CHECK bool image_cache_open(Pool *pool, ImageCache *gallery, Error *error);

/* Adds all that decides the exhibits and the labels of some of the store's tokens. */
MUST_CHECK bool image_cache_hash(const ImageCache *gallery, Range tokens, Sha256 *hash, Error *error);

/* The images that a conversation has. */
MUST_CHECK bool image_cache_count_images(const ImageCache *gallery, const Column *ids, Range tokens, int64_t *count,
                                         Error *error);

/* Gives a row of conversations, whose tokens are filled in, their exhibits, or a classifier's row its image and target.
 */
MUST_CHECK bool image_cache_fill_row(const ImageCache *gallery, const Range *members, int64_t count, Batch *batch,
                                     int64_t row, Error *error);
