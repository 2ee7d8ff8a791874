/* The folder of token caches, with a folder for each version of a source. A file gets its name only when it is whole,
 * and never changes after that. */
#pragma once

#include "core/io/permissions.h"
#include "core/log.h"
#include "core/sha256.h"
#include "data/cache/table.h"
#include "parallel/world.h"

#define TOKEN_CACHE_FILE "tokens.h5"

typedef struct {
    const World *world;
    Log *log;
    const char *path; /* NULL for caches that are temporary files without names */
} CacheFolder;

/* The cache of one version of a source, as this rank sees it. */
typedef struct {
    Digest version;          /* of the files' bytes and all that decides their tokens */
    const char *folder;      /* NULL if the shelf has none */
    Permissions permissions; /* of the files that this rank adds */
} CacheEntry;

/* In the user's cache folder, or where that cannot be written, in the working directory. */
const char *cache_folder_default_path(Pool *pool);

/* Collective. Takes rank 0's version, and the audience that its sources allow in its shelf. A cache that is open to
 * more than those is closed to them, and where another user's is closed to this one, this one gets its own. */
CacheEntry cache_folder_find_entry(Pool *pool, const CacheFolder *shelf, Digest version, Permissions permissions);

/* Collective. Rank 0 writes the table; the other ranks get NULL, and may help. */
typedef bool (*TableBuilder)(const void *task, const TableFile *file, Error *error);

typedef struct {
    const CacheEntry *entry;
    const char *name; /* in the cache */
    TableBuilder build;
    const void *task;
} TableRequest;

/* Collective. Has the table made unless rank 0 finds it, and copied to the ranks that do not share rank 0's folder. */
MUST_CHECK bool cache_folder_provide_table(Pool *pool, const CacheFolder *shelf, TableRequest order, TableFile *file,
                                           Error *error);
