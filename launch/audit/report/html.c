/* Replaces HTML's special characters by entities, and control characters by U+FFFD. */
#include "launch/audit/report/html.h"

#include <string.h>

#include "core/text.h"

const char *html_escape(Pool *pool, const char *text)
{
    static const char *const entities[128] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&quot;", ['\''] = "&#39;"};
    Text valid = text_repair_utf8(pool, text_of(text));
    char *escaped = POOL_NEW(pool, char, (valid.size * (int64_t)strlen("&quot;")) + 1);
    char *end = escaped;
    for (const unsigned char *at = (const unsigned char *)valid.bytes; *at; at++) {
        if (*at < COUNT_OF(entities) && entities[*at])
            end = stpcpy(end, entities[*at]);
        else if ((*at < ' ' && *at != '\n' && *at != '\t') || *at == 0x7f)
            end = stpcpy(end, "\xef\xbf\xbd");
        else
            *end++ = (char)*at;
    }
    escaped[text_sanitize(text_of(escaped), "\n\t")] = '\0';
    return escaped;
}
