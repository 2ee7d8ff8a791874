/* Keeps all but one job out of a folder, on any file system, and keeps that job's writes within it.
 *
 * flock alone is not enough: cluster file systems may lack it, or honour it only within a host. So the holder also
 * creates a lease file, and touches it while it lives. */
#pragma once

#include "core/io/file.h"
#include "core/log.h"

#define LEASE_FILE ".minx-lease"

enum { LEASE_SECONDS = 30 };

/* The text of a lease file: a line each for the holder's kernel, its host and a random number. */
typedef struct {
    char text[384];
} Lease;

typedef struct {
    const char *user_path; /* the folder as the user named it */
    const char *path;      /* leads to the same folder whatever it is renamed to. Write through this one */
    Lease lease;
    bool has_evicted; /* a job was once taken for dead here, and may still have files open */
} FolderLock;

/* Holds until the pool is freed or this process dies. Waits up to LEASE_SECONDS if only time can tell whether an
 * earlier holder lives. */
MUST_CHECK bool folder_lock(Pool *pool, Log *log, const char *folder, FolderLock *lock, Error *error);

/* For the holder's other processes. Fails if `folder` is not the one that has this lease. */
MUST_CHECK bool folder_lock_join(Pool *pool, const char *folder, const Lease *lease, FolderLock *lock, Error *error);

/* Fails if the folder is gone, or if another job took the holder for dead. Call it before each change to the folder. */
MUST_CHECK bool folder_lock_check(const FolderLock *lock, Error *error);

/* What the folder is called now. */
const char *folder_lock_current_path(Pool *pool, const FolderLock *lock);

/* The text, with that name in the place of any process's `path`. */
const char *folder_lock_rewrite_paths(Pool *pool, const FolderLock *lock, const char *text);
