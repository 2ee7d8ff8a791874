/* Reads locks, of this format and of earlier ones. */
#pragma once

#include "models/lock/lock.h"

/* `path` is a lock, or a run's folder. The lock that it gives has every part that its subject calls for. */
MUST_CHECK bool lock_read(Pool *pool, const char *path, json_t **lock, Error *error);
