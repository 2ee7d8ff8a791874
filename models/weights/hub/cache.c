#include "models/weights/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/json.h"
#include "core/sha256.h"
#include "core/text.h"

enum { LONGEST_PATH = 255, GIT_FILE_MOST_BYTES = 256 * MIB, LOCK_POLL_MICROSECONDS = 50000 };

const char *hub_setting(const char *variable, const char *fallback)
{
    const char *value = getenv(variable);
    return value && *value ? value : fallback;
}

const char *hub_home(Pool *pool)
{
    const char *usual = path_join(pool, hub_setting("XDG_CACHE_HOME", "~/.cache"), "huggingface");
    return path_from_user(pool, "", hub_setting("HF_HOME", usual));
}

bool hub_is_hex(const char *text, size_t digits)
{
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

bool hub_is_inner_path(const char *path)
{
    for (const char *at = path; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\\')
            return false;
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (strspn(part, ".") == length)
            return false;
        part += length;
        if (!*part)
            return strlen(path) <= LONGEST_PATH;
    }
}

const char *hub_cache_ref(const HubCache *cache, const char *revision)
{
    return pool_format(cache->pool, "%s/refs/%s", cache->folder, revision);
}

static const char *commit_find(const HubCache *cache, const char *revision)
{
    Text text;
    if (hub_is_hex(revision, SHA1_DIGITS))
        return revision;
    if (!text_read(cache->pool, hub_cache_ref(cache, revision), KIB, &text, &(Error){0}))
        return NULL;
    text.bytes[strcspn(text.bytes, " \n")] = '\0';
    return hub_is_hex(text.bytes, SHA1_DIGITS) ? text.bytes : NULL;
}

HubCache hub_cache_open(Pool *pool, const char *name, const char *revision)
{
    const char *usual = hub_setting("HUGGINGFACE_HUB_CACHE", path_join(pool, hub_home(pool), "hub"));
    const char *root = path_absolute(pool, path_from_user(pool, "", hub_setting("HF_HUB_CACHE", usual)));
    const char *slash = strchr(name, '/');
    const char *entry = slash ? pool_format(pool, "models--%.*s--%s", (int)(slash - name), name, slash + 1)
                              : pool_format(pool, "models--%s", name);
    HubCache cache = {pool, path_join(pool, root, entry), pool_format(pool, "%s/.locks/%s", root, entry)};
    cache.commit = commit_find(&cache, revision);
    return cache;
}

const char *hub_cache_snapshot(const HubCache *cache)
{
    return pool_format(cache->pool, "%s/snapshots/%s", cache->folder, cache->commit);
}

static const char *absence_path(const HubCache *cache, const char *file)
{
    return pool_format(cache->pool, "%s/.no_exist/%s/%s", cache->folder, cache->commit, file);
}

HubFileState hub_cache_find(const HubCache *cache, const char *file)
{
    Pool *pool = cache->pool;
    if (path_exists(path_join(pool, hub_cache_snapshot(cache), file)))
        return HUB_FILE_CACHED;
    if (path_exists(absence_path(cache, file)))
        return HUB_FILE_ABSENT;
    json_t *tree = json_load_file(pool_format(pool, "%s/trees/%s.json", cache->folder, cache->commit), 0, NULL);
    const json_t *files = json_object_get(tree, "files");
    HubFileState state = json_object_get(files, file) ? HUB_FILE_REMOTE : HUB_FILE_ABSENT;
    bool understood = json_is_object(files) && json_integer_value(json_object_get(tree, "format_version")) == 1;
    json_decref(tree);
    return understood ? state : HUB_FILE_UNKNOWN;
}

bool hub_cache_blame(Error *error)
{
    error_append(error, "; free space or gain access there, or set HF_HUB_CACHE to another folder");
    return false;
}

static bool parent_create(const HubCache *cache, const char *path, Error *error)
{
    return folder_create(path_parent(cache->pool, path), error) || hub_cache_blame(error);
}

static bool note_write(const HubCache *cache, const char *path, const char *text, Error *error)
{
    return parent_create(cache, path, error) &&
           (file_replace(path, text, (int64_t)strlen(text), error) || hub_cache_blame(error));
}

static void descriptor_close(void *descriptor)
{
    close(*(int *)descriptor);
}

bool hub_cache_lock(const HubCache *cache, Pool *holder, Log *log, const char *key, Error *error)
{
    const char *path = pool_format(cache->pool, "%s/%s.lock", cache->locks, key);
    if (!parent_create(cache, path, error))
        return false;
    int *descriptor = POOL_NEW(holder, int, 1);
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*descriptor < 0)
        return FAIL_RUN(error, "cannot write %s: %s", path, strerror(errno)) || hub_cache_blame(error);
    pool_defer(holder, descriptor_close, descriptor);
    /* Any other failure means a file system without locks, where the digests still guard the content. */
    while (flock(*descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        log_progress(log, false, "waiting for another process that is downloading to %s", cache->folder);
        usleep(LOCK_POLL_MICROSECONDS);
    }
    return true;
}

bool hub_cache_pin(HubCache *cache, const char *revision, const char *commit, Error *error)
{
    const char *pinned = commit_find(cache, revision);
    cache->commit = pinned ? pinned : pool_format(cache->pool, "%s", commit);
    return pinned || note_write(cache, hub_cache_ref(cache, revision), commit, error);
}

bool hub_cache_mark_absent(const HubCache *cache, const char *file, Error *error)
{
    return note_write(cache, absence_path(cache, file), "", error);
}

/* Git hashes "blob SIZE", a NUL and the content. */
static bool git_digest_of_file(const char *path, Digest *digest, Error *error)
{
    Pool pool = {0};
    Text text;
    bool ok = file_read(&pool, path, GIT_FILE_MOST_BYTES, &text, error);
    if (ok) {
        const char *header = pool_format(&pool, "blob %lld", (long long)text.size);
        unsigned char bytes[SHA1_DIGITS / 2];
        EVP_MD_CTX *hash = EVP_MD_CTX_new();
        ASSERT(hash && EVP_DigestInit(hash, EVP_sha1()) && EVP_DigestUpdate(hash, header, strlen(header) + 1) &&
               EVP_DigestUpdate(hash, text.bytes, (size_t)text.size) && EVP_DigestFinal(hash, bytes, NULL));
        EVP_MD_CTX_free(hash);
        for (size_t i = 0; i < sizeof bytes; i++)
            snprintf(digest->hex + 2 * i, 3, "%02x", bytes[i]);
    }
    pool_free(&pool);
    return ok;
}

static bool blob_fill(const char *blob, const char *partial, HubDownload *download, void *context, Error *error)
{
    const char *digest = strrchr(blob, '/') + 1;
    bool resumed = path_size(partial) > 0;
    Digest found;
    if (!download(context, partial, error) ||
        !(strlen(digest) == SHA1_DIGITS ? git_digest_of_file : sha256_of_file)(partial, &found, error))
        return false;
    if (strcmp(found.hex, digest) == 0)
        return (file_sync(partial, error) && file_rename(partial, blob, error)) || hub_cache_blame(error);
    /* The fault may lie in what an earlier run left. */
    if (unlink(partial) == 0 && resumed)
        return blob_fill(blob, partial, download, context, error);
    return FAIL_RUN(error, "the download has the digest %s, not %s, and was dropped; try again, and check any proxy",
                    found.hex, digest);
}

/* The link is relative, so that the cache can move. A file system without links gets the blob itself. */
static bool blob_link(const HubCache *cache, const char *blob, const char *file, Error *error)
{
    const char *path = path_join(cache->pool, hub_cache_snapshot(cache), file);
    const char *target = pool_format(cache->pool, "../../blobs%s", strrchr(blob, '/'));
    for (const char *slash = strchr(file, '/'); slash; slash = strchr(slash + 1, '/'))
        target = pool_format(cache->pool, "../%s", target);
    if (!parent_create(cache, path, error))
        return false;
    if (!path_exists(path))
        unlink(path); /* a link whose blob was removed */
    return symlink(target, path) == 0 || errno == EEXIST || file_rename(blob, path, error) || hub_cache_blame(error);
}

bool hub_cache_store(const HubCache *cache, Log *log, const char *file, const char *digest, HubDownload *download,
                     void *context, Error *error)
{
    Pool lock = {0};
    const char *blob = pool_format(cache->pool, "%s/blobs/%s", cache->folder, digest);
    const char *partial = pool_format(cache->pool, "%s.incomplete", blob);
    bool ok = hub_cache_lock(cache, &lock, log, digest, error) && parent_create(cache, blob, error) &&
              (path_exists(blob) || blob_fill(blob, partial, download, context, error)) &&
              blob_link(cache, blob, file, error);
    pool_free(&lock);
    return ok;
}
