/* From what a recipe says about where its data lies to a list of files. */
#pragma once

#include <jansson.h>

#include "core/file.h"
#include "core/node.h"

/* It marks a run's folder, which holds no data even if it lies among some. */
#define RESOLVED_RECIPE "recipe.resolved.yaml"

/* Likewise for the folder of a token cache. */
#define CACHE_LOCK ".minx-cache.lock"

/* `node` is a file, a folder, a glob or a list of them. Folders are searched to any depth, without hidden entries, runs
 * or caches, and so is ** in a glob. Lists keep their order; folders and globs are sorted by their bytes. */
MUST_CHECK bool paths_expand(Pool *pool, const Node *node, Names *files, Error *error);

/* Those of `files` that are none of `others`, under any name. */
Names paths_without(Pool *pool, Names files, Names others);

/* The same node with absolute paths, as a new value. */
json_t *paths_write(const Node *node);
