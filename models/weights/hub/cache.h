/* One model's part of the cache that Hugging Face's libraries share, in huggingface_hub's layout:
 *
 *     models--OWNER--NAME/refs/BRANCH              holds a commit
 *                        /blobs/DIGEST             a file's content
 *                        /snapshots/COMMIT/FILE    a link to a blob
 *                        /.no_exist/COMMIT/FILE    says that the commit has no such file
 *                        /trees/COMMIT.json        lists the commit's files; we only read it
 *     .locks/models--OWNER--NAME/DIGEST.lock
 *
 * Every name appears in one step, so only writers lock. */
#pragma once

#include "core/error.h"
#include "core/log.h"
#include "core/pool.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

typedef struct {
    Pool *pool;
    const char *folder;
    const char *locks;
    const char *commit; /* NULL until it is known */
} HubCache;

typedef enum {
    HUB_FILE_UNKNOWN,
    HUB_FILE_ABSENT, /* from the commit */
    HUB_FILE_REMOTE, /* in the commit, but not here */
    HUB_FILE_CACHED,
} HubFileState;

/* An environment variable, where an empty one counts as unset. */
const char *hub_setting(const char *variable, const char *fallback);
const char *hub_home(Pool *pool);

bool hub_is_hex(const char *text, size_t digits);
/* Whether it stays inside any folder that it is joined to. */
bool hub_is_inner_path(const char *path);

/* Writes nothing. */
HubCache hub_cache_open(Pool *pool, const char *name, const char *revision);

const char *hub_cache_ref(const HubCache *cache, const char *revision);
const char *hub_cache_snapshot(const HubCache *cache);
HubFileState hub_cache_find(const HubCache *cache, const char *file);

/* Waits for the lock, and holds it until `holder` is freed or this process dies. */
MUST_CHECK bool hub_cache_lock(const HubCache *cache, Pool *holder, Log *log, const char *key, Error *error);

/* Ties the revision to `commit`, unless another process has tied it first, and adopts the outcome. */
MUST_CHECK bool hub_cache_pin(HubCache *cache, const char *revision, const char *commit, Error *error);

MUST_CHECK bool hub_cache_mark_absent(const HubCache *cache, const char *file, Error *error);

/* Has `download` complete the file at the path that it is given, unless the blob is here already. Only content with
 * this digest gets a name. */
typedef bool HubDownload(void *context, const char *path, Error *error);
MUST_CHECK bool hub_cache_store(const HubCache *cache, Log *log, const char *file, const char *digest,
                                HubDownload *download, void *context, Error *error);

/* Adds the remedy to an error from writing in the cache, and evaluates to false. */
bool hub_cache_blame(Error *error);
