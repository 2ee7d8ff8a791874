/* Compares and trims string views. */
#include "core/text_view.h"

#include <ctype.h>

bool text_starts_with(Text text, const char *prefix)
{
    Text wanted = text_of(prefix);
    return text_equal(text_slice(text, 0, min_i64(text.size, wanted.size)), wanted);
}

int64_t text_common_prefix_size(Text a, Text b)
{
    int64_t size = 0;
    while (size < a.size && size < b.size && a.bytes[size] == b.bytes[size])
        size++;
    return size;
}

bool text_has_only(Text text, const char *set)
{
    for (int64_t at = 0; at < text.size; at++)
        if (!text.bytes[at] || !strchr(set, text.bytes[at]))
            return false;
    return true;
}

Text text_trim(Text text)
{
    while (text.size && isspace((unsigned char)text.bytes[0]))
        text = text_from(text, 1);
    while (text.size && isspace((unsigned char)text.bytes[text.size - 1]))
        text.size--;
    return text;
}
