/* Every append goes to both the file and its backup. A restore copies the backup and renames the copy into place. */
#include "models/training/logging/guarded_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CHUNK_BYTES = 16 * KIB };

static bool write_fail(const GuardedFile *file, Error *error)
{
    return FAIL_RUN(error, "cannot write %s: %s", file->path, strerror(errno));
}

static bool content_copy(int from, int to)
{
    char chunk[CHUNK_BYTES];
    int64_t offset = 0;
    for (;;) {
        ssize_t size = pread(from, chunk, sizeof chunk, offset);
        if (size <= 0)
            return size == 0;
        if (!descriptor_write_at(to, chunk, size, offset))
            return false;
        offset += size;
    }
}

static bool content_is_prefix(int prefix, int whole)
{
    char prefix_chunk[CHUNK_BYTES], whole_chunk[CHUNK_BYTES];
    int64_t offset = 0;
    for (;;) {
        ssize_t size = pread(prefix, prefix_chunk, sizeof prefix_chunk, offset);
        if (size <= 0)
            return size == 0;
        if (pread(whole, whole_chunk, (size_t)size, offset) != size ||
            memcmp(prefix_chunk, whole_chunk, (size_t)size) != 0)
            return false;
        offset += size;
    }
}

static bool is_as_written(const GuardedFile *file)
{
    struct stat named, opened;
    if (stat(file->path, &named) != 0 || fstat(file->descriptor, &opened) != 0)
        return false;
    return named.st_dev == opened.st_dev && named.st_ino == opened.st_ino && named.st_size == file->size;
}

/* Returns whether replacing what now has the file's name would lose nothing. */
static bool holds_nothing_new(const GuardedFile *file)
{
    int found = open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (found < 0)
        return path_is_absent(file->path);
    bool is_prefix = content_is_prefix(found, file->backup);
    close(found);
    return is_prefix;
}

/* Puts a copy of the backup in the file's place. Without `aside`, what stood there is dropped. */
static bool backup_restore(Pool *pool, GuardedFile *file, const char **aside, Error *error)
{
    const char *copy_path = NULL;
    FILE *copy = file_create_partial(pool, file->path, &copy_path);
    if (!copy)
        return write_fail(file, error);
    permissions_restrict(file->permissions, copy_path);
    bool copied = content_copy(file->backup, fileno(copy)) && fsync(fileno(copy)) == 0 &&
                  dup3(fileno(copy), file->descriptor, O_CLOEXEC) >= 0;
    bool ok = copied || write_fail(file, error);
    if (ok && aside && !holds_nothing_new(file))
        ok = file_move_aside(pool, file->path, aside, error);
    ok = ok && file_rename(copy_path, file->path, error);
    fclose(copy);
    if (!ok)
        unlink(copy_path);
    return ok;
}

bool guarded_file_open(Pool *pool, const char *path, int64_t size, Permissions permissions, GuardedFile *file,
                       Error *error)
{
    *file = (GuardedFile){.path = path, .backup = -1, .size = size, .permissions = permissions};
    file->descriptor = descriptor_own(pool, open(path, O_RDWR | O_CLOEXEC));
    if (file->descriptor < 0)
        return write_fail(file, error);
    char *backup_path = pool_format(pool, "%s.XXXXXX", path);
    file->backup = descriptor_own(pool, mkostemp(backup_path, O_CLOEXEC));
    if (file->backup < 0 || unlink(backup_path) != 0 || !content_copy(file->descriptor, file->backup) ||
        ftruncate(file->backup, size) != 0)
        return write_fail(file, error);
    if (path_has_hard_links(path))
        return guarded_file_detach(pool, file, error);
    return ftruncate(file->descriptor, size) == 0 || write_fail(file, error);
}

bool guarded_file_detach(Pool *pool, GuardedFile *file, Error *error)
{
    return backup_restore(pool, file, NULL, error);
}

bool guarded_file_restore(Pool *pool, GuardedFile *file, const char **aside, Error *error)
{
    *aside = NULL;
    return is_as_written(file) || backup_restore(pool, file, aside, error);
}

bool guarded_file_append(GuardedFile *file, Text text, Error *error)
{
    if (!descriptor_write_at(file->backup, text.bytes, text.size, file->size) ||
        !descriptor_write_at(file->descriptor, text.bytes, text.size, file->size))
        return write_fail(file, error);
    file->size += text.size;
    return true;
}

bool guarded_file_sync(const GuardedFile *file, Error *error)
{
    return fsync(file->descriptor) == 0 || errno == EINVAL || write_fail(file, error);
}
