/* UTF-16 to UTF-8 through iconv, and universal newlines. */
#include "core/io/text_decoder.h"

#include <errno.h>

static void converter_close(void *converter)
{
    iconv_close(converter);
}

bool text_decoder_open(Pool *pool, const char *name, Text *input, TextDecoder *decoder, Error *error)
{
    *decoder = (TextDecoder){.name = name};
    bool is_little_endian = text_starts_with(*input, UTF16LE_BOM);
    bool is_utf16 = is_little_endian || text_starts_with(*input, UTF16BE_BOM);
    *input = text_from(*input, text_bom_size(*input));
    if (!is_utf16)
        return true;
    decoder->utf16 = iconv_open("UTF-8", is_little_endian ? "UTF-16LE" : "UTF-16BE");
    if ((intptr_t)decoder->utf16 == -1)
        return FAIL_INPUT(error, "%s is UTF-16, which this system cannot convert; save it as UTF-8", name);
    pool_defer(pool, converter_close, decoder->utf16);
    return true;
}

static bool utf16_append(TextDecoder *decoder, Text *input, bool is_last, Buffer *output, Error *error)
{
    size_t unread = (size_t)input->size;
    size_t unwritten = 2 * unread;
    char *end = buffer_extend(output, (int64_t)unwritten);
    bool failed = iconv(decoder->utf16, &input->bytes, &unread, &end, &unwritten) == (size_t)-1;
    output->size -= (int64_t)unwritten;
    input->size = (int64_t)unread;
    if (!failed || (errno == EINVAL && !is_last))
        return true;
    return FAIL_INPUT(error, "%s starts as UTF-16 but is damaged or cut short; save it again as UTF-8", decoder->name);
}

/* Works in place, and returns the new size. */
static int64_t newlines_normalize(TextDecoder *decoder, Text text)
{
    bool after_cr = decoder->after_cr;
    if (!text.size || (!after_cr && !memchr(text.bytes, '\r', (size_t)text.size)))
        return text.size;
    int64_t size = 0;
    for (int64_t at = 0; at < text.size; at++) {
        char byte = text.bytes[at];
        if (byte != '\n' || !after_cr)
            text.bytes[size++] = (char)(byte == '\r' ? '\n' : byte);
        after_cr = byte == '\r';
    }
    decoder->after_cr = after_cr;
    return size;
}

bool text_decoder_append(TextDecoder *decoder, Text *input, bool is_last, Buffer *output, Error *error)
{
    int64_t first = output->size;
    if (!input->size)
        return true;
    if (!decoder->utf16) {
        buffer_append(output, *input);
        input->size = 0;
    } else if (!utf16_append(decoder, input, is_last, output, error)) {
        return false;
    }
    output->size = first + newlines_normalize(decoder, text_from(buffer_text(output), first));
    return true;
}
