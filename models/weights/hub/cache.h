/* One model's part of the cache that Hugging Face's libraries share, in huggingface_hub's layout:
 *
 *     models--OWNER--NAME/refs/BRANCH              holds a commit
 *                        /blobs/DIGEST             a file's content (blob.h)
 *                        /snapshots/COMMIT/FILE    a link to a blob
 *                        /.no_exist/COMMIT/FILE    says that the commit has no such file
 *                        /trees/COMMIT.json        lists the commit's files; we only read it
 *                        /.minx/COMMIT.json        our own list, which has only their names
 *                        /.minx/DIGEST             says that the blob has not changed since we checked it
 *                        /.minx/COMMIT.ref         names a ref that will move there once the weights are whole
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
    HUB_FILE_UNKNOWN,
    HUB_FILE_ABSENT, /* from the commit */
    HUB_FILE_REMOTE, /* in the commit, but not here */
    HUB_FILE_CACHED,
} HubFileState;

bool hub_is_hex(const char *text, size_t digits);
/* Git's SHA-1 of a file, or for one in Git LFS its SHA-256. */
bool hub_is_digest(const char *text);
/* Whether it stays inside any folder that it is joined to. */
bool hub_is_safe_path(const char *path);

/* These write nothing. */
HubCache hub_cache_open(Pool *pool, const char *name, const char *revision);
const char *hub_cache_snapshot(const HubCache *cache);
HubFileState hub_cache_find(const HubCache *cache, const char *file);

/* Records only spare work, so these do without them in a cache that cannot be written. */

/* Turns to the commit that the hub has named. `listing` may be NULL. */
void hub_cache_set_commit(HubCache *cache, const char *commit, json_t *listing);

/* Points a branch or a tag at the commit. */
void hub_cache_move_ref(const HubCache *cache, const char *revision);

/* Leaves it at the commit `before`, until hub_cache_apply_deferred_ref. */
void hub_cache_defer_ref(const HubCache *cache, const char *revision, const char *before);

/* Moves a ref that was deferred for the commit, unless it has gone elsewhere meanwhile. */
void hub_cache_apply_deferred_ref(const HubCache *cache);

void hub_cache_mark_absent(const HubCache *cache, const char *file);

/* Our own records, by name. One that is missing reads as empty. */
const char *hub_cache_record(const HubCache *cache, const char *name);
void hub_cache_set_record(const HubCache *cache, const char *name, const char *text);

/* Adds the remedy to an error from writing in the cache, and evaluates to false. */
bool hub_cache_add_remedy(Error *error);
