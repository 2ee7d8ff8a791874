/* Reads the orientation from EXIF or XMP, and applies it as Pillow's exif_transpose does. */
#include "data/images/orientation.h"

#include <ctype.h>
#include <string.h>

#include "data/images/codec.h"

enum { ABSENT = -1, ORIENTATION_LAST = 8 };

/* Reads an unsigned number, or ABSENT beyond the end. The first byte of `tiff` gives the byte order. */
static int64_t tiff_number(Text tiff, int64_t offset, int count)
{
    if (offset < 0 || offset + count > tiff.size)
        return ABSENT;
    int64_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | (uint8_t)tiff.bytes[offset + (tiff.bytes[0] == 'M' ? i : count - 1 - i)];
    return value;
}

/* An entry of the first directory holds a tag (2 bytes), a type (2), a count (4) and a value (4). */
static int64_t exif_orientation(Text tiff)
{
    enum { ENTRY_BYTES = 12, TAG_ORIENTATION = 0x112, TYPE_SHORT = 3, TYPE_LONG = 4, TYPE_SIGNED_SHORT = 8 };
    enum { TYPE_SIGNED_LONG = 9 };
    while (bytes_start_with(tiff, BYTES_OF("Exif\0\0")))
        tiff = bytes_after(tiff, BYTES_OF("Exif\0\0").size);
    if (!bytes_start_with(tiff, BYTES_OF("II")) && !bytes_start_with(tiff, BYTES_OF("MM")))
        return ABSENT;
    int64_t directory = tiff_number(tiff, 4, 4);
    int64_t entries = tiff_number(tiff, directory, 2);
    int64_t orientation = ABSENT;
    for (int64_t i = 0; i < entries; i++) {
        int64_t entry = directory + 2 + i * ENTRY_BYTES;
        if (tiff_number(tiff, entry, 2) != TAG_ORIENTATION)
            continue;
        int64_t type = tiff_number(tiff, entry + 2, 2);
        if (type == TYPE_SHORT || type == TYPE_SIGNED_SHORT)
            orientation = tiff_number(tiff, entry + 8, 2);
        else if (type == TYPE_LONG || type == TYPE_SIGNED_LONG)
            orientation = tiff_number(tiff, entry + 8, 4);
    }
    return orientation;
}

/* XMP has the orientation as an attribute or as an element. */
static int64_t xmp_orientation(Text xmp)
{
    const Text starts[] = {BYTES_OF("tiff:Orientation=\""), BYTES_OF("tiff:Orientation>")};
    for (; xmp.size; xmp = bytes_after(xmp, 1))
        for (int i = 0; i < COUNT_OF(starts); i++)
            if (xmp.size > starts[i].size && bytes_start_with(xmp, starts[i]) &&
                isdigit((uint8_t)xmp.bytes[starts[i].size]))
                return xmp.bytes[starts[i].size] - '0';
    return ABSENT;
}

int orientation_find(ImageMetadata metadata)
{
    int64_t orientation = exif_orientation(metadata.exif);
    if (orientation == ABSENT)
        orientation = xmp_orientation(metadata.xmp);
    return orientation > ORIENTATION_UPRIGHT && orientation <= ORIENTATION_LAST ? (int)orientation
                                                                                : ORIENTATION_UPRIGHT;
}

Image orientation_apply(Pool *pool, Image stored, int orientation)
{
    /* Whether the stored columns and rows are read backwards, and whether its rows become columns. */
    static const struct {
        bool leftwards, upwards, transposed;
    } transforms[ORIENTATION_LAST + 1] = {
        [2] = {.leftwards = true},
        [3] = {.leftwards = true, .upwards = true},
        [4] = {.upwards = true},
        [5] = {.transposed = true},
        [6] = {.upwards = true, .transposed = true},
        [7] = {.leftwards = true, .upwards = true, .transposed = true},
        [8] = {.leftwards = true, .transposed = true},
    };
    enum { BAND = 64 }; /* columns at a time, so that a transposed image's rows stay in the cache */
    bool transposed = transforms[orientation].transposed;
    int64_t pitch = stored.size.width * IMAGE_CHANNELS;
    int64_t along = transforms[orientation].leftwards ? -IMAGE_CHANNELS : IMAGE_CHANNELS;
    int64_t across = transforms[orientation].upwards ? -pitch : pitch;
    const uint8_t *corner =
        stored.pixels + (along < 0 ? pitch - IMAGE_CHANNELS : 0) + (across < 0 ? (stored.size.height - 1) * pitch : 0);
    int64_t x_step = transposed ? across : along;
    int64_t y_step = transposed ? along : across;

    ImageSize size = transposed ? (ImageSize){stored.size.width, stored.size.height} : stored.size;
    uint8_t *pixels = POOL_NEW(pool, uint8_t, image_values(size));
    for (int64_t left = 0; left < size.width; left += BAND)
        for (int64_t y = 0; y < size.height; y++)
            for (int64_t x = left; x < min_i64(left + BAND, size.width); x++)
                memcpy(pixels + (y * size.width + x) * IMAGE_CHANNELS, corner + y * y_step + x * x_step,
                       IMAGE_CHANNELS);
    return (Image){size, pixels};
}
