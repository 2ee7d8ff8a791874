/* Paths, folders, and writes that survive a crash: nothing is overwritten in place. */
#pragma once

#include <stdio.h>

#include "core/error.h"
#include "core/memory/pool.h"

typedef struct {
    char *bytes; /* followed by a NUL that `size` does not count */
    int64_t size;
} Text;

typedef struct {
    const char **items;
    int count;
} StringList;

/* By their bytes. */
void string_list_sort(StringList names);
bool string_list_bsearch(StringList sorted, const char *name);

bool path_exists(const char *path);
/* Certainly nothing has this name. A broken link, or a name that cannot be looked up, neither exists nor is absent. */
bool path_is_absent(const char *path);
bool path_is_folder(const char *path);
bool path_has_hard_links(const char *path); /* hard ones, as after `cp -al` */

/* 0 where it is not known. */
int64_t path_size(const char *path);

/* `name` inside `folder`, unless `name` is absolute or `folder` is empty. */
const char *path_join(Pool *pool, const char *folder, const char *name);

/* The folder that holds `path`: empty for a bare name. */
const char *path_parent(Pool *pool, const char *path);

const char *path_absolute(Pool *pool, const char *path);
/* Absolute, and without links or dots as far as it exists. */
const char *path_resolve(Pool *pool, const char *path);
/* path_join for a path that a user wrote, in which a leading "~/" stands for the home folder. */
const char *path_expand_user(Pool *pool, const char *folder, const char *path);

/* `name` in the user's folder for caches. NULL if they have none. */
const char *path_in_user_cache(Pool *pool, const char *name);

/* A name in TMPDIR for mkstemp or mkdtemp to complete. */
char *path_temp_template(Pool *pool);

/* Reads a file or a pipe to its end, and refuses one of more than `limit` bytes. */
MUST_CHECK bool file_read(Pool *pool, const char *path, int64_t limit, Text *text, Error *error);

/* Creates "path.partial", or with the first free number "path.partial-1", so that it is no one else's file. It gets the
 * mode of any file at `path`. Gives NULL, with errno set, on failure. */
FILE *file_create_partial(Pool *pool, const char *path, const char **beside);

/* Writes beside `path`, syncs, and renames. */
MUST_CHECK bool file_write_atomic(const char *path, const void *bytes, int64_t size, Error *error);

/* Makes a file's content, or a folder's entries, durable. */
MUST_CHECK bool file_sync(const char *path, Error *error);

/* Renames a file or folder, durably. */
MUST_CHECK bool file_rename(const char *from, const char *to, Error *error);

/* Frees a name without losing what had it, which becomes "path.old-1" or the next free number. */
MUST_CHECK bool file_move_aside(Pool *pool, const char *path, const char **aside, Error *error);

/* Creates missing parents too, and fails if the folder cannot be written in. */
MUST_CHECK bool folder_create(const char *path, Error *error);

/* The names that do not start with a dot, in byte order. */
MUST_CHECK bool folder_list(Pool *pool, const char *path, StringList *names, Error *error);

/* Removes a folder and all in it, following no link. A missing one is fine. */
MUST_CHECK bool folder_remove(const char *path, Error *error);
