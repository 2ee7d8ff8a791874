/* Temporary names under which a file or folder is written until it is complete. Each is unique across hosts and names
 * its writer's process, so leftovers of a killed one can be removed without a lock, which some file systems lack. */
#pragma once

#include "core/io/file.h"

/* Returns a new name beside `path`, which ends in ".draft". */
const char *temp_file_name(Pool *pool, const char *path);

/* Removes the temporary files of `path` whose writers have died on this host. If `path` `is_published`, it also removes
 * other hosts' idle ones, since nobody needs them any more. */
void temp_file_remove_stale(const char *path, bool is_published);

/* Gives a temporary file its final name, durably, unless another process was quicker. `*is_first` tells which. */
MUST_CHECK bool temp_file_publish(const char *temp_path, const char *path, bool *is_first, Error *error);
