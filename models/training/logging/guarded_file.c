#include "models/training/logging/guarded_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIECE_BYTES = 16 * KIB };

static bool write_fail(const GuardedFile *file, Error *error)
{
    return FAIL_RUN(error, "cannot write %s: %s", file->path, strerror(errno));
}

static bool bytes_write(int descriptor, const char *bytes, int64_t size, int64_t offset)
{
    for (ssize_t written = 0, done = 0; done < size; done += written)
        if ((written = pwrite(descriptor, bytes + done, (size_t)(size - done), offset + done)) < 0)
            return false;
    return true;
}

static bool content_copy(int from, int to)
{
    char piece[PIECE_BYTES];
    ssize_t count = 0;
    for (off_t at = 0; (count = pread(from, piece, sizeof piece, at)) > 0; at += count)
        if (!bytes_write(to, piece, count, at))
            return false;
    return count == 0;
}

static void guarded_file_close(void *untyped)
{
    const GuardedFile *file = untyped;
    close(file->descriptor);
    close(file->spare);
}

static bool is_as_written(const GuardedFile *file)
{
    struct stat named, ours;
    return stat(file->path, &named) == 0 && fstat(file->descriptor, &ours) == 0 && named.st_dev == ours.st_dev &&
           named.st_ino == ours.st_ino && named.st_size == file->size;
}

static bool holds_nothing_new(const GuardedFile *file)
{
    int found = open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (found < 0)
        return path_is_absent(file->path);
    char theirs[PIECE_BYTES], ours[PIECE_BYTES];
    ssize_t count = 0;
    for (off_t at = 0; (count = pread(found, theirs, sizeof theirs, at)) > 0; at += count)
        if (pread(file->spare, ours, (size_t)count, at) != count || memcmp(theirs, ours, (size_t)count) != 0)
            break;
    close(found);
    return count == 0;
}

/* Puts a copy of the spare in the file's place. Without `aside`, what stood there is dropped. */
static bool spare_publish(Pool *pool, GuardedFile *file, const char **aside, Error *error)
{
    const char *beside = NULL;
    FILE *fresh = file_create_partial(pool, file->path, &beside);
    if (!fresh)
        return write_fail(file, error);
    bool copied = content_copy(file->spare, fileno(fresh)) && fsync(fileno(fresh)) == 0 &&
                  dup3(fileno(fresh), file->descriptor, O_CLOEXEC) >= 0;
    bool ok = (copied || write_fail(file, error)) &&
              (!aside || holds_nothing_new(file) || file_move_aside(pool, file->path, aside, error)) &&
              file_rename(beside, file->path, error);
    fclose(fresh);
    if (!ok)
        unlink(beside);
    return ok;
}

bool guarded_file_open(Pool *pool, const char *path, int64_t size, GuardedFile *file, Error *error)
{
    *file = (GuardedFile){.path = path, .descriptor = open(path, O_RDWR | O_CLOEXEC), .spare = -1, .size = size};
    if (file->descriptor < 0)
        return write_fail(file, error);
    pool_defer(pool, guarded_file_close, file);
    char *spare = pool_format(pool, "%s.XXXXXX", path);
    file->spare = mkostemp(spare, O_CLOEXEC);
    if (file->spare < 0 || unlink(spare) != 0 || !content_copy(file->descriptor, file->spare) ||
        ftruncate(file->spare, size) != 0)
        return write_fail(file, error);
    if (path_has_hard_links(path))
        return guarded_file_detach(pool, file, error);
    return ftruncate(file->descriptor, size) == 0 || write_fail(file, error);
}

bool guarded_file_detach(Pool *pool, GuardedFile *file, Error *error)
{
    return spare_publish(pool, file, NULL, error);
}

bool guarded_file_restore(Pool *pool, GuardedFile *file, const char **aside, Error *error)
{
    *aside = NULL;
    return is_as_written(file) || spare_publish(pool, file, aside, error);
}

bool guarded_file_append(GuardedFile *file, const char *text, Error *error)
{
    int64_t size = (int64_t)strlen(text);
    if (!bytes_write(file->spare, text, size, file->size) || !bytes_write(file->descriptor, text, size, file->size))
        return write_fail(file, error);
    file->size += size;
    return true;
}

bool guarded_file_sync(const GuardedFile *file, Error *error)
{
    return fsync(file->descriptor) == 0 || errno == EINVAL || write_fail(file, error);
}
