/* One model's part of the cache that Hugging Face's libraries share, in huggingface_hub's layout:
 *
 *     models--OWNER--NAME/refs/BRANCH              holds a commit
 *                        /blobs/DIGEST             a file's content (blob.h)
 *                        /snapshots/COMMIT/FILE    a link to a blob
 *                        /.no_exist/COMMIT/FILE    says that the commit has no such file
 *                        /trees/COMMIT.json        lists the commit's files; we only read it
 *                        /.minx/COMMIT.json        our own list, which has only their names
 *                        /.minx/DIGEST             says that the blob has not changed since we checked it
 *                        /.minx/COMMIT.ref         names a ref that will move there once its weights are cached
 *     .locks/models--OWNER--NAME/DIGEST.lock
 *
 * Every name appears in one step, so readers need no lock. */
#pragma once

#include "core/config/json.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

typedef struct {
    Pool *pool;
    const char *folder;
    const char *locks;
    const char *commit; /* NULL until it is known */
    json_t *file_list;  /* the commit's files as the keys of an object, or NULL */
} HubCache;

typedef enum {
    HUB_FILE_UNKNOWN, /* the cache does not know whether the commit has the file */
    HUB_FILE_ABSENT,  /* the commit does not have it */
    HUB_FILE_REMOTE,  /* the commit has it, but it has not been downloaded */
    HUB_FILE_CACHED,
} HubFileState;

bool hub_is_hex(const char *text, size_t digits);

/* Returns whether this names a blob: Git's SHA-1 of a file, or the SHA-256 of one in Git LFS. */
bool hub_is_digest(const char *text);

/* Returns whether the path stays inside any folder that it is joined to. */
bool hub_is_safe_path(const char *path);

/* These three only read. Opening looks up the commit at which the revision is cached, if any. */
HubCache hub_cache_open(Pool *pool, const char *name, const char *revision);
const char *hub_cache_snapshot(const HubCache *cache);
HubFileState hub_cache_find(const HubCache *cache, const char *file);

/* The functions below write records that only save later work, so they ignore a cache that cannot be written. */

/* Switches to the commit that the hub has named, and records its files. `file_list` may be NULL. */
void hub_cache_set_commit(HubCache *cache, const char *commit, json_t *file_list);

/* Points a branch or a tag at the commit. */
void hub_cache_move_ref(const HubCache *cache, const char *revision);

/* Leaves the branch or tag at the commit `before`, until hub_cache_apply_deferred_ref. */
void hub_cache_defer_ref(const HubCache *cache, const char *revision, const char *before);

/* Moves a ref that was deferred for the commit, unless it has gone elsewhere meanwhile. */
void hub_cache_apply_deferred_ref(const HubCache *cache);

void hub_cache_mark_absent(const HubCache *cache, const char *file);

/* These read and write MINX's own records, in .minx/. One that is missing reads as "". */
const char *hub_cache_record(const HubCache *cache, const char *name);
void hub_cache_set_record(const HubCache *cache, const char *name, const char *text);

/* Appends advice to an error from writing in the cache, and returns false. */
bool hub_cache_add_remedy(Error *error);
