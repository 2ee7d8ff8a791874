/* Runs Open MPI's launcher, given as the arguments, so that a request to stop lets the ranks save.
 *
 * On SIGTERM, SIGINT or SIGHUP, that launcher kills its ranks within two seconds. So it runs with those blocked, and
 * gets SIGUSR1 in their place, which it passes on. */
#include <glob.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { STATUS_NOT_RUN = 127, STATUS_SIGNALLED = 128, MAX_STARTUP_SECONDS = 10 };

static const int stop_signals[] = {SIGTERM, SIGINT, SIGHUP};
static const int passed_signals[] = {SIGUSR1, SIGUSR2, SIGALRM, SIGCONT};

/* nohup and background jobs are started with some ignored, and must keep it so. */
static void signal_add_unless_ignored(sigset_t *set, int signal)
{
    struct sigaction current;
    if (sigaction(signal, NULL, &current) == 0 && current.sa_handler != SIG_IGN)
        sigaddset(set, signal);
}

static void launcher_exec(char **command, pid_t supervisor)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    for (size_t i = 0; i < sizeof stop_signals / sizeof *stop_signals; i++)
        sigaddset(&blocked, stop_signals[i]);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    /* Whoever kills mpirun means the job. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == supervisor) {
        execv(command[0], command);
        perror(command[0]);
    }
    _exit(STATUS_NOT_RUN);
}

/* Gives the signal for the launcher. The ranks catch SIGUSR1, and not SIGUSR2. */
static int signal_translate(int signal, bool *stopping)
{
    if (signal != SIGTERM && signal != SIGINT && signal != SIGHUP)
        return signal;
    bool repeated = *stopping;
    *stopping = true;
    if (signal == SIGINT && !repeated)
        fputs("mpirun: asking the ranks to stop; a second Ctrl-C ends them at once\n", stderr);
    return !repeated ? SIGUSR1 : signal == SIGINT ? SIGUSR2 : 0;
}

static bool launcher_has_children(pid_t launcher)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/children", (int)launcher);
    glob_t lists = {0};
    bool found = false;
    glob(pattern, 0, NULL, &lists);
    for (size_t i = 0; !found && i < lists.gl_pathc; i++) {
        FILE *list = fopen(lists.gl_pathv[i], "re");
        if (!list)
            continue;
        found = fgetc(list) != EOF;
        fclose(list);
    }
    globfree(&lists);
    return found;
}

/* The launcher drops a signal that comes before it has started a rank, and the job would then run on. */
static void ranks_await(pid_t launcher, time_t began)
{
    siginfo_t end = {0};
    while (time(NULL) - began < MAX_STARTUP_SECONDS && !launcher_has_children(launcher) &&
           waitid(P_PID, (id_t)launcher, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && !end.si_pid)
        usleep(10000);
}

static int launcher_await(pid_t launcher, const sigset_t *awaited)
{
    int status = 0;
    time_t began = time(NULL);
    for (bool stopping = false; waitpid(launcher, &status, WNOHANG) == 0;) {
        int signal = sigwaitinfo(awaited, NULL);
        if (signal <= 0 || signal == SIGCHLD)
            continue;
        ranks_await(launcher, began);
        kill(launcher, signal_translate(signal, &stopping));
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : STATUS_SIGNALLED + WTERMSIG(status);
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return STATUS_NOT_RUN;
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    for (size_t i = 0; i < sizeof stop_signals / sizeof *stop_signals; i++)
        signal_add_unless_ignored(&awaited, stop_signals[i]);
    for (size_t i = 0; i < sizeof passed_signals / sizeof *passed_signals; i++)
        sigaddset(&awaited, passed_signals[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited, NULL);

    pid_t supervisor = getpid();
    pid_t launcher = fork();
    if (launcher == 0)
        launcher_exec(argv + 1, supervisor);
    if (launcher > 0)
        return launcher_await(launcher, &awaited);
    perror("mpirun");
    return STATUS_NOT_RUN;
}
