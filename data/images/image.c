#include "data/images/image.h"

#include <stdio.h>

#include "core/memory/meter.h"
#include "data/images/codec.h"

#define CONVERT "; convert it to JPEG or PNG"
#define AT(offset, literal)          \
    offset,                          \
    {                                \
        literal, sizeof(literal) - 1 \
    }

static const struct {
    int offset;
    Text mark;
    const ImageCodec *codec;
    const char *refusal;
} formats[] = {
    {AT(0, "\xff\xd8\xff"), &jpeg_codec},
    {AT(0, "\x89PNG"), &png_codec},
    {AT(0, "GIF8"), .refusal = "a GIF image" CONVERT},
    {AT(8, "WEBP"), .refusal = "a WebP image" CONVERT},
    {AT(4, "ftypavi"), .refusal = "an AVIF image" CONVERT},
    {AT(4, "ftyphe"), .refusal = "a HEIC image" CONVERT},
    {AT(4, "ftypmif1"), .refusal = "a HEIC or AVIF image" CONVERT},
    {AT(4, "ftypmsf1"), .refusal = "a HEIC or AVIF image" CONVERT},
    {AT(0, "BM"), .refusal = "a BMP image" CONVERT},
    {AT(0, "II*\0"), .refusal = "a TIFF image" CONVERT},
    {AT(0, "MM\0*"), .refusal = "a TIFF image" CONVERT},
    {AT(0, "II+\0"), .refusal = "a TIFF image" CONVERT},
    {AT(0, "MM\0+"), .refusal = "a TIFF image" CONVERT},
    {AT(4, "jP  "), .refusal = "a JPEG 2000 image" CONVERT},
    {AT(4, "JXL "), .refusal = "a JPEG XL image" CONVERT},
    {AT(0, "\xff\x0a"), .refusal = "a JPEG XL image" CONVERT},
    {AT(0, "<"), .refusal = "HTML, SVG or other markup, not a JPEG or PNG image"},
    {AT(0, "version https://git-lfs"), .refusal = "a Git LFS pointer, not the image; run git lfs pull"},
};

static bool codec_find(const char *name, Text bytes, const ImageCodec **codec, Error *error)
{
    if (bytes.size == 0)
        return FAIL_INPUT(error, "%s is empty, not an image", name);
    if (bytes.size > IMAGE_MAX_BYTES)
        return FAIL_INPUT(error, "%s is larger than the limit of %lld MiB", name, (long long)(IMAGE_MAX_BYTES / MIB));
    for (int i = 0; i < COUNT_OF(formats); i++) {
        if (bytes_start_with(bytes_after(bytes, formats[i].offset), formats[i].mark)) {
            *codec = formats[i].codec;
            return *codec || FAIL_INPUT(error, "%s is %s", name, formats[i].refusal);
        }
    }
    return FAIL_INPUT(error, "%s is not a JPEG or PNG image", name);
}

static bool codec_blame(const ImageCodec *codec, const char *name, Error *error)
{
    error_prefix(error, "%s cannot be read as a %s image: ", name, codec->format);
    return false;
}

static bool header_read(const char *name, Text bytes, const ImageCodec **codec, ImageHeader *header, Error *error)
{
    const ImageSize *size = &header->size;
    if (!codec_find(name, bytes, codec, error))
        return false;
    if (!(*codec)->read_header(bytes, header, error))
        return codec_blame(*codec, name, error);
    if (max_i64(size->height, size->width) > IMAGE_MAX_SIDE || size->height * size->width > IMAGE_MAX_PIXELS)
        return FAIL_INPUT(error, "%s has %lld x %lld pixels, and the limit is %d in all and %d a side; scale it down",
                          name, (long long)size->width, (long long)size->height, IMAGE_MAX_PIXELS, IMAGE_MAX_SIDE);
    return true;
}

bool image_check(const char *name, Text bytes, ImageSize *stored, Error *error)
{
    const ImageCodec *codec = NULL;
    ImageHeader header = {0};
    bool ok = header_read(name, bytes, &codec, &header, error);
    *stored = header.size;
    return ok;
}

/* Nearly every header lies in a file's first bytes. The whole file settles all other cases, and words the errors. */
bool image_file_check(const char *path, ImageSize *stored, Error *error)
{
    enum { START_BYTES = 64 * KIB };
    Pool pool = {0};
    Text bytes = {POOL_NEW(&pool, char, START_BYTES + 1)};
    int64_t size = path_size(path);
    FILE *file = size > START_BYTES && size <= IMAGE_MAX_BYTES ? fopen(path, "rbe") : NULL;
    if (file) {
        bytes.size = (int64_t)fread(bytes.bytes, 1, START_BYTES, file);
        fclose(file);
    }
    bool ok = image_check(path, bytes, stored, &(Error){0}) ||
              (file_read(&pool, path, IMAGE_MAX_BYTES, &bytes, error) && image_check(path, bytes, stored, error));
    pool_free(&pool);
    return ok;
}

static bool upright_decode(Pool *pool, Pool *scratch, const ImageCodec *codec, Text bytes, ImageHeader header,
                           Image *image, Error *error)
{
    ImageMetadata metadata = {0};
    image->size = header.size;
    if (!codec->read_metadata(scratch, bytes, &metadata, error))
        return false;
    int orientation = orientation_find(metadata);
    bool upright = orientation == ORIENTATION_UPRIGHT;
    image->pixels = POOL_NEW(upright ? pool : scratch, uint8_t, image_values(image->size));
    meter_charge(header.library_bytes);
    bool decoded = codec->decode(bytes, *image, error);
    meter_refund(header.library_bytes);
    if (!decoded)
        return false;
    if (!upright)
        *image = orientation_apply(pool, *image, orientation);
    return true;
}

bool image_decode(Pool *pool, const char *name, Text bytes, Image *image, Error *error)
{
    const ImageCodec *codec = NULL;
    ImageHeader header;
    Pool before = *pool;
    Pool scratch = {0};
    bool ok = header_read(name, bytes, &codec, &header, error) &&
              (upright_decode(pool, &scratch, codec, bytes, header, image, error) || codec_blame(codec, name, error));
    pool_free(&scratch);
    if (!ok) {
        pool_rewind(pool, before);
        *image = (Image){0};
    }
    return ok;
}

bool image_read(Pool *pool, const char *path, Image *image, Error *error)
{
    Pool scratch = {0};
    Text bytes;
    bool ok =
        file_read(&scratch, path, IMAGE_MAX_BYTES, &bytes, error) && image_decode(pool, path, bytes, image, error);
    pool_free(&scratch);
    return ok;
}
