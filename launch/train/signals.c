#include "launch/train/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

#include "parallel/launcher.h"

/* A handler can reach nothing but a global. */
static atomic_bool asked, warned;
static _Atomic pid_t launcher;

static void request_note(int signal)
{
    asked = true;
}

/* A launcher that is ending a job sends SIGCONT, then SIGTERM and then SIGKILL, with equal pauses between. So a save
 * that starts at the first has twice the time. The launcher may also just be continuing the job, which therefore goes
 * on. */
static void warning_note(int signal, siginfo_t *info, void *context)
{
    if (info->si_pid == launcher)
        warned = true;
}

static void signal_catch(int signal, int flags)
{
    sigaction(signal, &(struct sigaction){.sa_handler = request_note, .sa_flags = SA_RESTART | flags}, NULL);
}

/* nohup and background jobs are started with these ignored, and must keep it so. */
static void signal_catch_unless_ignored(int signal, int flags)
{
    struct sigaction current;
    if (sigaction(signal, NULL, &current) == 0 && current.sa_handler != SIG_IGN)
        signal_catch(signal, flags);
}

void signals_begin(void)
{
    signal_catch(SIGUSR1, 0);
    signal(SIGPIPE, SIG_IGN);
}

void signals_save_on_stop(void)
{
    signal_catch(SIGTERM, 0);
    signal_catch_unless_ignored(SIGHUP, 0);
    signal_catch_unless_ignored(SIGINT, (int)SA_RESETHAND);
    if (launcher_present()) {
        launcher = launcher_pid();
        sigaction(SIGCONT, &(struct sigaction){.sa_sigaction = warning_note, .sa_flags = SA_RESTART | SA_SIGINFO},
                  NULL);
    }
}

TrainRequest signals_poll_request(void)
{
    return asked ? TRAIN_REQUEST_STOP : atomic_exchange(&warned, false) ? TRAIN_REQUEST_SAVE : TRAIN_REQUEST_NONE;
}
