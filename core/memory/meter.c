/* Charges allocations to the current thread's meter. */
#include "core/memory/meter.h"

enum { RESERVE_STEP = 4 * KIB, MAX_UNRETURNED = 64 * KIB };

/* This is thread-local because malloc has no argument through which to pass it. */
static _Thread_local MemoryMeter *current;

MemoryMeter *meter_current(void)
{
    return current;
}

void meter_enter(MemoryMeter *meter)
{
    ASSERT(!current);
    current = meter;
}

static void meter_shrink(MemoryMeter *meter)
{
    if (meter->reserved_bytes != meter->live_bytes)
        reservation_shrink(meter->reservation, meter->peak_bytes - meter->live_bytes,
                           meter->reserved_bytes - meter->peak_bytes);
    meter->reserved_bytes = meter->live_bytes;
    meter->peak_bytes = meter->live_bytes;
}

void meter_leave(void)
{
    meter_shrink(current);
    current = NULL;
}

__attribute__((noreturn)) static void meter_abort(MemoryMeter *meter, ReserveStatus status)
{
    meter->status = status;
    longjmp(meter->abort_jump, 1);
}

void meter_check_cancelled(void)
{
    if (current && current->reservation->cancelled)
        meter_abort(current, RESERVE_BUSY);
}

void meter_charge(int64_t bytes)
{
    MemoryMeter *meter = current;
    if (!meter)
        return;
    meter_check_cancelled();
    if (meter->live_bytes + bytes > meter->reserved_bytes) {
        int64_t more = round_up(meter->live_bytes + bytes - meter->reserved_bytes, RESERVE_STEP);
        ReserveStatus status = reservation_grow(meter->reservation, more);
        if (status != RESERVE_OK)
            meter_abort(meter, status);
        meter->reserved_bytes += more;
    }
    meter->live_bytes += bytes;
    meter->peak_bytes = max_i64(meter->peak_bytes, meter->live_bytes);
}

void meter_refund(int64_t bytes)
{
    MemoryMeter *meter = current;
    if (!meter)
        return;
    meter->live_bytes -= bytes;
    if (meter->peak_bytes - meter->live_bytes > MAX_UNRETURNED)
        meter_shrink(meter);
}
