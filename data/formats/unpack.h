/* The bytes of a file that may be compressed with gzip or zstd, in any number of members. Its content decides. */
#pragma once

#include "core/file.h"

typedef struct Unpacker Unpacker;

/* `name` stands for the path in messages. */
MUST_CHECK bool unpacker_open(Pool *pool, const char *path, const char *name, Unpacker **unpacker, Error *error);

bool unpacker_is_compressed(const Unpacker *unpacker);

/* Fills `room`, and shortens it only where the file ends. */
MUST_CHECK bool unpacker_read(Unpacker *unpacker, Text *room, Error *error);
