/* The signals that ask training to save a checkpoint and stop, as on a preemption. */
#pragma once

#include "models/training/trainer.h"

/* From now on SIGUSR1 is remembered, and a reader that closes the program's output does not end the process. */
void signals_begin(void);

/* Call this once there is work to lose. From then on SIGTERM, SIGHUP and Ctrl-C are remembered too, and a second Ctrl-C
 * ends the process. */
void signals_save_on_stop(void);

/* A request to stop is returned by every later call, and a request to save by only one. */
TrainRequest signals_poll_request(void);
