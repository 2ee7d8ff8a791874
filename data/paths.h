/* From what a recipe says about where its data lies to a list of files. */
#pragma once

#include <jansson.h>

#include "core/file.h"
#include "core/node.h"

/* `node` is a file, a folder, a glob or a list of them. Folders are searched to any depth, without hidden entries.
 * Lists keep their order; folders and globs are sorted by their bytes. */
MUST_CHECK bool paths_expand(Pool *pool, const Node *node, Names *files, Error *error);

/* The same node with absolute paths, as a new value. */
json_t *paths_write(const Node *node);
