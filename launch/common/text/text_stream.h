/* The text of a reply, which grows a token at a time and is given out in whole characters. */
#pragma once

#include "core/io/file.h"

/* Bytes that the text already had stay where they were too, so an earlier copy of `*text` remains readable. */
void text_stream_append(Pool *pool, Text *text, Text piece);

/* What follows the `*taken` bytes, as valid UTF-8. It holds back a character whose bytes have not all come, unless the
 * text is complete, so the pieces join to what the whole would give. */
Text text_stream_read(Pool *pool, Text text, bool complete, int64_t *taken);
