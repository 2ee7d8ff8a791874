/* The folder of token caches, with a folder for each version of a source. A file gets its name only when it is whole,
 * and never changes after that. */
#pragma once

#include "core/audience.h"
#include "core/log.h"
#include "core/sha256.h"
#include "data/cache/table.h"
#include "parallel/world.h"

#define STORE_FILE "tokens.h5"

typedef struct {
    const World *world;
    Log *log;
    const char *folder; /* NULL for caches that are temporary files without names */
} Shelf;

/* The cache of one version of a source, as this rank sees it. */
typedef struct {
    Digest version;     /* of the files' bytes and all that decides their tokens */
    const char *folder; /* NULL if the shelf has none */
    Audience audience;  /* of the files that this rank adds */
} Cache;

/* In the user's cache folder, or where that cannot be written, in the working directory. */
const char *shelf_default_folder(Pool *pool);

/* Collective. Takes rank 0's version, and the audience that its sources allow in its shelf. A cache that is open to
 * more than those is closed to them, and where another user's is closed to this one, this one gets its own. */
Cache shelf_find_cache(Pool *pool, const Shelf *shelf, Digest version, Audience audience);

/* Collective. Rank 0 writes the table; the other ranks get NULL, and may help. */
typedef bool (*TableMaker)(const void *task, const TableFile *file, Error *error);

typedef struct {
    const Cache *cache;
    const char *name; /* in the cache */
    TableMaker make;
    const void *task;
} TableOrder;

/* Collective. Has the table made unless rank 0 finds it, and copied to the ranks that do not share rank 0's folder. */
MUST_CHECK bool shelf_provide(Pool *pool, const Shelf *shelf, TableOrder order, TableFile *file, Error *error);
