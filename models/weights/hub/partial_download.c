/* Finds the other processes that download the same blob, by their files. */
#include "models/weights/hub/partial_download.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/system/host.h"
#include "core/text.h"

#define OUR_MARK ".minx-"
#define SUFFIX ".incomplete"

typedef struct {
    const char *path;
    int64_t size;
    bool is_live;
} Peer;

typedef struct {
    Peer *items;
    int count;
} Peers;

bool partial_download_open(Pool *pool, const char *blob, bool is_locked, PartialDownload *partial, Error *error)
{
    /* Any lock holds at least among the processes of one running kernel. */
    const char *boot = is_locked ? host_boot_id(pool) : "";
    const char *path = pool_format(pool, "%s" OUR_MARK "%s" SUFFIX, blob, *boot ? boot : host_random_hex(pool, 16));
    *partial = (PartialDownload){
        .pool = pool, .blob = blob, .path = path, .descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666)};
    return partial->descriptor >= 0 || FAIL_RUN(error, "cannot write %s: %s", path, strerror(errno));
}

/* Ages are measured against our own file, since the file server's clock may differ from ours. */
static Peers peers_find(Pool *pool, const PartialDownload *partial, struct stat *own)
{
    Peers peers = {0};
    StringList names;
    const char *folder = path_parent(pool, partial->blob);
    futimens(partial->descriptor, NULL);
    if (fstat(partial->descriptor, own) != 0 || !folder_list(pool, folder, &names, &(Error){0}))
        return peers;
    for (int i = 0; i < names.count; i++) {
        const char *path = path_join(pool, folder, names.items[i]);
        struct stat status;
        if (text_starts_with(text_of(path), partial->blob) && strstr(names.items[i], SUFFIX) &&
            strcmp(path, partial->path) != 0 && stat(path, &status) == 0)
            POOL_APPEND(pool, peers.items, peers.count,
                        ((Peer){path, status.st_size, labs(own->st_mtime - status.st_mtime) < PARTIAL_STALE_SECONDS}));
    }
    return peers;
}

bool partial_download_is_behind(const PartialDownload *partial)
{
    Pool pool = {0};
    struct stat own;
    Peers peers = peers_find(&pool, partial, &own);
    bool is_behind = false;
    for (int i = 0; i < peers.count; i++) {
        Peer peer = peers.items[i];
        bool is_ahead = peer.size == own.st_size ? strcmp(peer.path, partial->path) < 0 : peer.size > own.st_size;
        is_behind |= peer.is_live && is_ahead;
    }
    pool_free(&pool);
    return is_behind;
}

void partial_download_catch_up(const PartialDownload *partial)
{
    struct stat own;
    Peers peers = peers_find(partial->pool, partial, &own);
    Peer furthest = {0};
    for (int i = 0; i < peers.count; i++)
        furthest = peers.items[i].size > furthest.size ? peers.items[i] : furthest;
    int from = furthest.path ? open(furthest.path, O_RDONLY | O_CLOEXEC) : -1;
    if (from < 0)
        return;
    off_t at = lseek(partial->descriptor, 0, SEEK_END);
    while (sendfile(partial->descriptor, from, &at, GIB) > 0)
        continue;
    close(from);
}

void partial_download_close(const PartialDownload *partial, bool is_stored)
{
    struct stat own;
    Peers peers = is_stored ? peers_find(partial->pool, partial, &own) : (Peers){0};
    for (int i = 0; i < peers.count; i++) {
        Text suffix = text_of(peers.items[i].path + strlen(partial->blob));
        if (!peers.items[i].is_live && (text_starts_with(suffix, OUR_MARK) || text_starts_with(suffix, SUFFIX)))
            unlink(peers.items[i].path);
    }
    close(partial->descriptor);
    if (is_stored || !path_size(partial->path))
        unlink(partial->path);
}
