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
    /* Moves some of `input` to `output`. Gives NULL, or what is wrong with the data. */
    const char *(*step)(Decompressor *unpacker, ZSTD_outBuffer *output);
    ZSTD_inBuffer input;
    bool inside_member;
    z_stream gzip;
    ZSTD_DStream *zstd;
    unsigned char block[BLOCK_BYTES];
};

static const char *plain_step(Decompressor *unpacker, ZSTD_outBuffer *output)
{
    ZSTD_inBuffer *input = &unpacker->input;
    size_t size = (size_t)min_i64((int64_t)(input->size - input->pos), (int64_t)(output->size - output->pos));
    memcpy((char *)output->dst + output->pos, unpacker->block + input->pos, size);
    input->pos += size;
    output->pos += size;
    return NULL;
}

static const char *gzip_step(Decompressor *unpacker, ZSTD_outBuffer *output)
{
    ZSTD_inBuffer *input = &unpacker->input;
    z_stream *gzip = &unpacker->gzip;
    /* Zeros may pad a member. */
    while (!unpacker->inside_member && input->pos < input->size && !unpacker->block[input->pos])
        input->pos++;
    if (!unpacker->inside_member && input->pos == input->size)
        return NULL;
    gzip->next_in = unpacker->block + input->pos;
    gzip->avail_in = (uInt)(input->size - input->pos);
    gzip->next_out = (Bytef *)output->dst + output->pos;
    gzip->avail_out = (uInt)(output->size - output->pos);
    int status = inflate(gzip, Z_NO_FLUSH);
    input->pos = input->size - gzip->avail_in;
    output->pos = output->size - gzip->avail_out;
    unpacker->inside_member = status != Z_STREAM_END;
    if (status == Z_STREAM_END)
        status = inflateReset(gzip);
    return status == Z_OK || status == Z_BUF_ERROR ? NULL : gzip->msg ? gzip->msg : zError(status);
}

static const char *zstd_step(Decompressor *unpacker, ZSTD_outBuffer *output)
{
    if (!unpacker->inside_member && unpacker->input.pos == unpacker->input.size)
        return NULL;
    size_t status = ZSTD_decompressStream(unpacker->zstd, output, &unpacker->input);
    unpacker->inside_member = status != 0;
    return ZSTD_isError(status) ? ZSTD_getErrorName(status) : NULL;
}

static bool block_read(Decompressor *unpacker, Error *error)
{
    unpacker->input = (ZSTD_inBuffer){unpacker->block, fread(unpacker->block, 1, BLOCK_BYTES, unpacker->file)};
    return !ferror(unpacker->file) || FAIL_INPUT(error, "cannot read %s: %s", unpacker->name, strerror(errno));
}

static void unpacker_close(void *object)
{
    Decompressor *unpacker = object;
    fclose(unpacker->file);
    inflateEnd(&unpacker->gzip);
    ZSTD_freeDStream(unpacker->zstd);
}

bool decompressor_open(Pool *pool, const char *path, const char *name, Decompressor **opened, Error *error)
{
    Decompressor *unpacker = *opened = POOL_NEW(pool, Decompressor, 1);
    unpacker->name = name;
    unpacker->step = plain_step;
    unpacker->file = fopen(path, "rbe");
    if (!unpacker->file)
        return FAIL_INPUT(error, "cannot read %s: %s", name, strerror(errno));
    pool_defer(pool, unpacker_close, unpacker);
    if (!block_read(unpacker, error))
        return false;
    const unsigned char *start = unpacker->block;
    bool skippable_frame = (start[0] & 0xf0) == 0x50 && memcmp(start + 1, "\x2a\x4d\x18", 3) == 0;
    if (memcmp(start, "\x1f\x8b", 2) == 0) {
        unpacker->step = gzip_step;
        int status = inflateInit2(&unpacker->gzip, MAX_WBITS + 16);
        ASSERT(status == Z_OK);
    } else if (memcmp(start, "\x28\xb5\x2f\xfd", 4) == 0 || skippable_frame) {
        unpacker->step = zstd_step;
        unpacker->zstd = ZSTD_createDStream();
        ASSERT(unpacker->zstd);
        ZSTD_DCtx_setParameter(unpacker->zstd, ZSTD_d_windowLogMax, 31); /* as zstd --long=31 writes */
    }
    return true;
}

bool decompressor_is_compressed(const Decompressor *unpacker)
{
    return unpacker->step != plain_step;
}

bool decompressor_read(Decompressor *unpacker, Text *room, Error *error)
{
    ZSTD_outBuffer output = {room->bytes, (size_t)room->size};
    while (output.pos < output.size) {
        if (unpacker->input.pos == unpacker->input.size && !block_read(unpacker, error))
            return false;
        size_t before = output.pos;
        const char *fault = unpacker->step(unpacker, &output);
        bool ended = !unpacker->input.size && output.pos == before;
        if (fault || (ended && unpacker->inside_member))
            return FAIL_INPUT(error, "%s is damaged (%s); fetch or compress it again", unpacker->name,
                              fault ? fault : "it is cut short");
        if (ended)
            break;
    }
    room->size = (int64_t)output.pos;
    return true;
}
