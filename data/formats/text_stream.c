#include "data/formats/text_stream.h"

#include <errno.h>
#include <iconv.h>

#include "data/formats/decompressor.h"

enum { BLOCK_BYTES = 64 * KIB };

struct TextStream {
    const char *name;
    Decompressor *unpacker;
    bool ended, file_ended;
    bool after_return; /* the last byte was a carriage return */
    iconv_t utf16;     /* or NULL */
    Text unread;       /* in the block */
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

static void converter_close(void *converter)
{
    iconv_close(converter);
}

static void window_free(void *window)
{
    free(((Buffer *)window)->bytes);
}

bool text_stream_open(Pool *pool, const InputFile *file, TextStream **opened, Error *error)
{
    TextStream *stream = *opened = POOL_NEW(pool, TextStream, 1);
    stream->name = file->name;
    stream->unread.bytes = stream->block;
    buffer_extend(&stream->window, 0);
    pool_defer(pool, window_free, &stream->window);
    if (!decompressor_open(pool, file->path, file->name, &stream->unpacker, error) || !block_refill(stream, error))
        return false;
    const char *utf16 = text_utf16_name(stream->unread);
    stream->unread = utf16 ? text_from(stream->unread, 2) : text_skip_bom(stream->unread);
    if (!utf16)
        return true;
    stream->utf16 = iconv_open("UTF-8", utf16);
    if ((intptr_t)stream->utf16 == -1)
        return FAIL_INPUT(error, "%s is UTF-16, which this system cannot convert; save it as UTF-8", file->name);
    pool_defer(pool, converter_close, stream->utf16);
    return true;
}

/* Half a character stays unread until the next block completes it. */
static bool utf16_append(TextStream *stream, Buffer *text, Error *error)
{
    size_t unread = (size_t)stream->unread.size;
    size_t room = 2 * unread;
    char *end = buffer_extend(text, (int64_t)room);
    bool ok = iconv(stream->utf16, &stream->unread.bytes, &unread, &end, &room) != (size_t)-1 ||
              (errno == EINVAL && !stream->file_ended);
    text->size -= (int64_t)room;
    stream->unread.size = (int64_t)unread;
    return ok ||
           FAIL_INPUT(error, "%s starts as UTF-16 but is damaged or cut short; save it again as UTF-8", stream->name);
}

static bool block_append(TextStream *stream, Error *error)
{
    Buffer *text = &stream->window;
    int64_t first = text->size;
    if (!stream->utf16) {
        buffer_append(text, stream->unread);
        stream->unread.size = 0;
    } else if (!utf16_append(stream, text, error)) {
        return false;
    }
    text->size = first + text_normalize_newlines(text_from(buffer_text(text), first), &stream->after_return);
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
