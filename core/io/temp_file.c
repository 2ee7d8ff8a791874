/* Names, cleans up and publishes temporary files, without locks. */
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

/* Returns an id that two processes share only if they can see each other's pids, or NULL. A host name would not do,
 * since containers share those. */
static const char *pid_namespace_id(Pool *pool)
{
    const char *boot = host_boot_id(pool);
    struct stat status;
    if (!boot[0] || stat("/proc/self/ns/pid", &status) != 0)
        return NULL;
    Text text = text_of(pool_format(pool, "%s%llu", boot, (unsigned long long)status.st_ino));
    return pool_format(pool, "%.12s", sha256_of(text.bytes, text.size).hex);
}

const char *temp_file_name(Pool *pool, const char *path)
{
    const char *namespace_id = pid_namespace_id(pool);
    return pool_format(pool, "%s.%s-%d-%s.draft", path, namespace_id ? namespace_id : "0", (int)getpid(),
                       host_random_hex(pool, 8));
}

/* `writer` is the "NAMESPACE-PID-RANDOM.draft" part of a temporary name. */
static bool writer_has_died(const char *writer, const char *namespace_id)
{
    if (!namespace_id || !text_starts_with(text_of(writer), namespace_id) || writer[strlen(namespace_id)] != '-')
        return false;
    return kill((pid_t)strtol(writer + strlen(namespace_id) + 1, NULL, 10), 0) != 0 && errno == ESRCH;
}

static bool file_is_idle(const char *temp_path)
{
    struct stat status;
    return lstat(temp_path, &status) == 0 && time(NULL) - status.st_mtime > IDLE_SECONDS;
}

void temp_file_remove_stale(const char *path, bool is_published)
{
    Pool pool = {0};
    const char *parent = path_parent(&pool, path);
    const char *prefix = pool_format(&pool, "%s.", basename(path));
    const char *namespace_id = pid_namespace_id(&pool);
    DIR *folder = opendir(parent[0] ? parent : ".");
    for (const struct dirent *entry = folder ? readdir(folder) : NULL; entry; entry = readdir(folder)) {
        if (!text_starts_with(text_of(entry->d_name), prefix))
            continue;
        const char *writer = entry->d_name + strlen(prefix);
        if (fnmatch("+([0-9a-f])-+([0-9])-+([0-9a-f]).draft", writer, FNM_EXTMATCH) != 0)
            continue;
        const char *temp_path = path_join(&pool, parent, entry->d_name);
        if (writer_has_died(writer, namespace_id) || (is_published && file_is_idle(temp_path))) {
            bool removed = folder_remove(temp_path, &(Error){0});
            (void)removed;
        }
    }
    if (folder)
        closedir(folder);
    pool_free(&pool);
}

bool temp_file_publish(const char *temp_path, const char *path, bool *is_first, Error *error)
{
    /* Unlike rename, link never replaces a file, which on NFS would break readers that have it open. rename is for file
     * systems without hard links. */
    *is_first = link(temp_path, path) == 0;
    if (!*is_first) {
        *is_first = path_is_absent(path);
        return !*is_first || file_rename(temp_path, path, error);
    }
    Pool pool = {0};
    unlink(temp_path);
    bool ok = file_sync(path_parent(&pool, path), error);
    pool_free(&pool);
    return ok;
}
