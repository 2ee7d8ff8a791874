#include "launch/common/transcript.h"

#include "core/text.h"

void transcript_add(Pool *pool, Text *text, Text piece)
{
    for (int64_t i = 0; i < piece.size; i++)
        POOL_APPEND(pool, text->bytes, text->size, piece.bytes[i]);
}

Text transcript_take(Pool *pool, Text text, bool complete, int64_t *taken)
{
    Text fresh = text.size > *taken ? (Text){text.bytes + *taken, text.size - *taken} : (Text){0};
    fresh.size = complete ? fresh.size : text_settled_size(fresh);
    *taken += fresh.size;
    return text_repair(pool, fresh);
}
