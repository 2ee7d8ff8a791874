/* Decodes JPEG and PNG images to 8-bit RGB, upright, with the values that transformers' load_image gives. The content
 * decides the format. Any thread may call these with a pool of its own. Errors start with `name`, or with the path. */
#pragma once

#include "core/io/file.h"

enum {
    IMAGE_CHANNELS = 3,
    IMAGE_MAX_BYTES = 256 * MIB,
    IMAGE_MAX_SIDE = 65500,       /* libjpeg's limit */
    IMAGE_MAX_PIXELS = 178956970, /* Pillow's */
    IMAGE_MAX_SCANS = 100,        /* each scan of a progressive JPEG is a pass over all pixels */
};

typedef struct {
    int64_t height;
    int64_t width;
} ImageSize;

typedef struct {
    ImageSize size;
    uint8_t *pixels; /* [height][width][IMAGE_CHANNELS] */
} Image;

/* How many values an image of this size has. */
static inline int64_t image_values(ImageSize size)
{
    return size.height * size.width * IMAGE_CHANNELS;
}

/* The pool gains the pixels alone, and on failure nothing. */
MUST_CHECK bool image_decode(Pool *pool, const char *name, Text bytes, Image *image, Error *error);
MUST_CHECK bool image_read(Pool *pool, const char *path, Image *image, Error *error);

/* Check the format and the size from the header alone, so the pixels may still be damaged. `stored` is the size before
 * the image is turned upright. */
MUST_CHECK bool image_check(const char *name, Text bytes, ImageSize *stored, Error *error);
MUST_CHECK bool image_file_check(const char *path, ImageSize *stored, Error *error);

/* Decodes the bytes in a "data:image/...;base64,..." URL. Every other URL is refused: nothing is ever fetched. */
MUST_CHECK bool image_url_read(Pool *pool, const char *name, Text url, Text *bytes, Error *error);
