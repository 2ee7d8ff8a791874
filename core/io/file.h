/* Paths, files and folders. Writes are atomic and durable: nothing is overwritten in place, so a crash leaves either
 * the old file or the new one. */
#pragma once

#include <stdio.h>

#include "core/error.h"
#include "core/string_list.h"
#include "core/text_view.h"

bool path_exists(const char *path);

/* Returns whether it is certain that nothing has this name. A broken link, or a name that cannot be looked up, neither
 * exists nor is absent. */
bool path_is_absent(const char *path);

bool path_is_folder(const char *path);

/* Returns whether the file has other names too, as after `cp -al`. */
bool path_has_hard_links(const char *path);

/* Returns the size in bytes, or 0 if it is not known. */
int64_t path_size(const char *path);

/* Returns "folder/name", or just `name` if that is absolute or `folder` is empty. */
const char *path_join(Pool *pool, const char *folder, const char *name);

/* Returns the folder that holds `path`, which is empty for a bare name. */
const char *path_parent(Pool *pool, const char *path);

const char *path_absolute(Pool *pool, const char *path);

/* Like realpath, but the end of the path need not exist. */
const char *path_resolve(Pool *pool, const char *path);

/* Like path_join, for a path that a user wrote: a leading "~/" stands for the home folder. */
const char *path_expand_user(Pool *pool, const char *folder, const char *path);

/* Returns the path of `name` in XDG_CACHE_HOME or ~/.cache, or NULL if the user has neither. */
const char *path_in_user_cache(Pool *pool, const char *name);

/* Returns a template in TMPDIR for mkstemp or mkdtemp. */
char *path_temp_template(Pool *pool);

/* Has the pool close the file descriptor, unless it is negative. Returns the descriptor. */
int descriptor_own(Pool *pool, int descriptor);

/* Writes all the bytes at an offset, through short and interrupted writes. On failure errno says why. */
MUST_CHECK bool descriptor_write_at(int descriptor, const void *bytes, int64_t size, int64_t offset);

/* Reads a file or a pipe to its end, and refuses one of more than `limit` bytes. */
MUST_CHECK bool file_read(Pool *pool, const char *path, int64_t limit, Text *text, Error *error);

/* Creates "path.partial", or else "path.partial-N" with the first free number, so that it is no one else's file. It
 * gets the mode of any file at `path`. Returns NULL, with errno set, on failure. */
FILE *file_create_partial(Pool *pool, const char *path, const char **partial_path);

/* Writes a partial file beside `path`, syncs it, and renames it. */
MUST_CHECK bool file_write_atomic(const char *path, const void *bytes, int64_t size, Error *error);

/* Makes a file's content, or a folder's entries, durable with fsync. */
MUST_CHECK bool file_sync(const char *path, Error *error);

/* Renames a file or folder, and syncs the folder that holds it. */
MUST_CHECK bool file_rename(const char *from, const char *to, Error *error);

/* Renames a file or folder to "path.old-N" with the first free number, which frees its name and loses nothing. */
MUST_CHECK bool file_move_aside(Pool *pool, const char *path, const char **new_path, Error *error);

/* Creates a folder and its missing parents, like `mkdir -p`. Fails if the folder is not writable. */
MUST_CHECK bool folder_create(const char *path, Error *error);

/* Lists the names that do not start with a dot, in byte order. */
MUST_CHECK bool folder_list(Pool *pool, const char *path, StringList *names, Error *error);

/* Removes a folder and all in it, like `rm -rf`. It follows no link, and a missing folder is no error. */
MUST_CHECK bool folder_remove(const char *path, Error *error);
