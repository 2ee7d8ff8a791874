/* Preloaded into a program, this makes faults happen at chosen calls and not at chosen times.
 *   DISK_HOLD=PATTERN  syncing such a file creates "held", and then waits until "released" exists
 *   DISK_FULL=PATTERN  syncing such a file fails for lack of space
 *   DISK_LOCKS=KIND    with "none" flock fails for lack of locks; with "local" it succeeds, as if on another host
 *   DISK_KILL_AT=N     the process gets SIGKILL just before its Nth sync, renaming or removal
 *   DISK_KILL_RANK=R   under mpirun, only that rank does */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

static long number_from_environment(const char *name)
{
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : 0;
}

static void call_count_and_maybe_kill(void)
{
    static atomic_long calls;
    if (++calls == number_from_environment("DISK_KILL_AT") &&
        number_from_environment("DISK_KILL_RANK") == number_from_environment("OMPI_COMM_WORLD_RANK"))
        kill(getpid(), SIGKILL);
}

static bool file_matches(int descriptor, const char *name)
{
    const char *pattern = getenv(name);
    char link[64];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return pattern && readlink(link, path, sizeof path - 1) > 0 && fnmatch(pattern, path, 0) == 0;
}

static void hold_until_released(void)
{
    FILE *held = fopen("held", "we");
    if (!held || fputs("held\n", held) < 0 || fclose(held) != 0)
        abort();
    while (access("released", F_OK) != 0)
        usleep(1000);
}

int fsync(int fd)
{
    call_count_and_maybe_kill();
    if (file_matches(fd, "DISK_HOLD"))
        hold_until_released();
    if (!file_matches(fd, "DISK_FULL"))
        return (int)syscall(SYS_fsync, fd);
    errno = ENOSPC;
    return -1;
}

int flock(int fd, int operation)
{
    const char *kind = getenv("DISK_LOCKS");
    if (!kind)
        return (int)syscall(SYS_flock, fd, operation);
    errno = ENOLCK;
    return strcmp(kind, "local") == 0 ? 0 : -1;
}

int rename(const char *old, const char *new)
{
    call_count_and_maybe_kill();
    return renameat(AT_FDCWD, old, AT_FDCWD, new);
}

int remove(const char *filename)
{
    call_count_and_maybe_kill();
    if (unlink(filename) == 0)
        return 0;
    return errno == EISDIR ? rmdir(filename) : -1;
}
