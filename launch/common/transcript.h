/* The text of a reply, which grows a token at a time and is given out in whole characters. */
#pragma once

#include "core/file.h"

/* Bytes that the text already had stay where they were too, so an earlier copy of `*text` remains readable. */
void transcript_add(Pool *pool, Text *text, Text piece);

/* What follows the `*taken` bytes, as valid UTF-8. It holds back a character whose bytes have not all come, unless the
 * text is complete, so the pieces join to what the whole would give. */
Text transcript_take(Pool *pool, Text text, bool complete, int64_t *taken);
