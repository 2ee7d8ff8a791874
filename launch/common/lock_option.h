/* The option --locked, with which a program refuses to run if anything differs from a lock file (models/lock). */
#pragma once

#include "launch/common/program.h"
#include "models/lock/drift.h"
#include "models/lock/lock_file.h"

/* The row of an option table. */
#define LOCKED_OPTION(Settings, member)                                                   \
    {                                                                                     \
        FIELD("--locked", FIELD_STRING, offsetof(Settings, member)),                      \
            .metavar = "FILE", .help = "refuse to run if anything differs from this lock" \
    }

static inline LockContext session_lock_context(const Session *session)
{
    return (LockContext){
        .pool = session->pool, .log = session->log, .world = session->world, .backend = session->backend};
}

/* Collective. Reads the lock file. Without a `path`, `*lock` is NULL. */
MUST_CHECK static inline bool lock_option_read(const Session *session, const char *path, json_t **lock, Error *error)
{
    *lock = NULL;
    return !path || world_all_ok(session->world, lock_read(session->pool, path, lock, error), error);
}
