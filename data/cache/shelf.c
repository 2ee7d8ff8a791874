#include "data/cache/shelf.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "data/paths.h"

#define DRAFT_ENDING ".draft"

/* A file on its way to `path`. Its writer holds the folder's lock, where the file system has locks. */
typedef struct {
    Pool pool;
    const char *path;
    const char *draft; /* NULL while this rank is not the writer */
    int lock;
} Claim;

const char *shelf_default_folder(Pool *pool)
{
    const char *folder = path_of_cache(pool, "minx/tokens");
    Error unwritable;
    return folder && folder_create(folder, &unwritable) ? folder : ".minx-tokens";
}

/* With the lock held, any draft is that of a job that was killed. */
static void drafts_remove(Pool *pool, const char *folder)
{
    Names names;
    Error unlisted;
    bool listed = folder_list(pool, folder, &names, &unlisted);
    for (int i = 0; listed && i < names.count; i++)
        if (strrchr(names.items[i], '.') && strcmp(strrchr(names.items[i], '.'), DRAFT_ENDING) == 0)
            unlink(path_join(pool, folder, names.items[i]));
}

/* Makes this rank the writer, unless the file exists or another process is writing in its folder. */
static bool claim_try(Claim *claim, Error *error)
{
    if (path_exists(claim->path))
        return true;
    const char *folder = path_parent(&claim->pool, claim->path);
    if (claim->lock < 0 && folder_create(folder, error))
        claim->lock = open(path_join(&claim->pool, folder, CACHE_LOCK), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (claim->lock < 0)
        return FAIL_INPUT(error, "cannot write a token cache in %s; name another folder in data.cache", folder);
    bool locked = flock(claim->lock, LOCK_EX | LOCK_NB) == 0;
    if ((!locked && errno == EWOULDBLOCK) || path_exists(claim->path))
        return true;
    if (locked)
        drafts_remove(&claim->pool, folder);
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    claim->draft = pool_format(&claim->pool, "%s.%s-%d" DRAFT_ENDING, claim->path, host, (int)getpid());
    return true;
}

/* Collective. A file that has appeared meanwhile is the same, and may be open, so it stays. */
static bool claim_end(const World *world, Claim *claim, bool ok, Error *error)
{
    if (claim->draft) {
        ok = ok && file_sync(claim->draft, error) &&
             (path_exists(claim->path) || file_rename(claim->draft, claim->path, error));
        unlink(claim->draft);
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

/* Collective. From rank 0's file to every draft. */
static bool file_copy(const World *world, Claim *claim, Error *error)
{
    enum { BLOCK_BYTES = 1 * MIB };
    const char *path = world->rank == 0 ? claim->path : claim->draft;
    FILE *file = path ? fopen(path, world->rank == 0 ? "rbe" : "wbe") : NULL;
    char *block = POOL_NEW(&claim->pool, char, BLOCK_BYTES);
    for (int64_t size = BLOCK_BYTES; size == BLOCK_BYTES;) {
        size = file && world->rank == 0 ? (int64_t)fread(block, 1, BLOCK_BYTES, file) : 0;
        world_broadcast(world, 0, &size, sizeof size);
        world_broadcast(world, 0, block, max_i64(1, size));
        if (file && world->rank != 0)
            fwrite(block, 1, (size_t)size, file);
    }
    bool ok = !path || (file && !ferror(file));
    ok = (!file || fclose(file) == 0) && ok;
    return world_agree(world, ok || FAIL_RUN(error, "cannot copy the token cache %s: %s", path, strerror(errno)),
                       error);
}

bool shelf_provide(const Shelf *shelf, const char *path, FileMaker make, const void *task, Error *error)
{
    const World *world = shelf->world;
    bool needed = false;
    Claim claim = {.path = path, .lock = -1};
    bool ok =
        claim_await(shelf, &claim, world->rank == 0, &needed, error) && (!needed || make(task, claim.draft, error));
    ok = claim_end(world, &claim, ok, error);
    for (needed = world->size > 1; ok && needed;) {
        claim = (Claim){.path = path, .lock = -1};
        ok = claim_await(shelf, &claim, world->rank != 0, &needed, error) &&
             (!needed || file_copy(world, &claim, error));
        ok = claim_end(world, &claim, ok, error);
    }
    return ok;
}

bool digest_recall(const char *path, Digest *digest)
{
    Pool pool = {0};
    Text text;
    Error absent;
    bool known = file_read(&pool, path, KIB, &text, &absent) && text.size == sizeof *digest - 1 &&
                 strspn(text.bytes, "0123456789abcdef") == (size_t)text.size;
    if (known)
        memcpy(digest->hex, text.bytes, sizeof *digest);
    pool_free(&pool);
    return known;
}

void digest_remember(const char *path, Digest digest)
{
    Pool pool = {0};
    Error unwritable;
    bool kept = folder_create(path_parent(&pool, path), &unwritable) &&
                file_replace(path, digest.hex, sizeof digest - 1, &unwritable);
    (void)kept;
    pool_free(&pool);
}
