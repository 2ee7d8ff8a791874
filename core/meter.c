#include "core/meter.h"

enum { TAKEN_STEP = 4 * KIB, MOST_KEPT = 64 * KIB };

/* malloc has no argument through which to pass it. */
static _Thread_local Meter *current;

Meter *meter_current(void)
{
    return current;
}

void meter_enter(Meter *meter)
{
    ASSERT(!current);
    current = meter;
}

static void meter_settle(Meter *meter)
{
    if (meter->taken != meter->live)
        reservation_return(meter->reservation, meter->highest - meter->live, meter->taken - meter->highest);
    meter->taken = meter->highest = meter->live;
}

void meter_leave(void)
{
    meter_settle(current);
    current = NULL;
}

__attribute__((noreturn)) static void meter_escape(Meter *meter, Grant grant)
{
    meter->grant = grant;
    longjmp(meter->escape, 1);
}

void meter_poll(void)
{
    if (current && current->reservation->cancelled)
        meter_escape(current, GRANT_NOT_NOW);
}

void meter_charge(int64_t bytes)
{
    Meter *meter = current;
    if (!meter)
        return;
    meter_poll();
    if (meter->live + bytes > meter->taken) {
        int64_t more = round_up(meter->live + bytes - meter->taken, TAKEN_STEP);
        Grant grant = reservation_take(meter->reservation, more);
        if (grant != GRANT_GIVEN)
            meter_escape(meter, grant);
        meter->taken += more;
    }
    meter->live += bytes;
    meter->highest = max_i64(meter->highest, meter->live);
}

void meter_refund(int64_t bytes)
{
    Meter *meter = current;
    if (!meter)
        return;
    meter->live -= bytes;
    if (meter->highest - meter->live > MOST_KEPT)
        meter_settle(meter);
}
