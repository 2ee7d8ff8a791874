/* JPEG through libjpeg-turbo, with the defaults that Pillow uses too: the exact integer transform and smooth
 * upsampling of chroma. */
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

/* jpeglib.h needs stdio.h, and jerror.h needs jpeglib.h. */
#include <jpeglib.h>

#include <jerror.h>

#include "data/images/codec.h"

enum { CMYK_CHANNELS = 4 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr handlers;
    jmp_buf escape;
    bool decoding;
    bool is_truncated;
    int64_t library_bytes;
    Error *error;
} JpegDecoder;

__attribute__((noreturn)) static void decoder_fail(j_common_ptr common)
{
    JpegDecoder *decoder = common->client_data;
    char message[JMSG_LENGTH_MAX];
    common->err->format_message(common, message);
    error_set(decoder->error, ERROR_INPUT, "%s", decoder->is_truncated ? CODEC_TRUNCATED : message);
    longjmp(decoder->escape, 1);
}

/* libjpeg warns and carries on where it has to make up pixels, and also where nothing is lost, as with stray bytes
 * between segments. At the file's end only the last marker may be missing: a single Huffman scan shows whether it is
 * whole, and the other kinds do not. */
static void decoder_warn(j_common_ptr common, int level)
{
    JpegDecoder *decoder = common->client_data;
    int code = common->err->msg_code;
    if (code == JWRN_JPEG_EOF) {
        decoder->is_truncated = true;
        if (!decoder->decoding || decoder->jpeg.arith_code || jpeg_has_multiple_scans(&decoder->jpeg))
            decoder_fail(common);
    }
    bool harmless = code == JWRN_JPEG_EOF || code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                    code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL || code == JWRN_BOGUS_PROGRESSION;
    if (level < 0 && !harmless)
        decoder_fail(common);
}

/* Pillow takes CMYK to be stored inverted, as Adobe stores it, and ignores colour profiles. */
static void cmyk_to_rgb(const uint8_t *cmyk, int64_t width, uint8_t *row)
{
    for (int64_t x = 0; x < width; x++, cmyk += CMYK_CHANNELS) {
        int light = cmyk[CMYK_CHANNELS - 1];
        for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
            *row++ = (uint8_t)(light - ((UINT8_MAX - cmyk[channel]) * light + UINT8_MAX / 2) / UINT8_MAX);
    }
}

/* What follows the last row is never read. */
static void rows_decode(struct jpeg_decompress_struct *jpeg, Image image)
{
    bool is_cmyk = jpeg->num_components == CMYK_CHANNELS;
    jpeg->out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY cmyk = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, jpeg->output_width * CMYK_CHANNELS, 1);
    for (int64_t y = 0; y < image.size.height; y++) {
        JSAMPROW row = image.pixels + y * image.size.width * IMAGE_CHANNELS;
        jpeg_read_scanlines(jpeg, is_cmyk ? cmyk : &row, 1);
        if (is_cmyk)
            cmyk_to_rgb(cmyk[0], image.size.width, row);
    }
}

/* What libjpeg allocates: some rows of each channel, and for several scans all coefficients, each channel's padded to
 * whole MCUs. */
static int64_t library_bytes(struct jpeg_decompress_struct *jpeg)
{
    enum { TABLE_BYTES = 128 * KIB, CHANNEL_ROWS = 56 };
    int64_t bytes = TABLE_BYTES + (int64_t)jpeg->image_width * jpeg->num_components * CHANNEL_ROWS;
    for (int i = 0; jpeg_has_multiple_scans(jpeg) && i < jpeg->num_components; i++) {
        const jpeg_component_info *channel = &jpeg->comp_info[i];
        bytes += round_up(channel->width_in_blocks + 1, channel->h_samp_factor) *
                 round_up(channel->height_in_blocks, channel->v_samp_factor) * (int64_t)sizeof(JBLOCK);
    }
    return bytes;
}

