/* Decodes a text file, whole or block by block, into UTF-8 with line feeds and no byte-order mark. UTF-16 that starts
 * with a mark goes through iconv. All other bytes are passed on, for the caller to validate. */
#pragma once

#include <iconv.h>

#include "core/buffer.h"

#define UTF16LE_BOM "\xff\xfe"
#define UTF16BE_BOM "\xfe\xff"

typedef struct {
    const char *name; /* names the file in errors */
    iconv_t utf16;    /* NULL unless the file is UTF-16 */
    bool after_cr;    /* the last byte was a carriage return, whose line feed may come in the next block */
} TextDecoder;

/* Chooses the encoding from the file's first bytes, and moves `*input` past the byte-order mark. The decoder lasts as
 * long as the pool. */
MUST_CHECK bool text_decoder_open(Pool *pool, const char *name, Text *input, TextDecoder *decoder, Error *error);

/* Decodes `*input` onto the end of `output`, and turns CR LF and CR into LF. Half a UTF-16 character stays in `*input`
 * for the next block to complete, and is an error if this block `is_last`. */
MUST_CHECK bool text_decoder_append(TextDecoder *decoder, Text *input, bool is_last, Buffer *output, Error *error);
