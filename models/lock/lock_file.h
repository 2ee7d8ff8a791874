/* Reads lock files, in this format and in earlier ones. */
#pragma once

#include "models/lock/lock.h"

/* Reads the lock at `path`, which may also be a run's folder. It fails unless the lock has every section that its
 * subject calls for. */
MUST_CHECK bool lock_read(Pool *pool, const char *path, json_t **lock, Error *error);
