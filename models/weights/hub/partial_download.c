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
#define ENDING ".incomplete"

typedef struct {
    const char *path;
    int64_t size;
    bool is_live;
} Rival;

typedef struct {
    Rival *items;
    int count;
} Rivals;

bool partial_download_open(Pool *pool, const char *blob, bool is_locked, PartialDownload *partial, Error *error)
{
    /* Any lock holds at least among the processes of one running kernel. */
    const char *boot = is_locked ? host_boot_id(pool) : "";
    const char *path = pool_format(pool, "%s" OUR_MARK "%s" ENDING, blob, *boot ? boot : host_random_hex(pool, 16));
    *partial = (PartialDownload){
        .pool = pool, .blob = blob, .path = path, .descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666)};
    return partial->descriptor >= 0 || FAIL_RUN(error, "cannot write %s: %s", path, strerror(errno));
}

/* Ages are measured against our own file, since the file server's clock may differ from ours. */
static Rivals rivals_find(Pool *pool, const PartialDownload *partial, struct stat *own)
{
    Rivals rivals = {0};
    StringList names;
    const char *folder = path_parent(pool, partial->blob);
    futimens(partial->descriptor, NULL);
    if (fstat(partial->descriptor, own) != 0 || !folder_list(pool, folder, &names, &(Error){0}))
        return rivals;
    for (int i = 0; i < names.count; i++) {
        const char *path = path_join(pool, folder, names.items[i]);
        struct stat facts;
        if (text_starts_with(text_of(path), partial->blob) && strstr(names.items[i], ENDING) &&
            strcmp(path, partial->path) != 0 && stat(path, &facts) == 0)
            POOL_APPEND(pool, rivals.items, rivals.count,
                        ((Rival){path, facts.st_size, labs(own->st_mtime - facts.st_mtime) < PARTIAL_STALE_SECONDS}));
    }
    return rivals;
}

bool partial_download_is_behind(const PartialDownload *partial)
{
    Pool pool = {0};
    struct stat own;
    Rivals rivals = rivals_find(&pool, partial, &own);
    bool is_behind = false;
    for (int i = 0; i < rivals.count; i++) {
        Rival rival = rivals.items[i];
        is_behind |= rival.is_live &&
                     (rival.size == own.st_size ? strcmp(rival.path, partial->path) < 0 : rival.size > own.st_size);
    }
    pool_free(&pool);
    return is_behind;
}

void partial_download_catch_up(const PartialDownload *partial)
{
    struct stat own;
    Rivals rivals = rivals_find(partial->pool, partial, &own);
    Rival furthest = {0};
    for (int i = 0; i < rivals.count; i++)
        furthest = rivals.items[i].size > furthest.size ? rivals.items[i] : furthest;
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
    Rivals rivals = is_stored ? rivals_find(partial->pool, partial, &own) : (Rivals){0};
    for (int i = 0; i < rivals.count; i++) {
        Text ending = text_of(rivals.items[i].path + strlen(partial->blob));
        if (!rivals.items[i].is_live && (text_starts_with(ending, OUR_MARK) || text_starts_with(ending, ENDING)))
            unlink(rivals.items[i].path);
    }
    close(partial->descriptor);
    if (is_stored || !path_size(partial->path))
        unlink(partial->path);
}
