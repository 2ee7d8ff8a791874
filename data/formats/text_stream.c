#include "data/formats/text_stream.h"

#include "core/io/text_decoder.h"
#include "data/formats/decompressor.h"

enum { BLOCK_BYTES = 64 * KIB };

struct TextStream {
    Decompressor *unpacker;
    bool ended, file_ended;
    TextDecoder decoder;
    Text unread; /* in the block */
    Buffer window;
    int64_t dropped; /* of the window */
    char block[BLOCK_BYTES];
};

static bool block_refill(TextStream *stream, Error *error)
{
    memmove(stream->block, stream->unread.bytes, (size_t)stream->unread.size);
    Text room = {stream->block + stream->unread.size, BLOCK_BYTES - stream->unread.size};
    if (!decompressor_read(stream->unpacker, &room, error))
        return false;
    stream->unread = (Text){stream->block, stream->unread.size + room.size};
    stream->file_ended = stream->unread.size < BLOCK_BYTES;
    return true;
}

static void window_free(void *window)
{
    free(((Buffer *)window)->bytes);
}

bool text_stream_open(Pool *pool, const InputFile *file, TextStream **opened, Error *error)
{
    TextStream *stream = *opened = POOL_NEW(pool, TextStream, 1);
    stream->unread.bytes = stream->block;
    buffer_extend(&stream->window, 0);
    pool_defer(pool, window_free, &stream->window);
    if (!decompressor_open(pool, file->path, file->name, &stream->unpacker, error) || !block_refill(stream, error))
        return false;
    return text_decoder_open(pool, file->name, &stream->unread, &stream->decoder, error);
}

static bool block_append(TextStream *stream, Error *error)
{
    if (!text_decoder_append(&stream->decoder, &stream->unread, stream->file_ended, &stream->window, error))
        return false;
    stream->ended = stream->file_ended;
    return stream->ended || block_refill(stream, error);
}

bool text_stream_is_compressed(const TextStream *stream)
{
    return decompressor_is_compressed(stream->unpacker);
}

Text text_stream_buffered(const TextStream *stream)
{
    return text_slice(buffer_text(&stream->window), stream->dropped, stream->window.size);
}

bool text_stream_fill(TextStream *stream, int64_t bytes, Error *error)
{
    while (text_stream_buffered(stream).size < bytes && !stream->ended) {
        Text rest = text_stream_buffered(stream);
        if (stream->dropped)
            memmove(stream->window.bytes, rest.bytes, (size_t)rest.size);
        stream->window.size = rest.size;
        stream->dropped = 0;
        if (!block_append(stream, error))
            return false;
    }
    return true;
}

bool text_stream_line(TextStream *stream, int64_t first, int64_t limit, int64_t *end, Error *error)
{
    for (*end = first; *end <= limit;) {
        if (!text_stream_fill(stream, *end + 1, error))
            return false;
        Text held = text_stream_buffered(stream);
        const char *feed = memchr(held.bytes + *end, '\n', (size_t)(held.size - *end));
        bool found = feed || *end == held.size;
        *end = feed ? feed + 1 - held.bytes : held.size;
        if (found)
            break;
    }
    return true;
}

void text_stream_consume(TextStream *stream, int64_t bytes)
{
    stream->dropped += bytes;
}
