/* libevent's timers, set in seconds. */
#pragma once

#include <event2/event.h>
#include <math.h>

#include "core/base.h"

/* Makes the event fire after this long, in place of any time that it had. An EV_PERSIST event repeats. */
static inline void timer_set(struct event *timer, double seconds)
{
    struct timeval interval = {(time_t)seconds, (suseconds_t)(fmod(seconds, 1.0) * 1e6)};
    ASSERT(event_add(timer, &interval) == 0);
}
