/* Appends to generated text, and reads what is new in it. */
#include "launch/common/text/text_stream.h"

#include "core/text.h"

void text_stream_append(Pool *pool, Text *text, Text piece)
{
    for (int64_t i = 0; i < piece.size; i++)
        POOL_APPEND(pool, text->bytes, text->size, piece.bytes[i]);
}

Text text_stream_read(Pool *pool, Text text, bool is_complete, int64_t *offset)
{
    Text unread = {0};
    if (text.size > *offset)
        unread = (Text){text.bytes + *offset, text.size - *offset};
    if (!is_complete)
        unread.size = text_complete_utf8_size(unread);
    *offset += unread.size;
    return text_repair_utf8(pool, unread);
}
