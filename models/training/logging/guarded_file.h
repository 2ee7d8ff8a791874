/* A file that is only appended to, and stays whole while others replace, cut or remove it, as `sed -i` and editors do.
 * A spare copy without a name is what it is restored from. */
#pragma once

#include "core/io/file.h"

typedef struct {
    const char *path;
    int descriptor, spare; /* the first keeps its number through a restoration, so any thread may sync it */
    int64_t size;
} GuardedFile;

/* Takes the file's first `size` bytes, and drops the rest. Any other hard link to it keeps what it has. */
MUST_CHECK bool guarded_file_open(Pool *pool, const char *path, int64_t size, GuardedFile *file, Error *error);

/* Puts a copy in the file's place, out of the reach of whoever has it open. */
MUST_CHECK bool guarded_file_detach(Pool *pool, GuardedFile *file, Error *error);

/* If the file is no longer what was written, puts that back. What stood there is set aside as `*aside`, unless it held
 * nothing but a beginning of ours. */
MUST_CHECK bool guarded_file_restore(Pool *pool, GuardedFile *file, const char **aside, Error *error);

MUST_CHECK bool guarded_file_append(GuardedFile *file, const char *text, Error *error);

MUST_CHECK bool guarded_file_sync(const GuardedFile *file, Error *error);
