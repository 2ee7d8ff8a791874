/* Picks an image's codec, checks its size against the limits, and turns it upright. */
#include "data/images/image.h"

#include <stdio.h>

#include "core/memory/meter.h"
#include "data/images/codec.h"

static bool codec_find(const char *name, Text bytes, const ImageCodec **codec, Error *error)
{
    if (bytes.size == 0)
        return FAIL_INPUT(error, "%s is empty, not an image", name);
    if (bytes.size > IMAGE_MAX_BYTES)
        return FAIL_INPUT(error, "%s is larger than the limit of %lld MiB", name, (long long)(IMAGE_MAX_BYTES / MIB));
    if (bytes_start_with(bytes, BYTES_OF("\xff\xd8\xff")))
        *codec = &jpeg_codec;
    else if (bytes_start_with(bytes, BYTES_OF("\x89PNG")))
        *codec = &png_codec;
    else if (bytes_start_with(bytes, BYTES_OF("version https://git-lfs"))) /* converting it would not help */
        return FAIL_INPUT(error, "%s is a Git LFS pointer, not the image; run git lfs pull", name);
    else
        return FAIL_INPUT(error, "%s is not a JPEG or PNG image, whatever its name; convert it to one of those", name);
    return true;
}

static bool codec_prefix_error(const ImageCodec *codec, const char *name, Error *error)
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
        return codec_prefix_error(*codec, name, error);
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
    bool ok =
        header_read(name, bytes, &codec, &header, error) &&
        (upright_decode(pool, &scratch, codec, bytes, header, image, error) || codec_prefix_error(codec, name, error));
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
