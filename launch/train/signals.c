/* The signal handlers only set flags, which the training loop polls after each step. */
#include "launch/train/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

#include "parallel/launcher.h"

/* A handler can reach nothing but a global. */
static atomic_bool stop_requested, save_requested;
static _Atomic pid_t launcher;

static void on_stop_signal(int signal)
{
    stop_requested = true;
}

/* A launcher that is ending a job sends SIGCONT, then SIGTERM and then SIGKILL, with equal pauses between. So a save
 * that starts at SIGCONT has twice the time. SIGCONT may also just continue a suspended job, so it stops nothing. */
static void on_sigcont(int signal, siginfo_t *info, void *context)
{
    if (info->si_pid == launcher)
        save_requested = true;
}

static void signal_catch(int signal, int flags)
{
    sigaction(signal, &(struct sigaction){.sa_handler = on_stop_signal, .sa_flags = SA_RESTART | flags}, NULL);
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
        sigaction(SIGCONT, &(struct sigaction){.sa_sigaction = on_sigcont, .sa_flags = SA_RESTART | SA_SIGINFO}, NULL);
    }
}

TrainRequest signals_poll_request(void)
{
    if (stop_requested)
        return TRAIN_REQUEST_STOP;
    return atomic_exchange(&save_requested, false) ? TRAIN_REQUEST_SAVE : TRAIN_REQUEST_NONE;
}
