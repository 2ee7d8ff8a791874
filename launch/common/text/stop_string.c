/* The Knuth-Morris-Pratt search for a stop string. */
#include "launch/common/text/stop_string.h"

/* Returns how much of the stop is matched after one more byte. */
static int32_t match_extend(const StopString *stop, int32_t matched, char byte)
{
    while (matched && (matched == stop->text.size || stop->text.bytes[matched] != byte))
        matched = stop->borders[matched];
    return stop->text.bytes[matched] == byte ? matched + 1 : matched;
}

StopString stop_string_compile(Pool *pool, Text text)
{
    ASSERT(text.size > 0 && text.size < INT32_MAX);
    StopString stop = {text, POOL_NEW(pool, int32_t, text.size + 1)};
    for (int64_t size = 1; size < text.size; size++)
        stop.borders[size + 1] = match_extend(&stop, stop.borders[size], text.bytes[size]);
    return stop;
}

int64_t stop_string_search(const StopString *stop, int32_t *matched, Text piece)
{
    int64_t match_end = 0;
    for (int64_t i = 0; i < piece.size; i++) {
        *matched = match_extend(stop, *matched, piece.bytes[i]);
        if (!match_end && *matched == stop->text.size)
            match_end = i + 1;
    }
    return match_end;
}
