/* Locks a folder with flock and a lease file, which a heartbeat thread keeps fresh. */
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
#define PROC_FD_PREFIX "/proc/self/fd/"

enum { HEARTBEAT_SECONDS = 1, POLL_MICROSECONDS = 200000 };

static int descriptor_open(Pool *pool, const char *path, int flags)
{
    return descriptor_own(pool, open(path, flags | O_CLOEXEC, 0666));
}

/* Opens the folder and names it by its file descriptor, so that renaming it cannot redirect the job's writes. */
static bool folder_pin(Pool *pool, const char *folder, FolderLock *lock, Error *error)
{
    int descriptor = descriptor_open(pool, folder, O_RDONLY | O_DIRECTORY);
    if (descriptor < 0)
        return FAIL_INPUT(error, "cannot open %s: %s", folder, strerror(errno));
    const char *pinned = pool_format(pool, PROC_FD_PREFIX "%d", descriptor);
    *lock = (FolderLock){.user_path = folder, .path = path_exists(pinned) ? pinned : folder};
    return true;
}

static Lease lease_generate(void)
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

static double modified_seconds(const struct stat *status)
{
    return (double)status->st_mtim.tv_sec + 1e-9 * (double)status->st_mtim.tv_nsec;
}

/* What one read of the lease file found. */
typedef struct {
    int error_code; /* an errno, or 0 */
    Lease lease;
    double touched_at;
} LeaseState;

/* Opening the file makes NFS ask its server, where stat would answer from a cache. */
static LeaseState lease_read(const FolderLock *lock)
{
    Pool pool = {0};
    LeaseState state = {0};
    struct stat status;
    int descriptor = descriptor_open(&pool, path_join(&pool, lock->path, LEASE_FILE), O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status) != 0 ||
        read(descriptor, state.lease.text, sizeof state.lease.text - 1) < 0)
        state.error_code = errno;
    else
        state.touched_at = modified_seconds(&status);
    pool_free(&pool);
    return state;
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

/* Returns 0 or an errno, which is EEXIST if there is a lease already. */
static int lease_create(const FolderLock *lock)
{
    Pool pool = {0};
    size_t size = strlen(lock->lease.text);
    int descriptor = descriptor_open(&pool, path_join(&pool, lock->path, LEASE_FILE), O_WRONLY | O_CREAT | O_EXCL);
    int error_code = descriptor < 0 || write(descriptor, lock->lease.text, size) < 0 ? errno : 0;
    pool_free(&pool);
    if (descriptor >= 0 && error_code)
        lease_remove(lock);
    return error_code;
}

static bool fail_in_use(const FolderLock *lock, const Lease *holder, Error *error)
{
    Pool pool = {0};
    error_set(error, ERROR_INPUT, "another job is using %s%s; wait for it, or choose another output", lock->user_path,
              holder->text[0] ? pool_format(&pool, " (on %s)", lease_host(&pool, holder)) : "");
    pool_free(&pool);
    return false;
}

/* Returns the seconds since the lease was touched, by the file system's clock, which may differ from this host's. */
static double lease_age(int flock_file, const LeaseState *state)
{
    struct stat status;
    bool known = futimens(flock_file, NULL) == 0 && fstat(flock_file, &status) == 0;
    return known ? modified_seconds(&status) - state->touched_at : 0.0;
}

/* Lists a lease as expired, and removes it. Its holder may only be suspended, and wake after this job has come and
 * gone. A missing lease alone would tell it nothing. */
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

/* Waits until the lease is released or expires. Fails if it is touched or replaced, since its holder is then alive. */
static bool lease_wait(Log *log, const FolderLock *lock, int flock_file, Error *error)
{
    Pool pool = {0};
    LeaseState first = lease_read(lock);
    LeaseState state = first;
    double start_time = clock_seconds();
    double timeout = LEASE_SECONDS - fmax(0.0, lease_age(flock_file, &first));
    bool has_warned = false;
    while (state.error_code != ENOENT && state.touched_at == first.touched_at) {
        double waited = clock_seconds() - start_time;
        if (waited >= timeout)
            break;
        if (!has_warned && waited > 3 * HEARTBEAT_SECONDS) {
            log_notice(log, "a job on %s has %s and seems to have died; waiting %.0f s to be sure",
                       lease_host(&pool, &first.lease), lock->user_path, timeout - waited);
            has_warned = true;
        }
        usleep(POLL_MICROSECONDS);
        state = lease_read(lock);
    }
    pool_free(&pool);
    if (state.error_code == ENOENT)
        return true;
    if (state.touched_at != first.touched_at)
        return fail_in_use(lock, &state.lease, error);
    return lease_expire(lock, &state.lease, error);
}

