/* Starts the child with posix_spawn, which unlike fork is safe beside MPI and CUDA. */
#include "models/training/rewards/child_process.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/log.h"

#define EXIT_GRACE_SECONDS 2.0

/* With these, a child that uses MPI would try to join the job as this rank. */
#define LAUNCHER_VARIABLES "@(OMPI|OPAL|ORTE|PRTE|PMI|PMIX)_*"

/* Python holds back what it prints to a pipe, and few scripts flush. */
static char **environment_create(Pool *pool)
{
    char **variables = NULL;
    int count = 0;
    for (char **variable = environ; *variable; variable++)
        if (fnmatch(LAUNCHER_VARIABLES, *variable, FNM_EXTMATCH) != 0 &&
            !text_starts_with(text_of(*variable), "PYTHONUNBUFFERED="))
            POOL_APPEND(pool, variables, count, *variable);
    POOL_APPEND(pool, variables, count, pool_format(pool, "PYTHONUNBUFFERED=1"));
    POOL_APPEND(pool, variables, count, NULL);
    return variables;
}

/* The child gets a process group of its own, so that Ctrl-C reaches only the run. Returns an error number. */
static int spawn(Pool *pool, const char *const *arguments, const char *directory, int input, int output, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawn_file_actions_addchdir_np(&actions, directory);

    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

    int status =
        posix_spawnp(pid, arguments[0], &actions, &attributes, (char *const *)arguments, environment_create(pool));
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

/* When one end of a pipe closes, Linux sends the other end's owner a signal of our choice. This process holds both ends
 * of the lifeline, so even its death by SIGKILL kills the child's whole group. PR_SET_PDEATHSIG would need a fork, and
 * would spare the programs that a script starts. */
static bool lifeline_attach(const int lifeline[2], pid_t group)
{
    for (int i = 0; i < 2; i++)
        if (fcntl(lifeline[i], F_SETOWN, -group) != 0 || fcntl(lifeline[i], F_SETSIG, SIGKILL) != 0 ||
            fcntl(lifeline[i], F_SETFL, O_ASYNC) != 0)
            return false;
    return true;
}

const char *child_process_ending(Pool *pool, const ChildProcess *child, double seconds)
{
    double deadline = clock_seconds() + seconds;
    for (;;) {
        /* The child is not reaped yet, so that its id cannot pass to another process. */
        siginfo_t info = {0};
        if (waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0)
            return "ended";
        if (info.si_pid && info.si_code == CLD_EXITED)
            return pool_format(pool, "exited with status %d", info.si_status);
        if (info.si_pid)
            return pool_format(pool, "was ended by signal %d (%s)", info.si_status, strsignal(info.si_status));
        if (clock_seconds() >= deadline)
            return NULL;
        usleep(2000);
    }
}

static void child_stop(void *untyped)
{
    const ChildProcess *child = untyped;
    Pool pool = {0};
    close(child->input);
    child_process_ending(&pool, child, EXIT_GRACE_SECONDS);
    kill(-child->pid, SIGKILL);
    waitpid(child->pid, NULL, 0);
    pool_free(&pool);
}

static bool start_fail(const char *program, const char *directory, int number, Error *error)
{
    const char *remedy = "";
    if (!path_is_folder(directory))
        remedy = "; there is no such folder";
    else if (number == EACCES)
        remedy = "; make it executable with chmod +x";
    else if (number == ENOEXEC)
        remedy = "; begin it with a line such as #!/usr/bin/env python3";
    else if (number == ENOENT && !strchr(program, '/'))
        remedy = "; a name without a slash is looked for on PATH, and each argument is an item of the list";
    else if (number == ENOENT)
        remedy = "; check its path, and the interpreter in its #! line, which must not end in a carriage return";
    return FAIL_INPUT(error, "cannot start %s in %s: %s%s", program, directory, strerror(number), remedy);
}

bool child_process_start(Pool *pool, const char *const *arguments, const char *directory, ChildProcess **child,
                         Error *error)
{
    int input[2] = {-1, -1}, output[2] = {-1, -1}, lifeline[2] = {-1, -1};
    pid_t pid = 0;
    bool has_pipes = pipe2(input, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0 && pipe2(lifeline, O_CLOEXEC) == 0;
    int status = has_pipes ? spawn(pool, arguments, directory, input[0], output[1], &pid) : errno;
    /* While the reading end of the input stays open here, no write can raise SIGPIPE. */
    descriptor_own(pool, input[0]);
    descriptor_own(pool, output[0]);
    descriptor_own(pool, lifeline[0]);
    descriptor_own(pool, lifeline[1]);
    if (output[1] >= 0)
        close(output[1]);
    if (status != 0) {
        descriptor_own(pool, input[1]);
        return start_fail(arguments[0], directory, status, error);
    }

    *child = POOL_NEW(pool, ChildProcess, 1);
    **child = (ChildProcess){pid, input[1], output[0]};
    pool_defer(pool, child_stop, *child);
    return (lifeline_attach(lifeline, pid) && fcntl(input[1], F_SETFL, O_NONBLOCK) == 0 &&
            fcntl(output[0], F_SETFL, O_NONBLOCK) == 0) ||
           start_fail(arguments[0], directory, errno, error);
}
