/* PNG through libpng. As in Pillow, transparency is dropped, gamma and colour profiles are ignored, and an animation
 * gives its still image. Unlike there, 16-bit grey is scaled like every other kind, not clipped. */
#include <ctype.h>
#include <png.h>
#include <string.h>
#include <zlib.h>

#include "data/images/codec.h"

enum { DEEPEST_PIXEL_BYTES = 8 };

typedef struct {
    png_structp png;
    png_infop info;
    Text rest;
    int64_t allowance; /* how many more bytes the current step may read */
} PngDecoder;

__attribute__((noreturn)) static void decoder_fail(png_structp png, const char *message)
{
    error_set(png_get_error_ptr(png), ERROR_INPUT, "%s", message);
    png_longjmp(png, 1);
}

/* Once it has the last row, libpng only warns of a broken stream or a wrong checksum, though the rows may be wrong. Its
 * other warnings leave the pixels whole. */
static void decoder_warn(png_structp png, const char *message)
{
    if (strstr(message, "IDAT: ") && !strstr(message, "Too much image data") &&
        !strstr(message, "Extra compressed data"))
        decoder_fail(png, message);
}

static void decoder_read(png_structp png, png_bytep target, size_t size)
{
    PngDecoder *decoder = png_get_io_ptr(png);
    if ((int64_t)size > decoder->rest.size)
        png_error(png, CODEC_TRUNCATED);
    if ((int64_t)size > decoder->allowance)
        png_error(png, "it holds far more data than its size needs");
    memcpy(target, decoder->rest.bytes, size);
    decoder->rest = bytes_after(decoder->rest, (int64_t)size);
    decoder->allowance -= (int64_t)size;
}

/* The chunks after the pixels are never read. */
static void rows_decode(PngDecoder *decoder, Image image)
{
    png_structp png = decoder->png;
    png_infop info = decoder->info;
    int64_t pitch = image.size.width * IMAGE_CHANNELS;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    /* The compressed pixels have a checksum of their own, and Pillow checks no other. */
    png_set_crc_action(png, PNG_CRC_QUIET_USE, PNG_CRC_NO_CHANGE);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    ASSERT((int64_t)png_get_rowbytes(png, info) == pitch);
    for (int64_t row = 0; row < passes * image.size.height; row++) {
        /* With the last row libpng inflates all that is left, which could take minutes. */
        decoder->allowance = 64 * KIB + 2 * DEEPEST_PIXEL_BYTES * image.size.width;
        png_read_row(png, image.pixels + row % image.size.height * pitch, NULL);
    }
}

/* All that changes between setjmp and longjmp lies in the caller's frame, and so keeps its value. */
static bool decoder_run(PngDecoder *decoder, Image *image)
{
    png_structp png = decoder->png;
    if (setjmp(png_jmpbuf(png)))
        return false;
    png_set_read_fn(png, decoder, decoder_read);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    /* A count of -1 skips every chunk that the pixels do not need. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, decoder->info);
    image->size = (ImageSize){png_get_image_height(png, decoder->info), png_get_image_width(png, decoder->info)};
    if (image->pixels)
        rows_decode(decoder, *image);
    return true;
}

/* Sets the size, and fills the pixels if the image has a buffer for them. */
static bool bytes_decode(Text bytes, Image *image, Error *error)
{
    PngDecoder decoder = {.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, error, decoder_fail, decoder_warn),
                          .rest = bytes,
                          .allowance = bytes.size};
    decoder.info = png_create_info_struct(decoder.png);
    bool ok = decoder.info ? decoder_run(&decoder, image) : FAIL_RUN(error, "libpng does not start");
    png_destroy_read_struct(&decoder.png, &decoder.info, NULL);
    return ok;
}

static bool header_read(Text bytes, ImageHeader *header, Error *error)
{
    Image image = {0};
    bool ok = bytes_decode(bytes, &image, error);
    /* libpng allocates two rows, and zlib's window. */
    *header = (ImageHeader){image.size, 2 * DEEPEST_PIXEL_BYTES * image.size.width + 128 * KIB};
    return ok;
}

