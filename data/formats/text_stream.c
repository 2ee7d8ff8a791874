/* Moves a file's blocks through the decompressor and the text decoder into a buffer. */
#include "data/formats/text_stream.h"

#include "core/io/text_decoder.h"
#include "data/formats/decompressor.h"

enum { BLOCK_BYTES = 64 * KIB };

struct TextStream {
    Decompressor *decompressor;
    bool ended, file_ended;
    TextDecoder decoder;
    Text unread; /* the part of `block` that is yet to be decoded */
    Buffer buffer;
    int64_t consumed; /* the bytes at the start of `buffer` that the caller is done with */
    char block[BLOCK_BYTES];
};

static bool block_refill(TextStream *stream, Error *error)
{
    memmove(stream->block, stream->unread.bytes, (size_t)stream->unread.size);
    Text free_space = {stream->block + stream->unread.size, BLOCK_BYTES - stream->unread.size};
    if (!decompressor_read(stream->decompressor, &free_space, error))
        return false;
    stream->unread = (Text){stream->block, stream->unread.size + free_space.size};
    stream->file_ended = stream->unread.size < BLOCK_BYTES;
    return true;
}

static void buffer_release(void *buffer)
{
    free(((Buffer *)buffer)->bytes);
}

bool text_stream_open(Pool *pool, const InputFile *file, TextStream **opened, Error *error)
{
    TextStream *stream = POOL_NEW(pool, TextStream, 1);
    *opened = stream;
    stream->unread.bytes = stream->block;
    buffer_extend(&stream->buffer, 0);
    pool_defer(pool, buffer_release, &stream->buffer);
    if (!decompressor_open(pool, file->path, file->name, &stream->decompressor, error) || !block_refill(stream, error))
        return false;
    return text_decoder_open(pool, file->name, &stream->unread, &stream->decoder, error);
}

static bool block_append(TextStream *stream, Error *error)
{
    if (!text_decoder_append(&stream->decoder, &stream->unread, stream->file_ended, &stream->buffer, error))
        return false;
    stream->ended = stream->file_ended;
    return stream->ended || block_refill(stream, error);
}

bool text_stream_is_compressed(const TextStream *stream)
{
    return decompressor_is_compressed(stream->decompressor);
}

Text text_stream_buffered(const TextStream *stream)
{
    return text_slice(buffer_text(&stream->buffer), stream->consumed, stream->buffer.size);
}

bool text_stream_fill(TextStream *stream, int64_t bytes, Error *error)
{
    while (text_stream_buffered(stream).size < bytes && !stream->ended) {
        Text rest = text_stream_buffered(stream);
        if (stream->consumed)
            memmove(stream->buffer.bytes, rest.bytes, (size_t)rest.size);
        stream->buffer.size = rest.size;
        stream->consumed = 0;
        if (!block_append(stream, error))
            return false;
    }
    return true;
}

bool text_stream_line(TextStream *stream, int64_t first, int64_t limit, int64_t *end, Error *error)
{
    *end = first;
    while (*end <= limit) {
        if (!text_stream_fill(stream, *end + 1, error))
            return false;
        Text buffered = text_stream_buffered(stream);
        const char *line_feed = memchr(buffered.bytes + *end, '\n', (size_t)(buffered.size - *end));
        bool found = line_feed || *end == buffered.size;
        *end = line_feed ? line_feed + 1 - buffered.bytes : buffered.size;
        if (found)
            break;
    }
    return true;
}

void text_stream_consume(TextStream *stream, int64_t bytes)
{
    stream->consumed += bytes;
}
