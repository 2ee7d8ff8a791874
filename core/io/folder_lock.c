#include "core/io/folder_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/system/host.h"

#define FLOCK_FILE ".lock"
#define EXPIRED_FILE ".minx-expired"
#define DESCRIPTORS "/proc/self/fd/"

enum { HEARTBEAT_SECONDS = 1, POLL_MICROSECONDS = 200000 };

static void descriptor_close(void *descriptor)
{
    close(*(int *)descriptor);
}

static int descriptor_open(Pool *pool, const char *path, int flags)
{
    int *descriptor = POOL_NEW(pool, int, 1);
    *descriptor = open(path, flags | O_CLOEXEC, 0666);
    if (*descriptor >= 0)
        pool_defer(pool, descriptor_close, descriptor);
    return *descriptor;
}

static bool folder_pin(Pool *pool, const char *folder, FolderLock *lock, Error *error)
{
    int descriptor = descriptor_open(pool, folder, O_RDONLY | O_DIRECTORY);
    if (descriptor < 0)
        return FAIL_INPUT(error, "cannot open %s: %s", folder, strerror(errno));
    const char *pinned = pool_format(pool, DESCRIPTORS "%d", descriptor);
    *lock = (FolderLock){.user_path = folder, .path = path_exists(pinned) ? pinned : folder};
    return true;
}

static Lease lease_draw(void)
{
    Pool pool = {0};
    const char *boot = host_boot_id(&pool);
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    Lease lease = {0};
    snprintf(lease.text, sizeof lease.text, "%.36s\n%s\n%s\n", boot[0] ? boot : host, host, host_random_hex(&pool, 8));
    pool_free(&pool);
    return lease;
}

static bool leases_share_kernel(const Lease *a, const Lease *b)
{
    return strncmp(a->text, b->text, strcspn(a->text, "\n") + 1) == 0;
}

static const char *lease_host(Pool *pool, const Lease *lease)
{
    const char *line = strchr(lease->text, '\n');
    return line ? pool_strndup(pool, line + 1, strcspn(line + 1, "\n")) : "another host";
}

static double status_seconds(const struct stat *status)
{
    return (double)status->st_mtim.tv_sec + 1e-9 * (double)status->st_mtim.tv_nsec;
}

/* A lease file as one look finds it. */
typedef struct {
    int failure; /* an errno, or 0 */
    Lease lease;
    double touched_at;
} Sighting;

/* Opening the file makes NFS ask its server, where stat would answer from a cache. */
static Sighting lease_read(const FolderLock *lock)
{
    Pool pool = {0};
    Sighting seen = {0};
    struct stat status;
    int descriptor = descriptor_open(&pool, path_join(&pool, lock->path, LEASE_FILE), O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status) != 0 ||
        read(descriptor, seen.lease.text, sizeof seen.lease.text - 1) < 0)
        seen.failure = errno;
    else
        seen.touched_at = status_seconds(&status);
    pool_free(&pool);
    return seen;
}

static bool lease_is_ours(const FolderLock *lock)
{
    return strcmp(lease_read(lock).lease.text, lock->lease.text) == 0;
}

static void lease_remove(const FolderLock *lock)
{
    Pool pool = {0};
    unlink(path_join(&pool, lock->path, LEASE_FILE));
    pool_free(&pool);
}

/* Gives an errno, which is EEXIST if there is a lease already. */
static int lease_create(const FolderLock *lock)
{
    Pool pool = {0};
    size_t size = strlen(lock->lease.text);
    int descriptor = descriptor_open(&pool, path_join(&pool, lock->path, LEASE_FILE), O_WRONLY | O_CREAT | O_EXCL);
    int failure = descriptor < 0 || write(descriptor, lock->lease.text, size) < 0 ? errno : 0;
    pool_free(&pool);
    if (descriptor >= 0 && failure)
        lease_remove(lock);
    return failure;
}

static bool job_refuse(const FolderLock *lock, const Lease *holder, Error *error)
{
    Pool pool = {0};
    error_set(error, ERROR_INPUT, "another job is using %s%s; wait for it, or choose another output", lock->user_path,
              holder->text[0] ? pool_format(&pool, " (on %s)", lease_host(&pool, holder)) : "");
    pool_free(&pool);
    return false;
}