static bool pixels_decode(Text bytes, Image image, Error *error)
{
    return bytes_decode(bytes, &image, error);
}

/* The part of a text chunk after its keyword. */
typedef struct {
    Text bytes;
    bool compressed;
} TextChunk;

static Text bytes_after_next(Text bytes, char separator)
{
    const char *found = memchr(bytes.bytes, separator, (size_t)bytes.size);
    return bytes_after(bytes, found ? found + 1 - bytes.bytes : bytes.size);
}

/* In zTXt a method comes first, and in iTXt a flag, a method, a language and a translated keyword. */
static TextChunk text_chunk_parse(char kind, Text content)
{
    Text rest = bytes_after_next(content, '\0');
    if (kind == 'i')
        return (TextChunk){bytes_after_next(bytes_after_next(bytes_after(rest, 2), '\0'), '\0'),
                           rest.size && rest.bytes[0]};
    return kind == 'z' ? (TextChunk){bytes_after(rest, 1), true} : (TextChunk){rest};
}

/* Returns the text, which is empty if it is broken or inflates beyond Pillow's limit. */
static Text text_chunk_inflate(Pool *pool, TextChunk chunk)
{
    if (!chunk.compressed)
        return chunk.bytes;
    uLongf size = MIB;
    char *text = POOL_NEW(pool, char, MIB);
    int status = uncompress((Bytef *)text, &size, (const Bytef *)chunk.bytes.bytes, (uLong)chunk.bytes.size);
    return (Text){text, status == Z_OK ? (int64_t)size : 0};
}

/* Decodes ImageMagick's way to store EXIF: three lines of heading, then hexadecimal digits. */
static Text profile_decode(Pool *pool, Text profile)
{
    for (int line = 0; line < 3 && profile.size; line++)
        profile = bytes_after_next(profile, '\n');
    uint8_t *bytes = POOL_NEW(pool, uint8_t, profile.size / 2 + 1);
    int64_t digits = 0;
    for (int64_t i = 0; i < profile.size; i++) {
        int digit = tolower((uint8_t)profile.bytes[i]);
        if (!isxdigit(digit))
            continue;
        bytes[digits / 2] = (uint8_t)(bytes[digits / 2] << 4 | (isdigit(digit) ? digit - '0' : digit - 'a' + 10));
        digits++;
    }
    return (Text){(char *)bytes, digits / 2};
}

/* A chunk holds a length (4 bytes), a type (4), its content and a checksum (4). Metadata may follow the pixels, where
 * libpng would show it too late. The last chunk of each kind counts, and only it is inflated. */
static bool metadata_read(Pool *pool, Text bytes, ImageMetadata *metadata, Error *error)
{
    enum { SIGNATURE_BYTES = 8, FRAME_BYTES = 12 };
    TextChunk xmp = {0};
    TextChunk profile = {0};
    for (Text rest = bytes_after(bytes, SIGNATURE_BYTES); rest.size >= FRAME_BYTES;) {
        const char *type = rest.bytes + 4;
        Text content = {rest.bytes + 8, big_endian(rest.bytes, 4)};
        if (content.size > rest.size - FRAME_BYTES || memcmp(type, "IEND", 4) == 0)
            break;
        bool is_text = memcmp(type, "tEXt", 4) == 0 || memcmp(type, "zTXt", 4) == 0 || memcmp(type, "iTXt", 4) == 0;
        if (memcmp(type, "eXIf", 4) == 0)
            metadata->exif = content;
        else if (is_text && bytes_start_with(content, BYTES_OF("XML:com.adobe.xmp\0")))
            xmp = text_chunk_parse(type[0], content);
        else if (is_text && bytes_start_with(content, BYTES_OF("Raw profile type exif\0")))
            profile = text_chunk_parse(type[0], content);
        rest = bytes_after(rest, FRAME_BYTES + content.size);
    }
    metadata->xmp = text_chunk_inflate(pool, xmp);
    if (!metadata->exif.size)
        metadata->exif = profile_decode(pool, text_chunk_inflate(pool, profile));
    return true;
}

const ImageCodec png_codec = {
    .format = "PNG", .read_header = header_read, .read_metadata = metadata_read, .decode = pixels_decode};
