#include "data/cache/shelf.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/drafts.h"
#include "data/files/inputs.h"
#include "data/paths.h"

/* A file on its way to `path`. The folder's lock only saves work: where it fails, or holds on one host alone, each
 * writer fills a draft of its own, and the first to finish gives the file. */
typedef struct {
    Pool pool;
    const Cache *cache;
    const char *path;
    const char *draft; /* NULL while this rank is not a writer */
    int lock;
} Claim;

const char *shelf_default_folder(Pool *pool)
{
    const char *folder = path_of_cache(pool, "minx/tokens");
    Error unwritable;
    return folder && folder_create(folder, &unwritable) ? folder : ".minx-tokens";
}

/* Whether this user can read the tokens there, or else put them there. */
static bool folder_serves(Pool *pool, const char *folder)
{
    const char *store = path_join(pool, folder, STORE_FILE);
    return path_is_absent(folder) || (path_is_absent(store) ? access(folder, W_OK) : access(store, R_OK)) == 0;
}

Cache shelf_find_cache(Pool *pool, const Shelf *shelf, Digest version, Audience audience)
{
    const World *world = shelf->world;
    struct {
        Digest version;
        Audience here, elsewhere; /* on another host, the folders above rank 0's shelf guard nothing */
    } first = {version, audience};
    if (world->rank == 0 && shelf->folder)
        first.elsewhere = audience_intersect(audience, audience_of((Names){(const char *[]){shelf->folder}, 1}, "/"));
    world_broadcast(world, 0, &first, sizeof first);
    Cache cache = {first.version, .audience = world->rank == 0 ? first.here : first.elsewhere};
    if (!shelf->folder)
        return cache;
    cache.folder = path_join(pool, shelf->folder, cache.version.hex);
    if (!folder_serves(pool, cache.folder))
        cache.folder = pool_format(pool, "%s-%u", cache.folder, (unsigned)geteuid());
    audience_restrict_folder(first.here, cache.folder);
    /* Whoever can read the tokens needs the files that are derived from them. */
    const char *store = path_join(pool, cache.folder, STORE_FILE);
    if (path_exists(store))
        cache.audience = audience_of((Names){&store, 1}, cache.folder);
    return cache;
}

static bool write_refuse(const Cache *cache, const char *cause, Error *error)
{
    return FAIL_INPUT(error, "cannot write a token cache in %s: %s; name another folder in data.cache", cache->folder,
                      cause);
}

/* Makes this rank a writer, unless the file exists or another process is known to be writing in its folder. */
static bool claim_try(Claim *claim, Error *error)
{
    const Cache *cache = claim->cache;
    if (path_exists(claim->path))
        return true;
    if (claim->lock < 0) {
        bool is_new = path_is_absent(cache->folder);
        Error cause;
        if (!folder_create(cache->folder, &cause))
            return write_refuse(cache, cause.message, error);
        if (is_new)
            audience_restrict(cache->audience, cache->folder);
        const char *lock = path_join(&claim->pool, cache->folder, CACHE_LOCK);
        claim->lock = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        audience_restrict(cache->audience, lock);
    }
    if ((flock(claim->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || path_exists(claim->path))
        return true;
    drafts_sweep(claim->path, false);
    claim->draft = draft_name(&claim->pool, claim->path);
    return audience_create_file(cache->audience, claim->draft) || write_refuse(cache, strerror(errno), error);
}

/* Collective. A file that has appeared meanwhile is the same, and may be open, so it stays. */
static bool claim_end(const World *world, Claim *claim, bool ok, Error *error)
{
    if (claim->draft) {
        bool is_first = false;
        ok = ok && (path_exists(claim->path) ||
                    (file_sync(claim->draft, error) && draft_publish(claim->draft, claim->path, &is_first, error)));
        unlink(claim->draft);
        if (is_first)
            drafts_sweep(claim->path, true);
    }
    if (claim->lock >= 0)
        close(claim->lock);
    pool_free(&claim->pool);
    return world_agree(world, ok, error);
}

/* Collective. Waits until no rank that `wants` the file lacks it, or some have become its writers. */
static bool claim_await(const Shelf *shelf, Claim *claim, bool wants, bool *needed, Error *error)
{
    enum { PRESENT, BUSY, CLAIMED };
    for (int tries = 0;; tries++) {
        if (!world_agree(shelf->world, !wants || claim_try(claim, error), error))
            return false;
        int64_t state = world_max(shelf->world, claim->draft ? CLAIMED : wants && !path_exists(claim->path));
        *needed = state == CLAIMED;
        if (state != BUSY)
            return true;
        if (tries == 20)
            log_notice(shelf->log, "waiting for another job that is writing %s", claim->path);
        usleep(50000);
    }
}

/* Collective. From rank 0's `path` to that of each other rank that has one. */
static bool file_copy(const World *world, const char *path, Error *error)
{
    enum { BLOCK_BYTES = 1 * MIB };
    Pool pool = {0};
    FILE *file = path ? fopen(path, world->rank == 0 ? "rbe" : "wbe") : NULL;
    char *block = POOL_NEW(&pool, char, BLOCK_BYTES);
    for (int64_t size = BLOCK_BYTES; size == BLOCK_BYTES;) {
        size = file && world->rank == 0 ? (int64_t)fread(block, 1, BLOCK_BYTES, file) : 0;
        world_broadcast(world, 0, &size, sizeof size);
        world_broadcast(world, 0, block, max_i64(1, size));
        if (file && world->rank != 0)
            fwrite(block, 1, (size_t)size, file);
    }
    bool ok = !path || (file && !ferror(file));
    ok = (!file || fclose(file) == 0) && ok;
    ok = ok || FAIL_RUN(error, "cannot copy the token cache %s: %s", path, strerror(errno));
    pool_free(&pool);
    return world_agree(world, ok, error);
}

/* Having no name, it leaves nothing behind however the process ends. */
static bool temporary_provide(Pool *pool, const World *world, TableOrder order, TableFile *file, Error *error)
{
    int descriptor = -1;
    if (!world_agree(world, scratch_file_open(pool, &descriptor, error), error))
        return false;
    file->path = pool_format(pool, "/proc/self/fd/%d", descriptor);
    file->is_temporary = true;
    return world_agree(world, order.make(order.task, world->rank == 0 ? file : NULL, error), error) &&
           (world->size == 1 || file_copy(world, file->path, error));
}

bool shelf_provide(Pool *pool, const Shelf *shelf, TableOrder order, TableFile *file, Error *error)
{
    const World *world = shelf->world;
    *file = (TableFile){.identity = pool_format(pool, "%s/%s", order.cache->version.hex, order.name)};
    if (!shelf->folder)
        return temporary_provide(pool, world, order, file, error);
    file->path = path_join(pool, order.cache->folder, order.name);
    const Claim none = {.cache = order.cache, .path = file->path, .lock = -1};
    Claim claim = none;
    bool needed = false;
    bool ok =
        claim_await(shelf, &claim, world->rank == 0, &needed, error) &&
        (!needed || order.make(order.task, claim.draft ? &(TableFile){claim.draft, file->identity} : NULL, error));
    ok = claim_end(world, &claim, ok, error);
    for (needed = world->size > 1; ok && needed;) {
        claim = none;
        ok = claim_await(shelf, &claim, world->rank != 0, &needed, error) &&
             (!needed || file_copy(world, world->rank == 0 ? claim.path : claim.draft, error));
        ok = claim_end(world, &claim, ok, error);
    }
    return ok;
}
