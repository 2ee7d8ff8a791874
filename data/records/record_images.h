/* The images of a record, read and fitted for the cache. Paths in JSON Lines are relative to that file's folder. */
#pragma once

#include "data/chat/image_chat.h"
#include "data/files/input_files.h"
#include "data/loss_mask/sft.h"

enum { LABEL_MAX_BYTES = 1000 };

typedef struct {
    const Vision *vision;
    const InputFile *file;
    StringList locations;
    const char *label; /* for a classifier */
    Text pixels;       /* of one image after another, once they are read */
} RecordImages;

/* The name of the folder that holds an image's file. */
const char *image_label_from_folder(Pool *pool, const char *path);

/* Takes the locations under the record's `images`, `image` or `file_name`. */
MUST_CHECK bool record_images_find(Pool *pool, RecordImages *pictures, const json_t *record, Error *error);

/* For a classifier: a record's one image and its label under `key`, or with NULL for `record` the file itself. */
MUST_CHECK bool record_images_read_labelled(Pool *pool, RecordImages *pictures, const json_t *record, const char *key,
                                            MaskedTokens *example, Error *error);

/* Reads them, and gives each its places in the conversation. As transformers' processor does, it also puts the
 * tokenizer's first token in front, unless the template has. */
MUST_CHECK bool record_images_splice(Pool *pool, RecordImages *pictures, const Tokenizer *tokenizer,
                                     MaskedTokens *conversation, Error *error);
