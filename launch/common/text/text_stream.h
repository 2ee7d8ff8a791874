/* Generated text for streaming: it grows a token at a time, and is read in whole UTF-8 characters. */
#pragma once

#include "core/io/file.h"

/* Growing never frees the old bytes, so an earlier copy of `*text` remains readable. */
void text_stream_append(Pool *pool, Text *text, Text piece);

/* Returns the text from `*offset` on as valid UTF-8, and advances the offset. It holds back a character whose bytes
 * have not all come, unless the text is complete, so the pieces join to what the whole would give. */
Text text_stream_read(Pool *pool, Text text, bool is_complete, int64_t *offset);
