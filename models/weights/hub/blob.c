/* Downloads a blob under a lock, checks its digest, and links it into a snapshot. */
#include "models/weights/hub/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/sha256.h"
#include "models/weights/hub/partial_download.h"

enum { GIT_FILE_MAX_BYTES = 256 * MIB, POLL_MICROSECONDS = 50000 };

static const char *blob_path(const HubBlob *blob, const char *digest)
{
    return pool_format(blob->cache->pool, "%s/blobs/%s", blob->cache->folder, digest);
}

static const char *link_path(const HubBlob *blob)
{
    return path_join(blob->cache->pool, hub_cache_snapshot(blob->cache), blob->file);
}

static void other_process_wait(const HubBlob *blob)
{
    log_progress(blob->log, false, "waiting for another process that is downloading or checking %s", blob->file);
    usleep(POLL_MICROSECONDS);
}

/* Returns a descriptor that holds the lock until it is closed, or -1 if the file system has no locks. The lock only
 * avoids duplicate work; nothing depends on it for safety. */
static int lock_acquire(const HubBlob *blob, const char *digest)
{
    const HubCache *cache = blob->cache;
    const char *path = pool_format(cache->pool, "%s/%s.lock", cache->locks, digest);
    int descriptor = folder_create(cache->locks, &(Error){0}) ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
    while (descriptor >= 0 && flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK) {
            close(descriptor);
            return -1;
        }
        other_process_wait(blob);
    }
    return descriptor;
}

static void lock_release(int descriptor)
{
    if (descriptor >= 0)
        close(descriptor);
}

/* Git hashes "blob SIZE", a NUL and the content. */
static bool git_digest_of_file(const char *path, Digest *digest, Error *error)
{
    Pool pool = {0};
    Text text;
    bool ok = file_read(&pool, path, GIT_FILE_MAX_BYTES, &text, error);
    if (ok) {
        const char *header = pool_format(&pool, "blob %lld", (long long)text.size);
        unsigned char bytes[SHA1_DIGITS / 2];
        EVP_MD_CTX *hash = EVP_MD_CTX_new();
        bool hashed = hash && EVP_DigestInit(hash, EVP_sha1()) && EVP_DigestUpdate(hash, header, strlen(header) + 1) &&
                      EVP_DigestUpdate(hash, text.bytes, (size_t)text.size) && EVP_DigestFinal(hash, bytes, NULL);
        ASSERT(hashed);
        EVP_MD_CTX_free(hash);
        for (size_t i = 0; i < sizeof bytes; i++)
            snprintf(digest->hex + 2 * i, 3, "%02x", bytes[i]);
    }
    pool_free(&pool);
    return ok;
}

/* Computes the same kind of digest as `expected`: Git's SHA-1, or Git LFS's SHA-256. */
static bool file_digest(const char *path, const char *expected, Digest *found, Error *error)
{
    return strlen(expected) == SHA1_DIGITS ? git_digest_of_file(path, found, error)
                                           : sha256_of_file(path, found, error);
}

