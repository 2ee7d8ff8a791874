/* A buffered reader that gives a file of any size as text with line feeds and no byte-order mark. UTF-16 that starts
 * with a mark becomes UTF-8; all else is passed on, for the caller to check. */
#pragma once

#include "core/buffer.h"
#include "data/files/input_files.h"

typedef struct TextStream TextStream;

MUST_CHECK bool text_stream_open(Pool *pool, const InputFile *file, TextStream **stream, Error *error);

bool text_stream_is_compressed(const TextStream *stream);

/* Returns what has been read and not consumed. Reading more may move it. */
Text text_stream_buffered(const TextStream *stream);

/* Reads until at least `bytes` are buffered, or the file ends. */
MUST_CHECK bool text_stream_fill(TextStream *stream, int64_t bytes, Error *error);

/* Buffers the line that starts at `first`, and gives its end, after any line feed. Past `limit` it stops early. */
MUST_CHECK bool text_stream_line(TextStream *stream, int64_t first, int64_t limit, int64_t *end, Error *error);

void text_stream_consume(TextStream *stream, int64_t bytes);
