/* Drift is whatever differs between a lock file and the lock that this process would write. `--locked` refuses it. */
#pragma once

#include "models/lock/lock.h"

/* Returns one line of text for each value that differs, in the sections that apply to both locks. */
StringList lock_drift_list(Pool *pool, json_t *locked, json_t *here);

/* Logs every difference and then fails, if there is any. It also names the sections that do not apply. `path` names the
 * lock in messages. Collective, since hosts may have different libraries. */
MUST_CHECK bool lock_drift_check(LockContext context, const char *path, json_t *locked, json_t *here, Error *error);