/* Returns a file's size and change time as text. Every write moves that time, and no user can set it. */
static const char *stamp_of(Pool *pool, const char *path)
{
    struct stat status;
    return stat(path, &status) != 0 ? "gone"
                                    : pool_format(pool, "%lld %lld.%09ld", (long long)status.st_size,
                                                  (long long)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

static bool blob_is_stored(const HubBlob *blob)
{
    return path_exists(blob_path(blob, blob->digest)) || path_exists(link_path(blob));
}

/* A hard link never replaces a blob that another host may be reading. Renaming is for file systems without links. */
static bool blob_publish(const PartialDownload *partial, Error *error)
{
    if (!file_sync(partial->path, error))
        return hub_cache_add_remedy(error);
    if (link(partial->path, partial->blob) == 0 || errno == EEXIST)
        return true;
    return file_rename(partial->path, partial->blob, error) || hub_cache_add_remedy(error);
}

static bool blob_complete(const HubBlob *blob, const PartialDownload *partial, Error *error)
{
    bool resumed = path_size(partial->path) > 0;
    Digest found;
    if (!blob->download(blob->context, partial->descriptor, partial->path, error) ||
        !file_digest(partial->path, blob->digest, &found, error))
        return false;
    if (strcmp(found.hex, blob->digest) == 0)
        return blob_publish(partial, error);
    /* The bytes that an earlier run left may be the wrong ones, so a resumed download starts again, once. */
    if (ftruncate(partial->descriptor, 0) == 0 && resumed)
        return blob_complete(blob, partial, error);
    return FAIL_RUN(error, "the download has the digest %s, not %s, and was dropped; try again, and check any proxy",
                    found.hex, blob->digest);
}

static bool blob_download(const HubBlob *blob, bool is_locked, Error *error)
{
    Pool *pool = blob->cache->pool;
    const char *path = blob_path(blob, blob->digest);
    PartialDownload partial;
    if (!folder_create(path_parent(pool, path), error) ||
        !partial_download_open(pool, path, is_locked, &partial, error))
        return hub_cache_add_remedy(error);
    while (partial_download_is_behind(&partial) && !blob_is_stored(blob))
        other_process_wait(blob);
    bool downloaded = false;
    if (!blob_is_stored(blob)) {
        partial_download_catch_up(&partial);
        downloaded = blob_complete(blob, &partial, error);
    }
    bool is_stored = downloaded || blob_is_stored(blob);
    partial_download_close(&partial, is_stored);
    if (downloaded)
        hub_cache_set_record(blob->cache, blob->digest, stamp_of(pool, path));
    return is_stored;
}

/* The link is relative, so that the cache can move. A file system without links gets the blob itself. */
static bool blob_link(const HubBlob *blob, Error *error)
{
    Pool *pool = blob->cache->pool;
    const char *path = link_path(blob);
    const char *target = pool_format(pool, "../../blobs/%s", blob->digest);
    for (const char *slash = strchr(blob->file, '/'); slash; slash = strchr(slash + 1, '/'))
        target = pool_format(pool, "../%s", target);
    if (!folder_create(path_parent(pool, path), error))
        return hub_cache_add_remedy(error);
    /* Another process may create the same name at any point. */
    if (symlink(target, path) == 0 || path_exists(path))
        return true;
    return file_rename(blob_path(blob, blob->digest), path, error) || path_exists(path) || hub_cache_add_remedy(error);
}

bool hub_blob_store(const HubBlob *blob, Error *error)
{
    int lock = lock_acquire(blob, blob->digest);
    bool ok = (blob_is_stored(blob) || blob_download(blob, lock >= 0, error)) && blob_link(blob, error);
    lock_release(lock);
    return ok;
}

static bool blob_is_unchanged(const HubBlob *blob, const char *digest)
{
    return strcmp(hub_cache_record(blob->cache, digest), stamp_of(blob->cache->pool, link_path(blob))) == 0;
}

static bool blob_verify(const HubBlob *blob, const char *digest, Error *error)
{
    const char *path = link_path(blob);
    const char *stamp = stamp_of(blob->cache->pool, path);
    Digest found;
    if (!file_digest(path, digest, &found, error))
        return false;
    if (strcmp(found.hex, digest) != 0)
        return FAIL_CORRUPT(error,
                            "its copy in the cache has been damaged or edited; remove %s to download it again, or to "
                            "keep an edit, copy the snapshot with cp -rL and name that folder",
                            blob_path(blob, digest));
    hub_cache_set_record(blob->cache, digest, stamp);
    return true;
}

bool hub_blob_check(const HubBlob *blob, Error *error)
{
    char target[PATH_MAX] = "";
    if (readlink(link_path(blob), target, sizeof target - 1) <= 0 || !strchr(target, '/'))
        return true;
    const char *digest = strrchr(target, '/') + 1;
    if (!hub_is_digest(digest) || blob_is_unchanged(blob, digest))
        return true;
    int lock = lock_acquire(blob, digest);
    /* Another process may have checked it while this one waited for the lock. */
    bool ok = blob_is_unchanged(blob, digest) || blob_verify(blob, digest, error);
    lock_release(lock);
    return ok;
}