/* By the file system's clock, which may not be this host's. */
static double lease_age(int flock_file, const Sighting *seen)
{
    struct stat status;
    bool known = futimens(flock_file, NULL) == 0 && fstat(flock_file, &status) == 0;
    return known ? status_seconds(&status) - seen->touched_at : 0.0;
}

/* Its holder may only be suspended, and wake after this job has come and gone. A missing lease would tell it nothing.
 */
static bool lease_expire(const FolderLock *lock, const Lease *lease, Error *error)
{
    Pool pool = {0};
    size_t size = strlen(lease->text);
    int descriptor = descriptor_open(&pool, path_join(&pool, lock->path, EXPIRED_FILE), O_WRONLY | O_CREAT | O_APPEND);
    bool ok = (descriptor >= 0 && write(descriptor, lease->text, size) == (ssize_t)size) ||
              FAIL_RUN(error, "cannot write %s/" EXPIRED_FILE ": %s", lock->user_path, strerror(errno));
    pool_free(&pool);
    if (ok)
        lease_remove(lock);
    return ok;
}

static bool lease_has_expired(const FolderLock *lock)
{
    Pool pool = {0};
    Text leases;
    bool listed = file_read(&pool, path_join(&pool, lock->path, EXPIRED_FILE), GIB, &leases, &(Error){0}) &&
                  strstr(leases.bytes, lock->lease.text);
    pool_free(&pool);
    return listed;
}

/* Watches a lease until it is touched or replaced, which fails, or has expired or been given up. */
static bool lease_outwait(Log *log, const FolderLock *lock, int flock_file, Error *error)
{
    Pool pool = {0};
    Sighting first = lease_read(lock), seen = first;
    double began = clock_seconds();
    double patience = LEASE_SECONDS - fmax(0.0, lease_age(flock_file, &first));
    for (bool told = false; seen.failure != ENOENT && seen.touched_at == first.touched_at; seen = lease_read(lock)) {
        double waited = clock_seconds() - began;
        if (waited >= patience)
            break;
        if (!told && waited > 3 * HEARTBEAT_SECONDS) {
            log_notice(log, "a job on %s has %s and seems to have died; waiting %.0f s to be sure",
                       lease_host(&pool, &first.lease), lock->user_path, patience - waited);
            told = true;
        }
        usleep(POLL_MICROSECONDS);
    }
    pool_free(&pool);
    if (seen.failure == ENOENT)
        return true;
    if (seen.touched_at != first.touched_at)
        return job_refuse(lock, &seen.lease, error);
    return lease_expire(lock, &seen.lease, error);
}

static bool lease_take(Log *log, const FolderLock *lock, int flock_file, bool has_flock, Error *error)
{
    /* A holder on this kernel would still have the flock. */
    Sighting seen = lease_read(lock);
    if (has_flock && leases_share_kernel(&lock->lease, &seen.lease))
        lease_remove(lock);
    int failure = lease_create(lock);
    if (failure == EEXIST) {
        if (!lease_outwait(log, lock, flock_file, error))
            return false;
        failure = lease_create(lock);
        /* Of jobs that replace an expired lease at once, the last one wins, and the others find that out here. */
        sleep(HEARTBEAT_SECONDS);
    }
    if (failure && failure != EEXIST)
        return FAIL_RUN(error, "cannot write %s/" LEASE_FILE ": %s", lock->user_path, strerror(failure));
    seen = lease_read(lock);
    return strcmp(seen.lease.text, lock->lease.text) == 0 || job_refuse(lock, &seen.lease, error);
}

typedef struct {
    FolderLock lock;
    const char *file;
    pthread_t thread;
    sem_t stop;
} Heartbeat;

static void *heartbeat_run(void *untyped)
{
    Heartbeat *heartbeat = untyped;
    struct timespec until;
    do {
        if (lease_is_ours(&heartbeat->lock))
            utimensat(AT_FDCWD, heartbeat->file, NULL, 0);
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += HEARTBEAT_SECONDS;
    } while (sem_timedwait(&heartbeat->stop, &until) != 0);
    return NULL;
}

