/* The folder of token caches, with a folder for each version of a source. A file gets its name only when it is whole,
 * and never changes after that. */
#pragma once

#include "core/file.h"
#include "core/log.h"
#include "core/sha256.h"
#include "parallel/world.h"

typedef struct {
    const World *world;
    Log *log;
    const char *folder;
} Shelf;

/* In the user's cache folder, or where that cannot be written, in the working directory. */
const char *shelf_default_folder(Pool *pool);

/* Collective. Rank 0 writes the file at `path`; the other ranks get NULL, and may help. */
typedef bool (*FileMaker)(const void *task, const char *path, Error *error);

/* Collective. Has the file made unless rank 0 finds it, and copied to the ranks that do not share rank 0's folder. */
MUST_CHECK bool shelf_provide(const Shelf *shelf, const char *path, FileMaker make, const void *task, Error *error);

/* A digest that took long to compute. It is no error if it cannot be kept. */
MUST_CHECK bool digest_recall(const char *path, Digest *digest);
void digest_remember(const char *path, Digest digest);
