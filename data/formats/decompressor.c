/* Streams a file through zlib or libzstd, or copies it as it is. */
#include "data/formats/decompressor.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

enum { BLOCK_BYTES = 64 * KIB };

struct Decompressor {
    const char *name;
    FILE *file;
    /* Moves some of `input` to `output`. Returns NULL, or what is wrong with the data. */
    const char *(*step)(Decompressor *decompressor, ZSTD_outBuffer *output);
    ZSTD_inBuffer input;
    bool inside_member;
    z_stream gzip;
    ZSTD_DStream *zstd;
    unsigned char block[BLOCK_BYTES];
};

static const char *plain_step(Decompressor *decompressor, ZSTD_outBuffer *output)
{
    ZSTD_inBuffer *input = &decompressor->input;
    size_t size = (size_t)min_i64((int64_t)(input->size - input->pos), (int64_t)(output->size - output->pos));
    memcpy((char *)output->dst + output->pos, decompressor->block + input->pos, size);
    input->pos += size;
    output->pos += size;
    return NULL;
}

static const char *gzip_step(Decompressor *decompressor, ZSTD_outBuffer *output)
{
    ZSTD_inBuffer *input = &decompressor->input;
    z_stream *gzip = &decompressor->gzip;
    /* Zeros may pad a member. */
    while (!decompressor->inside_member && input->pos < input->size && !decompressor->block[input->pos])
        input->pos++;
    if (!decompressor->inside_member && input->pos == input->size)
        return NULL;
    gzip->next_in = decompressor->block + input->pos;
    gzip->avail_in = (uInt)(input->size - input->pos);
    gzip->next_out = (Bytef *)output->dst + output->pos;
    gzip->avail_out = (uInt)(output->size - output->pos);
    int status = inflate(gzip, Z_NO_FLUSH);
    input->pos = input->size - gzip->avail_in;
    output->pos = output->size - gzip->avail_out;
    decompressor->inside_member = status != Z_STREAM_END;
    if (status == Z_STREAM_END)
        status = inflateReset(gzip);
    if (status == Z_OK || status == Z_BUF_ERROR)
        return NULL;
    return gzip->msg ? gzip->msg : zError(status);
}

static const char *zstd_step(Decompressor *decompressor, ZSTD_outBuffer *output)
{
    if (!decompressor->inside_member && decompressor->input.pos == decompressor->input.size)
        return NULL;
    size_t status = ZSTD_decompressStream(decompressor->zstd, output, &decompressor->input);
    decompressor->inside_member = status != 0;
    return ZSTD_isError(status) ? ZSTD_getErrorName(status) : NULL;
}

static bool block_read(Decompressor *decompressor, Error *error)
{
    decompressor->input =
        (ZSTD_inBuffer){decompressor->block, fread(decompressor->block, 1, BLOCK_BYTES, decompressor->file)};
    return !ferror(decompressor->file) || FAIL_INPUT(error, "cannot read %s: %s", decompressor->name, strerror(errno));
}

static void decompressor_close(void *object)
{
    Decompressor *decompressor = object;
    fclose(decompressor->file);
    inflateEnd(&decompressor->gzip);
    ZSTD_freeDStream(decompressor->zstd);
}

bool decompressor_open(Pool *pool, const char *path, const char *name, Decompressor **opened, Error *error)
{
    Decompressor *decompressor = POOL_NEW(pool, Decompressor, 1);
    *opened = decompressor;
    decompressor->name = name;
    decompressor->step = plain_step;
    decompressor->file = fopen(path, "rbe");
    if (!decompressor->file)
        return FAIL_INPUT(error, "cannot read %s: %s", name, strerror(errno));
    pool_defer(pool, decompressor_close, decompressor);
    if (!block_read(decompressor, error))
        return false;
    const unsigned char *start = decompressor->block;
    bool skippable_frame = (start[0] & 0xf0) == 0x50 && memcmp(start + 1, "\x2a\x4d\x18", 3) == 0;
    if (memcmp(start, "\x1f\x8b", 2) == 0) {
        decompressor->step = gzip_step;
        int status = inflateInit2(&decompressor->gzip, MAX_WBITS + 16);
        ASSERT(status == Z_OK);
    } else if (memcmp(start, "\x28\xb5\x2f\xfd", 4) == 0 || skippable_frame) {
        decompressor->step = zstd_step;
        decompressor->zstd = ZSTD_createDStream();
        ASSERT(decompressor->zstd);
        ZSTD_DCtx_setParameter(decompressor->zstd, ZSTD_d_windowLogMax, 31); /* as zstd --long=31 writes */
    }
    return true;
}

bool decompressor_is_compressed(const Decompressor *decompressor)
{
    return decompressor->step != plain_step;
}

bool decompressor_read(Decompressor *decompressor, Text *buffer, Error *error)
{
    ZSTD_outBuffer output = {buffer->bytes, (size_t)buffer->size};
    while (output.pos < output.size) {
        if (decompressor->input.pos == decompressor->input.size && !block_read(decompressor, error))
            return false;
        size_t before = output.pos;
        const char *cause = decompressor->step(decompressor, &output);
        bool ended = !decompressor->input.size && output.pos == before;
        if (cause || (ended && decompressor->inside_member))
            return FAIL_INPUT(error, "%s is damaged (%s); fetch or compress it again", decompressor->name,
                              cause ? cause : "it is cut short");
        if (ended)
            break;
    }
    buffer->size = (int64_t)output.pos;
    return true;
}
