/* Work on a client's input, whose cost only doing it can show. While a thread runs under a meter, every allocation of
 * MINX's own code and of jansson is first taken from a reservation. If that is refused, or the reservation is
 * cancelled, the work is dropped where it stands, and all that it has allocated is freed.
 *
 * So metered work holds no lock and no resource but memory while it allocates, and resizes only what it has allocated
 * itself. Whatever it changes of older objects, its caller must be able to put back. */
#pragma once

#include <setjmp.h>

#include "core/memory/quota.h"

/* These three do nothing on a thread without a meter. */

/* For memory that another library takes from malloc by itself. */
void meter_charge(int64_t bytes);
void meter_refund(int64_t bytes);

/* For work that may go on for long without allocating. */
void meter_check_cancelled(void);

/* The rest is for programs that are linked with MINX_METERED_MALLOC. */

/* Before any thread starts. */
void meter_install(void);

/* Anything but RESERVE_OK means that the work was dropped. Otherwise what it has left allocated stays reserved. */
MUST_CHECK ReserveStatus meter_run(Reservation *reservation, void (*work)(void *context), void *context);

/* What a block from malloc is charged. */
int64_t meter_block_cost(void *block);

/* It takes from the reservation in steps and gives back in larger ones, so that few allocations need the lock. */
typedef struct {
    Reservation *reservation;
    int64_t live_bytes;     /* allocated, less what has been freed */
    int64_t peak_bytes;     /* that `live` has been since memory was last given back */
    int64_t reserved_bytes; /* from the reservation; at least `highest` */
    ReserveStatus status;
    jmp_buf abort_jump;
} MemoryMeter;

/* Makes it this thread's meter. Leaving gives back all that is not live. */
void meter_enter(MemoryMeter *meter);
void meter_leave(void);

/* Or NULL. */
MemoryMeter *meter_current(void);
