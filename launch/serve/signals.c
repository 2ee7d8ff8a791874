#include "launch/serve/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "parallel/launcher.h"

static const int shutdown_signals[] = {SIGTERM, SIGINT, SIGUSR1};

/* A signal handler can reach nothing but a global. */
static struct {
    int pipe[2];
    pid_t launcher; /* mpirun or its daemon; -1 if there is none */
} handler_state;

void signals_raise(ShutdownReason reason)
{
    int saved_errno = errno;
    char byte = (char)reason;
    /* The write fails only if the pipe is full, and then enough reasons are waiting. */
    (void)!write(handler_state.pipe[1], &byte, 1);
    errno = saved_errno;
}

static void signal_handle(int number, siginfo_t *sender, void *context)
{
    bool is_from_launcher = number == SIGTERM && sender->si_pid == handler_state.launcher;
    signals_raise(is_from_launcher ? SHUTDOWN_BY_LAUNCHER : SHUTDOWN_REQUESTED);
}

void signals_install(bool is_rank_zero)
{
    struct sigaction handle = {.sa_sigaction = signal_handle, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigaction ignore = {.sa_handler = SIG_IGN};
    handler_state.launcher = launcher_local_rank().size ? launcher_pid() : -1;
    if (is_rank_zero)
        ASSERT(pipe2(handler_state.pipe, O_CLOEXEC | O_NONBLOCK) == 0);
    for (int i = 0; i < COUNT_OF(shutdown_signals); i++)
        sigaction(shutdown_signals[i], is_rank_zero ? &handle : &ignore, NULL);
    signal(SIGPIPE, SIG_IGN);
}

int signals_descriptor(void)
{
    return handler_state.pipe[0];
}

ShutdownReason signals_next(void)
{
    char byte = 0;
    ASSERT(read(handler_state.pipe[0], &byte, 1) == 1);
    return (ShutdownReason)byte;
}

void signals_restore(void)
{
    for (int i = 0; i < COUNT_OF(shutdown_signals); i++)
        signal(shutdown_signals[i], SIG_DFL);
}
