/* Signals that ask training to save and stop. */
#pragma once

#include "models/training/trainer.h"

/* From now on SIGUSR1 is remembered, and a reader that closes our output does not end the process. */
void signals_begin(void);

/* Once there is work to lose: SIGTERM, SIGHUP and Ctrl-C are remembered too. A second Ctrl-C ends the process. */
void signals_save_on_stop(void);

/* A request to stop lasts. One to save is given once. */
TrainRequest signals_poll_request(void);
