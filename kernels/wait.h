/* The host's one way of waiting for a device. It is inline, since the CUDA module needs it too. */
#pragma once

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "core/log.h"
#include "kernels/backend.h"

/* Polls until the event is reached. A device that hangs past the timeout ends the process. */
static inline void backend_wait_event(Backend *backend, Event event)
{
    double start = clock_seconds();
    while (!backend->event_reached(backend, event)) {
        if (clock_seconds() - start > backend->timeout_seconds) {
            fprintf(stderr, "minx: the %s device has not answered for %g s\n", backend->device_name,
                    backend->timeout_seconds);
            _exit(ERROR_FAILED);
        }
        sched_yield();
    }
}
