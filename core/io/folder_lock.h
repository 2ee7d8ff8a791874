/* An exclusive lock on a job's output folder. It works on any file system, and keeps the job's writes inside that
 * folder. flock alone is not enough, since cluster file systems may lack it or honour it only within a host. So the
 * holder also creates a lease file, and a heartbeat thread touches that while the job lives. */
#pragma once

#include "core/io/file.h"
#include "core/log.h"

#define LEASE_FILE ".minx-lease"

enum { LEASE_SECONDS = 30 };

/* The content of a lease file: one line each for the holder's boot id, its host name and a random number. */
typedef struct {
    char text[384];
} Lease;

typedef struct {
    const char *user_path; /* the folder as the user named it */
    const char *path;      /* write through this path, which follows the folder if it is renamed */
    Lease lease;
    bool has_evicted; /* a job was once taken for dead here, and may still have files open */
} FolderLock;

/* Takes the lock, which holds until the pool is freed or this process dies. It waits up to LEASE_SECONDS if only time
 * can tell whether an earlier holder is alive. */
MUST_CHECK bool folder_lock(Pool *pool, Log *log, const char *folder, FolderLock *lock, Error *error);

/* Lets the job's other ranks share the lock. Fails if `folder` is not the one that holds this lease. */
MUST_CHECK bool folder_lock_join(Pool *pool, const char *folder, const Lease *lease, FolderLock *lock, Error *error);

/* Fails if the folder is gone, or if another job took the holder for dead. Call it before each change to the folder. */
MUST_CHECK bool folder_lock_check(const FolderLock *lock, Error *error);

/* Returns the folder's present name, for messages. */
const char *folder_lock_current_path(Pool *pool, const FolderLock *lock);

/* Returns the message with that name in place of the /proc path that any rank has as its `path`. */
const char *folder_lock_rewrite_paths(Pool *pool, const FolderLock *lock, const char *text);
