/* A file that is only appended to, and stays whole while other programs replace, truncate or remove it, as `sed -i` and
 * editors do. It is restored from a backup, which is an open file without a name. */
#pragma once

#include "core/io/file.h"
#include "core/io/permissions.h"

typedef struct {
    const char *path;
    int descriptor; /* it keeps its number when the file is restored, so any thread may sync it */
    int backup;     /* the backup's descriptor */
    int64_t size;
    Permissions permissions; /* a restored copy has no more readers, whatever stood in its place */
} GuardedFile;

/* Keeps the file's first `size` bytes, and drops the rest. Any other hard link to it keeps what it has. */
MUST_CHECK bool guarded_file_open(Pool *pool, const char *path, int64_t size, Permissions permissions,
                                  GuardedFile *file, Error *error);

/* Puts a copy in the file's place, out of the reach of whoever else has it open. */
MUST_CHECK bool guarded_file_detach(Pool *pool, GuardedFile *file, Error *error);

/* If the file is no longer what was written, this puts that back. What stood there is moved to `*aside`, unless it was
 * only a prefix of what was written; `*aside` is otherwise NULL. */
MUST_CHECK bool guarded_file_restore(Pool *pool, GuardedFile *file, const char **aside, Error *error);

MUST_CHECK bool guarded_file_append(GuardedFile *file, Text text, Error *error);

MUST_CHECK bool guarded_file_sync(const GuardedFile *file, Error *error);
