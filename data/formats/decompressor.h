/* Decompression: the bytes of a file that may be compressed with gzip or zstd, in any number of members. Its content
 * decides which. */
#pragma once

#include "core/io/file.h"

typedef struct Decompressor Decompressor;

/* `name` stands for the path in messages. */
MUST_CHECK bool decompressor_open(Pool *pool, const char *path, const char *name, Decompressor **decompressor,
                                  Error *error);

bool decompressor_is_compressed(const Decompressor *decompressor);

/* Fills `buffer`, and shortens it only where the file ends. */
MUST_CHECK bool decompressor_read(Decompressor *decompressor, Text *buffer, Error *error);
