/* The option --locked. */
#pragma once

#include "launch/common/program.h"
#include "models/lock/drift.h"
#include "models/lock/lock_file.h"

/* The row of an option table. */
#define LOCKED_OPTION(Settings, member)                                                                                \
    {                                                                                                                  \
        "--locked", FIELD_TEXT, offsetof(Settings, member), .placeholder = "FILE",                                     \
                                                            .help = "refuse to run if anything differs from this lock" \
    }

static inline LockSite lock_site(const Session *session)
{
    return (LockSite){session->pool, session->log, session->world, session->backend};
}

/* Collective. `*lock` is NULL if `path` is. */
MUST_CHECK static inline bool locked_read(const Session *session, const char *path, json_t **lock, Error *error)
{
    *lock = NULL;
    return !path || world_agree(session->world, lock_read(session->pool, path, lock, error), error);
}
