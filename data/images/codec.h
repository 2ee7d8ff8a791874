/* The interface of an image format's decoder, for image.c. A codec's errors give the cause alone, and its caller adds
 * the image's name. */
#pragma once

#include "data/images/image.h"
#include "data/images/orientation.h"

#define CODEC_TRUNCATED "the file ends before the image does"

typedef struct {
    ImageSize size;
    int64_t library_bytes; /* the most that the codec's library allocates as it decodes */
} ImageHeader;

typedef struct {
    const char *format;
    /* Reads the header alone, and allocates nothing in proportion to the size. */
    bool (*read_header)(Text bytes, ImageHeader *header, Error *error);
    /* Walks over the whole file without decoding it. */
    bool (*read_metadata)(Pool *pool, Text bytes, ImageMetadata *metadata, Error *error);
    /* Fills an image of the size that the header gave. */
    bool (*decode)(Text bytes, Image image, Error *error);
} ImageCodec;

extern const ImageCodec jpeg_codec;
extern const ImageCodec png_codec;

/* Reads an unsigned number of up to four bytes. */
static inline int64_t big_endian(const char *bytes, int count)
{
    int64_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | (uint8_t)bytes[i];
    return value;
}

static inline Text bytes_after(Text bytes, int64_t count)
{
    count = min_i64(count, bytes.size);
    return (Text){bytes.bytes + count, bytes.size - count};
}

/* A string literal as bytes, with any NULs inside it. */
#define BYTES_OF(literal) ((Text){literal, sizeof(literal) - 1})

static inline bool bytes_start_with(Text bytes, Text start)
{
    return bytes.size >= start.size && __builtin_memcmp(bytes.bytes, start.bytes, (size_t)start.size) == 0;
}
