#include "core/io/temp_file.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/sha256.h"
#include "core/system/host.h"
#include "core/text.h"

enum { IDLE_SECONDS = 600 };

/* Processes with the same mark can see each other's ids. A host's name would not do, since containers share those. */
static const char *host_mark(Pool *pool)
{
    const char *boot = host_boot_id(pool);
    struct stat ids;
    if (!boot[0] || stat("/proc/self/ns/pid", &ids) != 0)
        return NULL;
    Text text = text_of(pool_format(pool, "%s%llu", boot, (unsigned long long)ids.st_ino));
    return pool_format(pool, "%.12s", sha256_of(text.bytes, text.size).hex);
}

const char *temp_file_name(Pool *pool, const char *path)
{
    const char *host = host_mark(pool);
    return pool_format(pool, "%s.%s-%d-%s.draft", path, host ? host : "0", (int)getpid(), host_random_hex(pool, 8));
}

/* `writer` is what follows the path and its dot in the draft's name. */
static bool writer_has_died(const char *writer, const char *host)
{
    if (!host || !text_starts_with(text_of(writer), host) || writer[strlen(host)] != '-')
        return false;
    return kill((pid_t)strtol(writer + strlen(host) + 1, NULL, 10), 0) != 0 && errno == ESRCH;
}

static bool draft_is_idle(const char *draft)
{
    struct stat status;
    return lstat(draft, &status) == 0 && time(NULL) - status.st_mtime > IDLE_SECONDS;
}

void temp_file_remove_stale(const char *path, bool is_published)
{
    Pool pool = {0};
    const char *parent = path_parent(&pool, path);
    const char *start = pool_format(&pool, "%s.", strrchr(path, '/') ? strrchr(path, '/') + 1 : path);
    const char *host = host_mark(&pool);
    DIR *folder = opendir(parent[0] ? parent : ".");
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        if (!text_starts_with(text_of(entry->d_name), start))
            continue;
        const char *writer = entry->d_name + strlen(start);
        const char *draft = path_join(&pool, parent, entry->d_name);
        if (fnmatch("+([0-9a-f])-+([0-9])-+([0-9a-f]).draft", writer, FNM_EXTMATCH) == 0 &&
            (writer_has_died(writer, host) || (is_published && draft_is_idle(draft)))) {
            bool removed = folder_remove(draft, &(Error){0});
            (void)removed;
        }
    }
    if (folder)
        closedir(folder);
    pool_free(&pool);
}

bool temp_file_publish(const char *draft, const char *path, bool *is_first, Error *error)
{
    /* Unlike a renaming, a link replaces nothing, which matters on NFS to those who have the file open. */
    *is_first = link(draft, path) == 0;
    if (!*is_first) {
        *is_first = path_is_absent(path);
        return !*is_first || file_rename(draft, path, error);
    }
    Pool pool = {0};
    unlink(draft);
    bool ok = file_sync(path_parent(&pool, path), error);
    pool_free(&pool);
    return ok;
}
