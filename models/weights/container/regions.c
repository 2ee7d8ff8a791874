/* Hashes regions, and tracks which of them have passed. */
#include "models/weights/container/regions.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/math/random.h"

/* One chunk for each reading thread fits in the headroom of any memory budget. */
enum { CHUNK_BYTES = 1 * MIB, REGION_LOCKS = 16 };

/* This is the tick of the coarsest file system's clock. */
#define SETTLING_SECONDS 2.0

typedef struct {
    FileStamp opened, latest;
    double latest_since; /* when this process first saw the latest stamp */
} FileHistory;

struct RegionTracker {
    pthread_mutex_t files_lock;
    FileHistory *files;
    pthread_mutex_t region_locks[REGION_LOCKS]; /* so that threads which need the same region check it once */
    _Atomic FileStamp *regions;                 /* [region of any tensor]: the stamp under which it last passed */
    int64_t *first_regions;                     /* [tensor]: the index of its first region in `regions` */
};

void region_tracker_init(Container *container)
{
    Pool *pool = container->pool;
    RegionTracker *tracker = POOL_NEW(pool, RegionTracker, 1);
    container->region_tracker = tracker;
    pthread_mutex_init(&tracker->files_lock, NULL);
    for (int i = 0; i < REGION_LOCKS; i++)
        pthread_mutex_init(&tracker->region_locks[i], NULL);
    tracker->files = POOL_NEW(pool, FileHistory, container->file_count);
    tracker->first_regions = POOL_NEW(pool, int64_t, container->tensor_count);
    int64_t count = 0;
    for (int i = 0; i < container->tensor_count; i++) {
        tracker->first_regions[i] = count;
        count += container->tensors[i].region_digests->count;
    }
    tracker->regions = pool_alloc(pool, count, sizeof *tracker->regions);
}

static FileStamp status_stamp(const struct stat *status)
{
    const int64_t values[] = {(int64_t)status->st_ino, status->st_size,        status->st_mtim.tv_sec,
                              status->st_mtim.tv_nsec, status->st_ctim.tv_sec, status->st_ctim.tv_nsec};
    FileStamp stamp = 0;
    for (int i = 0; i < COUNT_OF(values); i++)
        stamp = random_bits(stamp, (uint64_t)values[i]);
    return stamp;
}

/* A write in the same tick of the file system's clock as the last one would leave the times as they are. */
void container_file_settle(const Container *container, const ContainerFile *file)
{
    struct timespec now;
    struct timespec changed = file->status.st_ctim;
    clock_gettime(CLOCK_REALTIME, &now);
    double tick = changed.tv_nsec ? 0.02 : SETTLING_SECONDS;
    double age = (double)(now.tv_sec - changed.tv_sec) + 1e-9 * (double)(now.tv_nsec - changed.tv_nsec);
    if (age < tick)
        usleep((useconds_t)(1e6 * tick));
    container->region_tracker->files[file - container->files].opened = status_stamp(&file->status);
}

bool container_file_stamp(const ContainerFile *file, FileStamp *stamp, Error *error)
{
    struct stat now;
    if (fstat(file->descriptor, &now) != 0)
        return FAIL_RUN(error, "cannot read %s: %s", file->path, strerror(errno));
    *stamp = status_stamp(&now);
    return now.st_size >= file->bytes || FAIL_RUN(error, "%s was cut short while it was in use", file->path);
}

bool container_file_is_settled(const Container *container, const ContainerFile *file, FileStamp stamp)
{
    RegionTracker *tracker = container->region_tracker;
    FileHistory *history = &tracker->files[file - container->files];
    if (stamp == history->opened)
        return true;
    pthread_mutex_lock(&tracker->files_lock);
    if (stamp != history->latest) {
        history->latest = stamp;
        history->latest_since = clock_seconds();
    }
    bool is_settled = clock_seconds() - history->latest_since > SETTLING_SECONDS;
    pthread_mutex_unlock(&tracker->files_lock);
    return is_settled;
}

Range region_byte_range(ContainerRegion region)
{
    const ContainerTensor *tensor = region.tensor;
    return container_byte_range(
        tensor, range_chunk(container_shape(tensor).rows, region.index * tensor->region_rows, tensor->region_rows));
}

/* Also removes the record of the verification, so that the next start finds the damage before it does any work. */
static bool corruption_report(const Container *container, ContainerRegion region, Error *error)
{
    const ContainerFile *file = &container->files[region.tensor->file];
    Range span = region_byte_range(region);
    FileStamp stamp = 0;
    if (container->record_path)
        unlink(container->record_path);
    if (!container_file_stamp(file, &stamp, error))
        return false;
    bool has_changed = stamp != container->region_tracker->files[region.tensor->file].opened;
    return FAIL_CORRUPT(error,
                        "%s %s: bytes %lld to %lld, of %s, do not have the SHA-256 that the container's index gives; "
                        "copy or convert it again",
                        file->path, has_changed ? "was changed while it was in use" : "is damaged",
                        (long long)span.first, (long long)range_end(span), region.tensor->name);
}

bool region_read_verified(const Container *container, ContainerRegion region, Range wanted, char *buffer, Error *error)
{
    Pool pool = {0};
    Range span = region_byte_range(region);
    char *staging = container_buffer_alloc(&pool, min_i64(CHUNK_BYTES, span.count));
    Sha256 hash = sha256_init();
    bool ok = true;
    for (int64_t first = span.first; ok && first < range_end(span); first += CHUNK_BYTES) {
        Range chunk = range_chunk(range_end(span), first, CHUNK_BYTES);
        Range overlap = range_intersect(chunk, wanted);
        ok = container_read_bytes(&container->files[region.tensor->file], chunk, staging, error);
        sha256_update(&hash, staging, chunk.count);
        if (overlap.count)
            memcpy(buffer + (overlap.first - wanted.first), staging + (overlap.first - first), (size_t)overlap.count);
    }
    Digest digest = sha256_final(&hash);
    pool_free(&pool);
    return ok && (strcmp(digest.hex, region.tensor->region_digests->children[region.index]->text) == 0 ||
                  corruption_report(container, region, error));
}

bool region_verify_once(const Container *container, ContainerRegion region, FileStamp stamp, Error *error)
{
    RegionTracker *tracker = container->region_tracker;
    int64_t number = tracker->first_regions[region.tensor - container->tensors] + region.index;
    if (tracker->regions[number] == stamp)
        return true;
    pthread_mutex_t *lock = &tracker->region_locks[number % REGION_LOCKS];
    pthread_mutex_lock(lock);
    char unused = 0;
    bool ok = tracker->regions[number] == stamp || region_read_verified(container, region, (Range){0}, &unused, error);
    if (ok)
        tracker->regions[number] = stamp;
    pthread_mutex_unlock(lock);
    return ok;
}
