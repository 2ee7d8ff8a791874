#include "launch/common/text/text_stream.h"

#include "core/text.h"

void text_stream_append(Pool *pool, Text *text, Text piece)
{
    for (int64_t i = 0; i < piece.size; i++)
        POOL_APPEND(pool, text->bytes, text->size, piece.bytes[i]);
}

Text text_stream_read(Pool *pool, Text text, bool complete, int64_t *taken)
{
    Text fresh = text.size > *taken ? (Text){text.bytes + *taken, text.size - *taken} : (Text){0};
    fresh.size = complete ? fresh.size : text_complete_utf8_size(fresh);
    *taken += fresh.size;
    return text_repair_utf8(pool, fresh);
}
