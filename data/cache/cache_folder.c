#include "data/cache/cache_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/io/temp_file.h"
#include "data/files/input_files.h"
#include "data/files/paths.h"

/* A file on its way to `path`. The folder's lock only saves work: where it fails, or holds on one host alone, each
 * writer fills a draft of its own, and the first to finish gives the file. */
typedef struct {
    Pool pool;
    const CacheEntry *cache;
    const char *path;
    const char *draft; /* NULL while this rank is not a writer */
    int lock;
} Claim;

const char *cache_folder_default_path(Pool *pool)
{
    const char *folder = path_in_user_cache(pool, "minx/tokens");
    Error unwritable;
    return folder && folder_create(folder, &unwritable) ? folder : ".minx-tokens";
}

/* Whether this user can read the tokens there, or else put them there. */
static bool folder_serves(Pool *pool, const char *folder)
{
    const char *store = path_join(pool, folder, TOKEN_CACHE_FILE);
    return path_is_absent(folder) || (path_is_absent(store) ? access(folder, W_OK) : access(store, R_OK)) == 0;
}

CacheEntry cache_folder_find_entry(Pool *pool, const CacheFolder *shelf, Digest version, Permissions permissions)
{
    const World *world = shelf->world;
    struct {
        Digest version;
        Permissions here, elsewhere; /* on another host, the folders above rank 0's shelf guard nothing */
    } first = {version, permissions};
    if (world->rank == 0 && shelf->path)
        first.elsewhere = permissions_intersect(
            permissions, permissions_inherit((StringList){(const char *[]){shelf->path}, 1}, "/"));
    world_broadcast(world, 0, &first, sizeof first);
    CacheEntry cache = {.version = first.version, .permissions = world->rank == 0 ? first.here : first.elsewhere};
    if (!shelf->path)
        return cache;
    cache.folder = path_join(pool, shelf->path, cache.version.hex);
    if (!folder_serves(pool, cache.folder))
        cache.folder = pool_format(pool, "%s-%u", cache.folder, (unsigned)geteuid());
    permissions_restrict_folder(first.here, cache.folder);
    /* Whoever can read the tokens needs the files that are derived from them. */
    const char *store = path_join(pool, cache.folder, TOKEN_CACHE_FILE);
    if (path_exists(store))
        cache.permissions = permissions_inherit((StringList){&store, 1}, cache.folder);
    return cache;
}

static bool write_refuse(const CacheEntry *cache, const char *cause, Error *error)
{
    return FAIL_INPUT(error, "cannot write a token cache in %s: %s; name another folder in data.cache", cache->folder,
                      cause);
}

/* Makes this rank a writer, unless the file exists or another process is known to be writing in its folder. */
static bool claim_try(Claim *claim, Error *error)
{
    const CacheEntry *cache = claim->cache;
    if (path_exists(claim->path))
        return true;
    if (claim->lock < 0) {
        bool is_new = path_is_absent(cache->folder);
        Error cause;
        if (!folder_create(cache->folder, &cause))
            return write_refuse(cache, cause.message, error);
        if (is_new)
            permissions_restrict(cache->permissions, cache->folder);
        const char *lock = path_join(&claim->pool, cache->folder, CACHE_LOCK);
        claim->lock = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        permissions_restrict(cache->permissions, lock);
    }
    if ((flock(claim->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || path_exists(claim->path))
        return true;
    temp_file_remove_stale(claim->path, false);
    claim->draft = temp_file_name(&claim->pool, claim->path);
    return permissions_create_file(cache->permissions, claim->draft) || write_refuse(cache, strerror(errno), error);
}

/* Collective. A file that has appeared meanwhile is the same, and may be open, so it stays. */
static bool claim_end(const World *world, Claim *claim, bool ok, Error *error)
{
    if (claim->draft) {
        bool is_first = false;
        ok = ok && (path_exists(claim->path) ||
                    (file_sync(claim->draft, error) && temp_file_publish(claim->draft, claim->path, &is_first, error)));
        unlink(claim->draft);
        if (is_first)
            temp_file_remove_stale(claim->path, true);
    }
    if (claim->lock >= 0)
        close(claim->lock);
    pool_free(&claim->pool);
    return world_all_ok(world, ok, error);
}

/* Collective. Waits until no rank that `wants` the file lacks it, or some have become its writers. */
static bool claim_await(const CacheFolder *shelf, Claim *claim, bool wants, bool *needed, Error *error)
{
    enum { PRESENT, BUSY, CLAIMED };
    for (int tries = 0;; tries++) {
        if (!world_all_ok(shelf->world, !wants || claim_try(claim, error), error))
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
    return world_all_ok(world, ok, error);
}

/* Having no name, it leaves nothing behind however the process ends. */
static bool temporary_provide(Pool *pool, const World *world, TableRequest order, TableFile *file, Error *error)
{
    int descriptor = -1;
    if (!world_all_ok(world, scratch_file_open(pool, &descriptor, error), error))
        return false;
    file->path = pool_format(pool, "/proc/self/fd/%d", descriptor);
    file->is_temporary = true;
    return world_all_ok(world, order.build(order.task, world->rank == 0 ? file : NULL, error), error) &&
           (world->size == 1 || file_copy(world, file->path, error));
}

bool cache_folder_provide_table(Pool *pool, const CacheFolder *shelf, TableRequest order, TableFile *file, Error *error)
{
    const World *world = shelf->world;
    *file = (TableFile){.identity = pool_format(pool, "%s/%s", order.entry->version.hex, order.name)};
    if (!shelf->path)
        return temporary_provide(pool, world, order, file, error);
    file->path = path_join(pool, order.entry->folder, order.name);
    const Claim none = {.cache = order.entry, .path = file->path, .lock = -1};
    Claim claim = none;
    bool needed = false;
    bool ok =
        claim_await(shelf, &claim, world->rank == 0, &needed, error) &&
        (!needed || order.build(order.task, claim.draft ? &(TableFile){claim.draft, file->identity} : NULL, error));
    ok = claim_end(world, &claim, ok, error);
    for (needed = world->size > 1; ok && needed;) {
        claim = none;
        ok = claim_await(shelf, &claim, world->rank != 0, &needed, error) &&
             (!needed || file_copy(world, world->rank == 0 ? claim.path : claim.draft, error));
        ok = claim_end(world, &claim, ok, error);
    }
    return ok;
}
