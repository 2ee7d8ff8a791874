#include "launch/train/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

/* A handler can reach nothing but a global. */
static atomic_bool asked;

static void request_note(int signal)
{
    asked = true;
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
}

bool signals_ask_to_stop(void)
{
    return asked;
}
