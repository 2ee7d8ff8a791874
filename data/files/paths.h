/* From what a recipe says about where its data lies to a list of files. */
#pragma once

#include <jansson.h>

#include "core/config/node.h"
#include "core/io/file.h"

/* It marks a run's folder, which holds no data even if it lies among some. */
#define RESOLVED_RECIPE "recipe.resolved.yaml"

/* Likewise for the folder of a token cache. */
#define CACHE_LOCK ".minx-cache.lock"

/* The files of one entry, sorted by their bytes. */
typedef struct {
    const Node *node;
    const char
        *folder; /* with which they all start, if the entry takes whatever lies there; or NULL if it picks them */
    StringList files;
} PathListing;

typedef struct {
    PathListing *items;
    int count;
} PathListings;

/* `node` is a file, a folder, a glob or a list of them. Folders are searched to any depth, without hidden entries, runs
 * or caches, and so is ** in a glob. One that cannot be read is an error. */
MUST_CHECK bool paths_expand(Pool *pool, const Node *node, PathListings *listings, Error *error);

/* The same node with absolute paths, as a new value. */
json_t *paths_write(const Node *node);
