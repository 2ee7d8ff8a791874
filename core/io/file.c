/* Paths, whole-file reads, atomic writes and folders, on POSIX calls. */
#include "core/io/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool path_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool path_is_absent(const char *path)
{
    struct stat status;
    return lstat(path, &status) != 0 && (errno == ENOENT || errno == ENOTDIR);
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_has_hard_links(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_nlink > 1;
}

int64_t path_size(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_size : 0;
}

const char *path_join(Pool *pool, const char *folder, const char *name)
{
    if (name[0] == '/' || !folder[0])
        return pool_format(pool, "%s", name);
    return pool_format(pool, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

const char *path_parent(Pool *pool, const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return "";
    return pool_strndup(pool, path, slash == path ? 1 : (size_t)(slash - path));
}

const char *path_absolute(Pool *pool, const char *path)
{
    char working_folder[PATH_MAX];
    return path_join(pool, getcwd(working_folder, sizeof working_folder) ? working_folder : "", path);
}

const char *path_resolve(Pool *pool, const char *path)
{
    char resolved[PATH_MAX];
    const char *absolute = path_absolute(pool, path);
    if (realpath(absolute, resolved))
        return pool_format(pool, "%s", resolved);
    const char *slash = strrchr(absolute, '/');
    if (!slash || slash == absolute)
        return absolute;
    const char *parent = path_resolve(pool, path_parent(pool, absolute));
    return slash[1] ? path_join(pool, parent, slash + 1) : parent;
}

const char *path_expand_user(Pool *pool, const char *folder, const char *path)
{
    const char *home = getenv("HOME");
    return path_join(pool, folder, home && strncmp(path, "~/", 2) == 0 ? path_join(pool, home, path + 2) : path);
}

const char *path_in_user_cache(Pool *pool, const char *name)
{
    const char *cache_home = getenv("XDG_CACHE_HOME");
    if (cache_home && cache_home[0])
        return path_join(pool, cache_home, name);
    return getenv("HOME") ? path_join(pool, path_expand_user(pool, "", "~/.cache"), name) : NULL;
}

char *path_temp_template(Pool *pool)
{
    const char *folder = getenv("TMPDIR");
    return pool_format(pool, "%s/minx-XXXXXX", folder && folder[0] ? folder : "/tmp");
}

static void descriptor_close(void *descriptor)
{
    close(*(int *)descriptor);
}

int descriptor_own(Pool *pool, int descriptor)
{
    if (descriptor >= 0) {
        int *owned = POOL_NEW(pool, int, 1);
        *owned = descriptor;
        pool_defer(pool, descriptor_close, owned);
    }
    return descriptor;
}

bool descriptor_write_at(int descriptor, const void *bytes, int64_t size, int64_t offset)
{
    for (int64_t done = 0; done < size;) {
        ssize_t written = pwrite(descriptor, (const char *)bytes + done, (size_t)(size - done), offset + done);
        if (written < 0 && errno != EINTR)
            return false;
        done += max_i64(0, written);
    }
    return true;
}

/* A pipe or a file in /proc has no size ahead, so the memory may have to grow. On failure errno says why. */
static bool descriptor_read_all(Pool *pool, int descriptor, int64_t limit, Text *text)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return false;
    *text = (Text){0};
    int64_t capacity = 0;
    while (max_i64(text->size, status.st_size) <= limit) {
        if (text->size == capacity) {
            capacity = max_i64(status.st_size + 1, max_i64(4 * KIB, 2 * capacity));
            char *larger = POOL_NEW(pool, char, capacity + 1);
            if (text->size)
                memcpy(larger, text->bytes, (size_t)text->size);
            text->bytes = larger;
        }
        ssize_t count = read(descriptor, text->bytes + text->size, (size_t)(capacity - text->size));
        if (count <= 0)
            return count == 0;
        text->size += count;
    }
    errno = EFBIG;
    return false;
}

bool file_read(Pool *pool, const char *path, int64_t limit, Text *text, Error *error)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = descriptor >= 0 && descriptor_read_all(pool, descriptor, limit, text);
    if (!ok && errno == EFBIG)
        error_set(error, ERROR_INPUT, "%s is larger than the limit of %lld MiB", path, (long long)(limit / MIB));
    else if (!ok)
        error_set(error, ERROR_INPUT, "cannot read %s: %s", path, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return ok;
}

FILE *file_create_partial(Pool *pool, const char *path, const char **partial_path)
{
    struct stat status;
    mode_t mode = stat(path, &status) == 0 ? (status.st_mode & 0666) | S_IRUSR | S_IWUSR : 0666;
    *partial_path = pool_format(pool, "%s.partial", path);
    for (int number = 1;; number++) {
        int descriptor = open(*partial_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (descriptor >= 0 || errno != EEXIST)
            return descriptor >= 0 ? fdopen(descriptor, "w+") : NULL;
        *partial_path = pool_format(pool, "%s.partial-%d", path, number);
    }
}

bool file_write_atomic(const char *path, const void *bytes, int64_t size, Error *error)
{
    Pool pool = {0};
    const char *partial_path = NULL;
    FILE *file = file_create_partial(&pool, path, &partial_path);
    bool created = file != NULL;
    bool written = created && fwrite(bytes, 1, (size_t)size, file) == (size_t)size;
    bool closed = created && fclose(file) == 0;
    bool ok = (written && closed) || FAIL_RUN(error, "cannot write %s: %s", path, strerror(errno));
    ok = ok && file_sync(partial_path, error) && file_rename(partial_path, path, error);
    if (!ok && created)
        unlink(partial_path);
    pool_free(&pool);
    return ok;
}

bool file_sync(const char *path, Error *error)
{
    int descriptor = open(path[0] ? path : ".", O_RDONLY | O_CLOEXEC);
    /* Some file systems cannot sync a folder, and say so with EINVAL. */
    bool ok = (descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL)) ||
              FAIL_RUN(error, "cannot write %s to disk: %s", path, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return ok;
}

bool file_rename(const char *from, const char *to, Error *error)
{
    if (rename(from, to) != 0)
        return FAIL_RUN(error, "cannot rename %s to %s: %s", from, to, strerror(errno));
    Pool pool = {0};
    bool ok = file_sync(path_parent(&pool, to), error);
    pool_free(&pool);
    return ok;
}

bool file_move_aside(Pool *pool, const char *path, const char **new_path, Error *error)
{
    for (int number = 1;; number++) {
        struct stat status;
        *new_path = pool_format(pool, "%s.old-%d", path, number);
        if (lstat(*new_path, &status) != 0)
            return file_rename(path, *new_path, error);
    }
}

bool folder_create(const char *path, Error *error)
{
    Pool pool = {0};
    bool ok = true;
    size_t length = strlen(path);
    for (size_t end = 1; ok && end <= length; end++) {
        if (end < length && path[end] != '/')
            continue;
        const char *prefix = pool_strndup(&pool, path, end);
        int cause = mkdir(prefix, 0777) == 0 ? 0 : errno;
        ok = path_is_folder(prefix) ||
             FAIL_RUN(error, "cannot create the folder %s: %s", prefix, strerror(cause == EEXIST ? ENOTDIR : cause));
    }
    pool_free(&pool);
    if (ok && length && access(path, W_OK) != 0)
        return FAIL_RUN(error, "cannot write in %s: %s", path, strerror(errno));
    return ok;
}

bool folder_list(Pool *pool, const char *path, StringList *names, Error *error)
{
    *names = (StringList){0};
    DIR *folder = opendir(path);
    if (!folder)
        return FAIL_INPUT(error, "cannot list %s: %s", path, strerror(errno));
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
        if (entry->d_name[0] != '.')
            POOL_APPEND(pool, names->items, names->count, pool_format(pool, "%s", entry->d_name));
    closedir(folder);
    string_list_sort(*names);
    return true;
}

static int entry_remove(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    return remove(path);
}

bool folder_remove(const char *path, Error *error)
{
    return nftw(path, entry_remove, 16, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT ||
           FAIL_RUN(error, "cannot remove %s: %s", path, strerror(errno));
}
