#include "launch/serve/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "parallel/launcher.h"

static const int stopping[] = {SIGTERM, SIGINT, SIGUSR1};

/* A handler can reach nothing but a global. */
static struct {
    int pipe[2];
    pid_t launcher;
} heard;

void signals_raise(ShutdownReason meaning)
{
    int interrupted = errno;
    /* If the pipe is full, it has been said often enough. */
    (void)!write(heard.pipe[1], &(char){(char)meaning}, 1);
    errno = interrupted;
}

static void signal_note(int number, siginfo_t *sender, void *context)
{
    signals_raise(number == SIGTERM && sender->si_pid == heard.launcher ? SHUTDOWN_BY_LAUNCHER : SHUTDOWN_REQUESTED);
}

void signals_install(bool leads)
{
    struct sigaction noting = {.sa_sigaction = signal_note, .sa_flags = SA_SIGINFO | SA_RESTART};
    heard.launcher = launcher_local_rank().size ? launcher_pid() : -1;
    ASSERT(!leads || pipe2(heard.pipe, O_CLOEXEC | O_NONBLOCK) == 0);
    for (int i = 0; i < COUNT_OF(stopping); i++)
        sigaction(stopping[i], leads ? &noting : &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    signal(SIGPIPE, SIG_IGN);
}

int signals_descriptor(void)
{
    return heard.pipe[0];
}

ShutdownReason signals_next(void)
{
    char meaning = 0;
    ASSERT(read(heard.pipe[0], &meaning, 1) == 1);
    return (ShutdownReason)meaning;
}

void signals_restore(void)
{
    for (int i = 0; i < COUNT_OF(stopping); i++)
        signal(stopping[i], SIG_DFL);
}
