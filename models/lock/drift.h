/* What differs between a lock that was read and the one that this process would write. */
#pragma once

#include "models/lock/lock.h"

/* A line for each value that differs in the parts that apply to both. */
StringList lock_drift_list(Pool *pool, json_t *locked, json_t *here);

/* Collective, since hosts may have different libraries. It names the parts that do not apply, and fails once it has
 * listed every difference. `path` names the lock in messages. */
MUST_CHECK bool lock_drift_check(LockContext site, const char *path, json_t *locked, json_t *here, Error *error);