static bool lease_acquire(Log *log, const FolderLock *lock, int flock_file, bool has_flock, Error *error)
{
    /* A holder on this kernel would still have the flock. */
    LeaseState state = lease_read(lock);
    if (has_flock && leases_share_kernel(&lock->lease, &state.lease))
        lease_remove(lock);
    int error_code = lease_create(lock);
    if (error_code == EEXIST) {
        if (!lease_wait(log, lock, flock_file, error))
            return false;
        error_code = lease_create(lock);
        /* If several jobs replace an expired lease at once, the last one wins, and the others find that out below. */
        sleep(HEARTBEAT_SECONDS);
    }
    if (error_code && error_code != EEXIST)
        return FAIL_RUN(error, "cannot write %s/" LEASE_FILE ": %s", lock->user_path, strerror(error_code));
    state = lease_read(lock);
    return strcmp(state.lease.text, lock->lease.text) == 0 || fail_in_use(lock, &state.lease, error);
}

typedef struct {
    FolderLock lock;
    const char *file;
    pthread_t thread;
    sem_t stop;
} Heartbeat;

static void *heartbeat_run(void *context)
{
    Heartbeat *heartbeat = context;
    struct timespec until;
    do {
        if (lease_is_ours(&heartbeat->lock))
            utimensat(AT_FDCWD, heartbeat->file, NULL, 0);
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += HEARTBEAT_SECONDS;
    } while (sem_timedwait(&heartbeat->stop, &until) != 0);
    return NULL;
}

static void heartbeat_stop(void *context)
{
    Heartbeat *heartbeat = context;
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
        LeaseState state = lease_read(lock);
        return fail_in_use(lock, &state.lease, error);
    }
    lock->lease = lease_generate();
    if (!lease_acquire(log, lock, flock_file, has_flock, error))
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

static bool fail_taken_over(const FolderLock *lock, Error *error)
{
    return FAIL_RUN(error, "another job has taken over %s, so this one stops and leaves it alone", lock->path);
}

bool folder_lock_check(const FolderLock *lock, Error *error)
{
    LeaseState state = lease_read(lock);
    if (state.error_code == ENOENT && lease_has_expired(lock))
        return fail_taken_over(lock, error);
    int error_code = state.error_code == ENOENT ? lease_create(lock) : state.error_code;
    if (error_code == ENOENT || error_code == ESTALE)
        return FAIL_RUN(error, "%s has been removed", lock->user_path);
    if (error_code && error_code != EEXIST)
        return FAIL_RUN(error, "cannot keep %s/" LEASE_FILE ": %s", lock->path, strerror(error_code));
    bool is_ours = state.error_code ? !error_code : strcmp(state.lease.text, lock->lease.text) == 0;
    return is_ours || fail_taken_over(lock, error);
}

const char *folder_lock_current_path(Pool *pool, const FolderLock *lock)
{
    const char *now = path_resolve(pool, lock->path);
    bool has_moved = strcmp(now, path_resolve(pool, lock->user_path)) != 0 && !strstr(now, "/proc/");
    return has_moved ? now : lock->user_path;
}

const char *folder_lock_rewrite_paths(Pool *pool, const FolderLock *lock, const char *text)
{
    const char *pinned = strstr(text, PROC_FD_PREFIX);
    if (!pinned)
        return pool_format(pool, "%s", text);
    const char *rest = pinned + strlen(PROC_FD_PREFIX);
    rest += strspn(rest, "0123456789");
    const char *name = folder_lock_current_path(pool, lock);
    if (*rest == '/' && name[strlen(name) - 1] == '/')
        rest++;
    return pool_format(pool, "%.*s%s%s", (int)(pinned - text), text, name, folder_lock_rewrite_paths(pool, lock, rest));
}