/* All that changes between setjmp and longjmp lies in the caller's frame, and so keeps its value. */
static bool decoder_run(JpegDecoder *decoder, Text bytes, Image *image)
{
    struct jpeg_decompress_struct *jpeg = &decoder->jpeg;
    if (setjmp(decoder->escape))
        return false;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, (const uint8_t *)bytes.bytes, (unsigned long)bytes.size);
    jpeg_read_header(jpeg, TRUE);
    if (jpeg->jpeg_color_space == JCS_UNKNOWN)
        return FAIL_INPUT(decoder->error, "it has %d channels, not 1, 3 or 4", jpeg->num_components);
    image->size = (ImageSize){jpeg->image_height, jpeg->image_width};
    decoder->library_bytes = library_bytes(jpeg);
    decoder->decoding = true;
    if (image->pixels)
        rows_decode(jpeg, *image);
    return true;
}

/* Reads the header, and fills the pixels if the image has a buffer for them. */
static bool bytes_decode(Text bytes, Image image, ImageHeader *header, Error *error)
{
    JpegDecoder decoder = {.error = error};
    decoder.jpeg.client_data = &decoder;
    decoder.jpeg.err = jpeg_std_error(&decoder.handlers);
    decoder.handlers.error_exit = decoder_fail;
    decoder.handlers.emit_message = decoder_warn;
    bool ok = decoder_run(&decoder, bytes, &image);
    *header = (ImageHeader){image.size, decoder.library_bytes};
    jpeg_destroy_decompress(&decoder.jpeg);
    return ok;
}

static bool header_read(Text bytes, ImageHeader *header, Error *error)
{
    return bytes_decode(bytes, (Image){0}, header, error);
}

static bool pixels_decode(Text bytes, Image image, Error *error)
{
    return bytes_decode(bytes, image, &(ImageHeader){0}, error);
}

enum { MARKER_START = 0xff, MARKER_SOI = 0xd8, MARKER_SOS = 0xda, MARKER_APP1 = JPEG_APP0 + 1, MARKER_TEM = 0x01 };

/* Takes the next marker that has a length, and gives its content. Coded pixels hold no such marker. */
static int segment_next(Text *rest, Text *content)
{
    for (;;) {
        const char *start = memchr(rest->bytes, MARKER_START, (size_t)rest->size);
        if (!start)
            break;
        *rest = bytes_after(*rest, start + 1 - rest->bytes);
        int marker = rest->size < 3 ? JPEG_EOI : (uint8_t)rest->bytes[0];
        if (marker == JPEG_EOI)
            break;
        if (marker <= MARKER_TEM || marker == MARKER_START || (marker >= JPEG_RST0 && marker <= MARKER_SOI))
            continue;
        int64_t length = max_i64(big_endian(rest->bytes + 1, 2) - 2, 0);
        *content = (Text){rest->bytes + 3, min_i64(length, rest->size - 3)};
        *rest = bytes_after(*rest, 3 + length);
        return marker;
    }
    return JPEG_EOI;
}

static bool metadata_read(Pool *pool, Text bytes, ImageMetadata *metadata, Error *error)
{
    Text content = {0};
    int scans = 0;
    for (int marker = segment_next(&bytes, &content); marker != JPEG_EOI; marker = segment_next(&bytes, &content)) {
        if (marker == MARKER_SOS)
            scans++;
        if (marker != MARKER_APP1 || scans)
            continue;
        if (!metadata->exif.size && bytes_start_with(content, BYTES_OF("Exif\0\0")))
            metadata->exif = content;
        if (bytes_start_with(content, BYTES_OF("http://ns.adobe.com/xap/1.0/\0")))
            metadata->xmp = content;
    }
    return scans <= IMAGE_MAX_SCANS ||
           FAIL_INPUT(error, "it has %d scans, and the limit is %d", scans, IMAGE_MAX_SCANS);
}

const ImageCodec jpeg_codec = {
    .format = "JPEG", .read_header = header_read, .read_metadata = metadata_read, .decode = pixels_decode};
