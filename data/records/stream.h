/* A file of any size as text with line feeds and no byte-order mark, a block at a time. UTF-16 that starts with a mark
 * becomes UTF-8; all else is passed on, for the caller to check. */
#pragma once

#include "data/records/inputs.h"
#include "data/tokenizers/buffer.h"

typedef struct TextStream TextStream;

MUST_CHECK bool text_stream_open(Pool *pool, const InputFile *file, TextStream **stream, Error *error);

/* Appends the next block. */
MUST_CHECK bool text_stream_read(TextStream *stream, Buffer *text, Error *error);

bool text_stream_ended(const TextStream *stream);
