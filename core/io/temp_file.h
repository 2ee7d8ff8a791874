/* Names under which a file or folder is written until it is whole. Each is unique among all hosts and says which
 * process writes it, so what a killed one left can be cleared away without a lock, which some file systems lack. */
#pragma once

#include "core/io/file.h"

/* A new name beside `path`, which ends in ".draft". */
const char *temp_file_name(Pool *pool, const char *path);

/* Removes the drafts of `path` whose writers have died on this host. With `is_published` also those of other hosts that
 * lie idle, since nobody needs them any more. */
void temp_file_remove_stale(const char *path, bool is_published);

/* Gives a draft that is a file its name, durably, unless another process has been quicker. `*is_first` tells which. */
MUST_CHECK bool temp_file_publish(const char *draft, const char *path, bool *is_first, Error *error);
