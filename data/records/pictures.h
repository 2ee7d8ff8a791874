/* The images of a record, read and fitted for the cache. Paths in JSON Lines are relative to that file's folder. */
#pragma once

#include "data/files/inputs.h"
#include "data/image_chat.h"
#include "data/masks/conversation.h"

enum { LABEL_MOST_BYTES = 1000 };

typedef struct {
    const Vision *vision;
    const InputFile *file;
    Names locations;
    const char *label; /* for a classifier */
    Text pixels;       /* of one image after another, once they are read */
} Pictures;

/* The name of the folder that holds an image's file. */
const char *label_of_file(Pool *pool, const char *path);

/* Takes the locations under the record's `images`, `image` or `file_name`. */
MUST_CHECK bool pictures_attach(Pool *pool, Pictures *pictures, const json_t *record, Error *error);

/* For a classifier: a record's one image and its label under `key`, or with NULL for `record` the file itself. */
MUST_CHECK bool pictures_read_example(Pool *pool, Pictures *pictures, const json_t *record, const char *key,
                                      Conversation *example, Error *error);

/* Reads them, and gives each its places in the conversation. As transformers' processor does, it also puts the
 * tokenizer's first token in front, unless the template has. */
MUST_CHECK bool pictures_illustrate(Pool *pool, Pictures *pictures, const Tokenizer *tokenizer,
                                    Conversation *conversation, Error *error);
