/* Verifies every byte of a container, and keeps a record of that in the user's cache. A record names the index and the
 * inode and times of each open file. It only spares a later start the wait: regions are still checked when first
 * read. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "core/buffer.h"
#include "core/number.h"
#include "models/weights/container/regions.h"

/* So many threads keep both a disk and the hashing busy. */
enum { THREADS = 4 };

static bool file_open(Pool *pool, ContainerFile *file, Error *error)
{
    /* O_NONBLOCK keeps a pipe in the file's place from hanging the program. */
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0)
        return FAIL_INPUT(error, "cannot open %s: %s", file->path, strerror(errno));
    descriptor_own(pool, file->descriptor);
    if (fstat(file->descriptor, &file->status) != 0 || !S_ISREG(file->status.st_mode))
        return FAIL_CORRUPT(error, "%s is not a plain file", file->path);
    file->is_direct = fcntl(file->descriptor, F_SETFL, O_DIRECT) == 0;
    return file->status.st_size == file->bytes ||
           FAIL_CORRUPT(error, "%s has %s bytes, and the container's index says %s; copy or convert it again",
                        file->path, number_format_count(file->status.st_size).text,
                        number_format_count(file->bytes).text);
}

static const char *record_text(Pool *pool, const Container *container)
{
    Buffer lines = {0};
    for (const ContainerFile *file = container->files; file < container->files + container->file_count; file++) {
        const struct stat *status = &file->status;
        const char *line =
            pool_format(pool, "device %llu inode %llu size %lld modified %lld.%09ld changed %lld.%09ld\n",
                        (unsigned long long)status->st_dev, (unsigned long long)status->st_ino,
                        (long long)status->st_size, (long long)status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
                        (long long)status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
        buffer_append(&lines, text_of(line));
    }
    pool_defer(pool, free, lines.bytes);
    return pool_format(pool, "index %s\n%s", container->digest.hex, text_copy(pool, buffer_text(&lines)).bytes);
}

static bool record_exists(Pool *pool, const char *path, const char *text)
{
    Text found;
    return path && file_read(pool, path, DOCUMENT_MAX_BYTES, &found, &(Error){0}) && strcmp(found.bytes, text) == 0;
}

static bool region_verify(const Container *container, ContainerRegion region, Error *error)
{
    const ContainerFile *file = &container->files[region.tensor->file];
    FileStamp stamp = 0;
    char unused = 0;
    return container_file_stamp(file, &stamp, error) &&
           (container_file_is_settled(container, file, stamp)
                ? region_verify_once(container, region, stamp, error)
                : region_read_verified(container, region, (Range){0}, &unused, error));
}

static void progress_show(Log *log, int64_t done, int64_t total)
{
    enum { WIDTH = 20 };
    int filled = (int)(WIDTH * done / max_i64(1, total));
    log_progress(log, done == total, "verifying [%.*s%*s] %s of %s", filled, "####################", WIDTH - filled, "",
                 number_format_size(done).text, number_format_size(total).text);
}

/* Verifies regions in parallel. `log` shows a progress bar, or is NULL. */
static bool regions_verify(Log *log, const Container *container, const ContainerRegion *regions, int64_t count,
                           Error *error)
{
    int64_t total = 0, done = 0;
    for (int64_t i = 0; i < count; i++)
        total += region_byte_range(regions[i]).count;
    _Atomic bool ok = true;
#pragma omp parallel for schedule(dynamic) num_threads(THREADS) if (count > 1)
    for (int64_t i = 0; i < count; i++) {
        Error region_error;
        bool passed = !ok || region_verify(container, regions[i], &region_error);
#pragma omp critical(verification)
        if (ok && !passed) {
            ok = false;
            *error = region_error;
        } else if (ok && log) {
            done += region_byte_range(regions[i]).count;
            progress_show(log, done, total);
        }
    }
    return ok;
}

bool container_verify_rows(const Container *container, const ContainerTensor *tensor, Range rows, Error *error)
{
    Pool pool = {0};
    Range indices = regions_of_rows(tensor, rows);
    ContainerRegion *regions = POOL_NEW(&pool, ContainerRegion, indices.count);
    for (int64_t i = 0; i < indices.count; i++)
        regions[i] = (ContainerRegion){tensor, indices.first + i};
    bool ok = regions_verify(NULL, container, regions, indices.count, error);
    pool_free(&pool);
    return ok;
}

static bool tensors_verify(Pool *pool, Log *log, const Container *container, Error *error)
{
    ContainerRegion *regions = NULL;
    int64_t count = 0;
    for (int i = 0; i < container->tensor_count; i++)
        for (ContainerRegion region = {&container->tensors[i]}; region.index < region.tensor->region_digests->count;
             region.index++)
            POOL_APPEND(pool, regions, count, region);
    log->progress_time = clock_seconds();
    return !regions || regions_verify(log, container, regions, count, error);
}

static void record_save(Pool *pool, Log *log, const char *path, const char *text)
{
    Error error = {.message = "there is no home folder"};
    bool saved = path && folder_create(path_parent(pool, path), &error) &&
                 file_write_atomic(path, text, (int64_t)strlen(text), &error);
    /* Another process may have been quicker. */
    if (!saved && !record_exists(pool, path, text))
        log_notice(log, "the container will be verified again next time, since %s; set XDG_CACHE_HOME", error.message);
}

bool container_verify(Log *log, Container *container, ContainerVerifyMode mode, Error *error)
{
    if (container->verified)
        return true;
    bool direct = true;
    for (int i = 0; i < container->file_count; i++) {
        if (!file_open(container->pool, &container->files[i], error))
            return false;
        container_file_settle(container, &container->files[i]);
        direct &= container->files[i].is_direct;
    }
    if (!direct)
        log_notice(log, "the file system of %s has no direct reads, so they pass through the page cache",
                   container->folder);

    Pool scratch = {0};
    const char *text = record_text(&scratch, container);
    const char *folder = path_in_user_cache(&scratch, "minx/verified");
    const char *path = folder ? path_join(container->pool, folder, sha256_of(text, (int64_t)strlen(text)).hex) : NULL;
    container->record_path = path;
    bool recorded = mode == VERIFY_UNLESS_RECORDED && record_exists(&scratch, path, text);
    container->verified = recorded || tensors_verify(&scratch, log, container, error);
    if (container->verified && !recorded)
        record_save(&scratch, log, path, text);
    pool_free(&scratch);
    return container->verified;
}