static void heartbeat_stop(void *untyped)
{
    Heartbeat *heartbeat = untyped;
    sem_post(&heartbeat->stop);
    pthread_join(heartbeat->thread, NULL);
    if (lease_is_ours(&heartbeat->lock))
        lease_remove(&heartbeat->lock);
}

static void heartbeat_start(Pool *pool, const FolderLock *lock)
{
    Heartbeat *heartbeat = POOL_NEW(pool, Heartbeat, 1);
    *heartbeat = (Heartbeat){.lock = *lock, .file = path_join(pool, lock->path, LEASE_FILE)};
    sem_init(&heartbeat->stop, 0, 0);
    ASSERT(pthread_create(&heartbeat->thread, NULL, heartbeat_run, heartbeat) == 0);
    pool_defer(pool, heartbeat_stop, heartbeat);
}

bool folder_lock(Pool *pool, Log *log, const char *folder, FolderLock *lock, Error *error)
{
    if (!folder_pin(pool, folder, lock, error))
        return false;
    int flock_file = descriptor_open(pool, path_join(pool, lock->path, FLOCK_FILE), O_RDWR | O_CREAT);
    if (flock_file < 0)
        return FAIL_INPUT(error, "cannot write in %s: %s", folder, strerror(errno));
    bool has_flock = flock(flock_file, LOCK_EX | LOCK_NB) == 0;
    if (!has_flock && errno == EWOULDBLOCK) {
        Sighting seen = lease_read(lock);
        return job_refuse(lock, &seen.lease, error);
    }
    lock->lease = lease_draw();
    if (!lease_take(log, lock, flock_file, has_flock, error))
        return false;
    lock->has_evicted = path_exists(path_join(pool, lock->path, EXPIRED_FILE));
    heartbeat_start(pool, lock);
    return true;
}

bool folder_lock_join(Pool *pool, const char *folder, const Lease *lease, FolderLock *lock, Error *error)
{
    /* NFS remembers for a while that a name was absent, unless one tries to create it. */
    if (path_is_absent(folder) && !folder_create(folder, error))
        return false;
    if (!folder_pin(pool, folder, lock, error))
        return false;
    lock->lease = *lease;
    return lease_is_ours(lock) ||
           FAIL_INPUT(error, "%s is another folder here than on rank 0; all ranks must share the output folder",
                      folder);
}

static bool takeover_report(const FolderLock *lock, Error *error)
{
    return FAIL_RUN(error, "another job has taken over %s, so this one stops and leaves it alone", lock->path);
}

bool folder_lock_check(const FolderLock *lock, Error *error)
{
    Sighting seen = lease_read(lock);
    if (seen.failure == ENOENT && lease_has_expired(lock))
        return takeover_report(lock, error);
    int failure = seen.failure == ENOENT ? lease_create(lock) : seen.failure;
    if (failure == ENOENT || failure == ESTALE)
        return FAIL_RUN(error, "%s has been removed", lock->user_path);
    if (failure && failure != EEXIST)
        return FAIL_RUN(error, "cannot keep %s/" LEASE_FILE ": %s", lock->path, strerror(failure));
    bool is_ours = seen.failure ? !failure : strcmp(seen.lease.text, lock->lease.text) == 0;
    return is_ours || takeover_report(lock, error);
}

const char *folder_lock_current_path(Pool *pool, const FolderLock *lock)
{
    const char *now = path_resolve(pool, lock->path);
    bool has_moved = strcmp(now, path_resolve(pool, lock->user_path)) != 0 && !strstr(now, "/proc/");
    return has_moved ? now : lock->user_path;
}

const char *folder_lock_rewrite_paths(Pool *pool, const FolderLock *lock, const char *text)
{
    const char *pinned = strstr(text, DESCRIPTORS);
    if (!pinned)
        return pool_format(pool, "%s", text);
    const char *rest = pinned + strlen(DESCRIPTORS);
    rest += strspn(rest, "0123456789");
    const char *name = folder_lock_current_path(pool, lock);
    rest += *rest == '/' && name[strlen(name) - 1] == '/';
    return pool_format(pool, "%.*s%s%s", (int)(pinned - text), text, name, folder_lock_rewrite_paths(pool, lock, rest));
}
