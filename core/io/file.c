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
    return slash ? pool_strndup(pool, path, slash == path ? 1 : (size_t)(slash - path)) : "";
}

const char *path_absolute(Pool *pool, const char *path)
{
    char working[PATH_MAX];
    return path_join(pool, getcwd(working, sizeof working) ? working : "", path);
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

static bool descriptor_read_all(Pool *pool, int descriptor, int64_t limit, Text *text)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return false;
    *text = (Text){0};
    int64_t capacity = 0;
    for (ssize_t count = 1; count > 0; text->size += count) {
        if (max_i64(text->size, status.st_size) > limit) {
            errno = EFBIG;
            return false;
        }
        if (text->size == capacity) {
            capacity = max_i64(status.st_size + 1, max_i64(4 * KIB, 2 * capacity));
            char *larger = POOL_NEW(pool, char, capacity + 1);
            text->bytes = text->size ? memcpy(larger, text->bytes, (size_t)text->size) : larger;
        }
        count = read(descriptor, text->bytes + text->size, (size_t)(capacity - text->size));
        if (count < 0)
            return false;
    }
    return true;
}

const char *path_in_user_cache(Pool *pool, const char *name)
{
    const char *chosen = getenv("XDG_CACHE_HOME");
    const char *base = chosen && chosen[0] ? chosen : getenv("HOME") ? path_expand_user(pool, "", "~/.cache") : NULL;
    return base ? path_join(pool, base, name) : NULL;
}

char *path_temp_template(Pool *pool)
{
    const char *folder = getenv("TMPDIR");
    return pool_format(pool, "%s/minx-XXXXXX", folder && folder[0] ? folder : "/tmp");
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

FILE *file_create_partial(Pool *pool, const char *path, const char **beside)
{
    struct stat status;
    mode_t mode = stat(path, &status) == 0 ? (status.st_mode & 0666) | S_IRUSR | S_IWUSR : 0666;
    *beside = pool_format(pool, "%s.partial", path);
    for (int number = 1;; number++) {
        int descriptor = open(*beside, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (descriptor >= 0 || errno != EEXIST)
            return descriptor >= 0 ? fdopen(descriptor, "w+") : NULL;
        *beside = pool_format(pool, "%s.partial-%d", path, number);
    }
}

bool file_write_atomic(const char *path, const void *bytes, int64_t size, Error *error)
{
    Pool pool = {0};
    const char *beside = NULL;
    FILE *file = file_create_partial(&pool, path, &beside);
    bool created = file != NULL;
    bool written = file && fwrite(bytes, 1, (size_t)size, file) == (size_t)size;
    written = file && fclose(file) == 0 && written;
    bool ok = (written || FAIL_RUN(error, "cannot write %s: %s", path, strerror(errno))) && file_sync(beside, error) &&
              file_rename(beside, path, error);
    if (!ok && created)
        unlink(beside);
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

bool file_move_aside(Pool *pool, const char *path, const char **aside, Error *error)
{
    int number = 0;
    do
        *aside = pool_format(pool, "%s.old-%d", path, ++number);
    while (lstat(*aside, &(struct stat){0}) == 0);
    return file_rename(path, *aside, error);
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
    return ok &&
           (!length || access(path, W_OK) == 0 || FAIL_RUN(error, "cannot write in %s: %s", path, strerror(errno)));
}

static int names_compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void string_list_sort(StringList names)
{
    if (names.count)
        qsort(names.items, (size_t)names.count, sizeof *names.items, names_compare);
}

bool string_list_bsearch(StringList sorted, const char *name)
{
    return sorted.count && bsearch(&name, sorted.items, (size_t)sorted.count, sizeof *sorted.items, names_compare);
}

bool folder_list(Pool *pool, const char *path, StringList *names, Error *error)
{
    *names = (StringList){0};
    DIR *folder = opendir(path);
    if (!folder)
        return FAIL_INPUT(error, "cannot list %s: %s", path, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(folder));)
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
