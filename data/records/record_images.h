/* The images of a record, decoded and resized for the image cache. A record's paths are relative to its file's folder.
 */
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
    Text pixels;       /* [images, height, width, channels], once they are read */
} RecordImages;

/* Returns the name of the folder that holds an image's file, which is its class. */
const char *image_label_from_folder(Pool *pool, const char *path);

/* Sets the locations from the record's `images`, `image` or `file_name`. */
MUST_CHECK bool record_images_find(Pool *pool, RecordImages *images, const json_t *record, Error *error);

/* For a classifier, reads a record's one image and its label under `key`. If `record` is NULL, the file itself is the
 * image. */
MUST_CHECK bool record_images_read_labelled(Pool *pool, RecordImages *images, const json_t *record, const char *key,
                                            MaskedTokens *example, Error *error);

/* Reads the images, and expands each one's token in the conversation to its placeholders. As transformers' processor
 * does, it also puts the tokenizer's BOS token in front, unless the template has. */
MUST_CHECK bool record_images_splice(Pool *pool, RecordImages *images, const Tokenizer *tokenizer,
                                     MaskedTokens *conversation, Error *error);
