#include "data/records/inputs.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "data/images/image.h"

const char *const file_format_names[] = {"auto", "text", "jsonl", NULL};

#define CONVERT(function)                                                                       \
    "convert it to JSON Lines, as with python -c \"import datasets; datasets.Dataset." function \
    "('FILE').to_json('data.jsonl')\""

static const struct {
    const char *names, *start; /* either is enough */
    const char *kind, *remedy;
} foreign[] = {
    {"*.parquet", "PAR1\x15", "a Parquet file", CONVERT("from_parquet")},
    {"*.arrow", "\xff\xff\xff\xff", "an Arrow file", CONVERT("from_file")},
    {"*.feather", "ARROW1", "an Arrow file",
     "convert it to JSON Lines, as with python -c \"import pandas; "
     "pandas.read_feather('FILE').to_json('data.jsonl', orient='records', lines=True)\""},
    {"*.zip", "PK\x03\x04", "a zip archive", "unpack it with unzip"},
    {"*.@(tar|tgz|tar.gz|tar.zst)", NULL, "a tar archive", "unpack it with tar"},
    {"*.xz", "\xfd\x37zXZ", "compressed with xz", "unpack it, or compress it with gzip or zstd"},
    {"*.bz2", "BZh91AY&SY", "compressed with bzip2", "unpack it, or compress it with gzip or zstd"},
    {NULL, "version https://git-lfs.github.com/spec/", "a Git LFS pointer, not the data", "run git lfs pull"},
};

static bool name_matches(const char *name, const char *pattern)
{
    return pattern && fnmatch(pattern, name, FNM_CASEFOLD | FNM_EXTMATCH) == 0;
}

bool input_start_check(const char *name, Text start, Error *error)
{
    for (int i = 0; i < COUNT_OF(foreign); i++) {
        size_t size = foreign[i].start ? strlen(foreign[i].start) : 0;
        if (name_matches(name, foreign[i].names) ||
            (size && (size_t)start.size >= size && memcmp(start.bytes, foreign[i].start, size) == 0))
            return FAIL_INPUT(error, "%s is %s; %s", name, foreign[i].kind, foreign[i].remedy);
    }
    return true;
}

static void descriptor_close(void *descriptor)
{
    close(*(int *)descriptor);
}

bool scratch_file_open(Pool *pool, int *descriptor, Error *error)
{
    const char *folder = getenv("TMPDIR");
    char *path = pool_format(pool, "%s/minx-XXXXXX", folder && folder[0] ? folder : "/tmp");
    int *kept = POOL_NEW(pool, int, 1);
    *descriptor = *kept = mkostemp(path, O_CLOEXEC);
    if (*kept < 0)
        return FAIL_RUN(error, "cannot create %s: %s; set TMPDIR to another folder", path, strerror(errno));
    unlink(path);
    pool_defer(pool, descriptor_close, kept);
    return true;
}

/* Files are read twice, for their digest and for their tokens. */
static bool pipe_copy(Pool *pool, InputFile *file, Error *error)
{
    int copy = -1;
    if (!scratch_file_open(pool, &copy, error))
        return false;
    char block[16 * KIB];
    int pipe = open(file->name, O_RDONLY | O_CLOEXEC);
    ssize_t count = -1;
    while (pipe >= 0 && (count = read(pipe, block, sizeof block)) > 0 && write(copy, block, (size_t)count) == count)
        continue;
    bool ok = count == 0 || FAIL_INPUT(error, "cannot copy %s to a temporary file: %s", file->name, strerror(errno));
    if (pipe >= 0)
        close(pipe);
    file->path = pool_format(pool, "/proc/self/fd/%d", copy);
    return ok;
}

bool input_files_open(Pool *pool, Names names, FileFormat format, InputFiles *files, Error *error)
{
    /* C4 and Dolma name their JSON Lines .json.gz. A plain .json file is more often part of some source code. */
    static const char jsonl_names[] = "*.@(@(jsonl|ndjson)?(.gz|.zst|.zstd)|json.@(gz|zst|zstd))";
    *files = (InputFiles){POOL_NEW(pool, InputFile, names.count), names.count};
    for (int i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        struct stat status;
        files->items[i] = (InputFile){name, name, format ? format == FORMAT_JSONL : name_matches(name, jsonl_names)};
        files->any_jsonl |= files->items[i].is_jsonl;
        if (!input_start_check(name, (Text){0}, error) ||
            (stat(name, &status) == 0 && S_ISFIFO(status.st_mode) && !pipe_copy(pool, &files->items[i], error)))
            return false;
    }
    return true;
}

Digest input_files_identity(InputFiles files, bool *settled)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    Sha256 hash = sha256_begin();
    *settled = true;
    for (const InputFile *file = files.items; file < files.items + files.count; file++) {
        Pool pool = {0};
        struct stat status = {0};
        *settled &= stat(file->path, &status) == 0;
        /* No program can set the time of the last change, and a whole second hints at a coarse clock. */
        struct timespec changed = status.st_ctim;
        double age = (double)(now.tv_sec - changed.tv_sec) + 1e-9 * (double)(now.tv_nsec - changed.tv_nsec);
        *settled &= age > (changed.tv_nsec ? 0.02 : 2.0);
        const int64_t facts[] = {status.st_size,        (int64_t)status.st_ino, changed.tv_sec, changed.tv_nsec,
                                 status.st_mtim.tv_sec, status.st_mtim.tv_nsec, file->is_jsonl};
        const char *path = path_resolve(&pool, file->path);
        sha256_add(&hash, path, (int64_t)strlen(path) + 1);
        sha256_add(&hash, facts, sizeof facts);
        pool_free(&pool);
    }
    return sha256_end(&hash);
}

/* An image that cannot be read has a digest of zeros, since its record may be skipped. */
static bool file_digest(const InputFile *file, Digest *digest, Error *error)
{
    struct stat status;
    if (file->is_image &&
        (stat(file->path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > IMAGE_MOST_BYTES))
        return true;
    return sha256_of_file(file->path, digest, error) || file->is_image;
}

bool input_files_digest(InputFiles files, int threads, Digest *digest, Error *error)
{
    Sha256 hash = sha256_begin();
    bool ok = true;
#pragma omp parallel for ordered schedule(dynamic) num_threads(threads)
    for (int i = 0; i < files.count; i++) {
        Digest own = {0};
        Error fault;
        bool read = file_digest(&files.items[i], &own, &fault);
#pragma omp ordered
        {
            ok = ok && (read || FAIL_INPUT(error, "%s", fault.message));
            sha256_add(&hash, &own, sizeof own);
            sha256_add(&hash, &files.items[i].is_jsonl, sizeof(bool));
        }
    }
    *digest = sha256_end(&hash);
    return ok;
}
