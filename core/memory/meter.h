/* Memory accounting for work on a client's input, such as parsing, rendering a chat template or tokenizing, whose cost
 * is not known ahead. While a thread runs under a meter, every allocation by MINX's own code and by jansson is first
 * charged to a reservation. If that is refused, or the reservation is cancelled, the work is aborted by longjmp and all
 * that it has allocated is freed.
 *
 * So metered work holds no lock and no resource but memory while it allocates, and reallocates only its own blocks. If
 * it changes older objects, its caller must be able to restore them. */
#pragma once

#include <setjmp.h>

#include "core/memory/quota.h"

/* Accounts for memory that another library allocates by itself. Without a meter, these do nothing. */
void meter_charge(int64_t bytes);
void meter_refund(int64_t bytes);

/* Aborts cancelled work. Call it in loops that may run long without allocating. Without a meter, it does nothing. */
void meter_check_cancelled(void);

/* The rest is for programs that are linked with MINX_METERED_MALLOC. */

/* Routes jansson's allocations through the meter. Call it before any thread starts. */
void meter_install(void);

/* Runs `work` under a meter. With RESERVE_OK, what it left allocated stays reserved. Any other result means that it was
 * aborted. */
MUST_CHECK ReserveStatus meter_run(Reservation *reservation, void (*work)(void *context), void *context);

/* Returns what a block from malloc is charged, with malloc's overhead. */
int64_t meter_block_cost(void *block);

/* A meter grows its reservation in steps and shrinks it in larger ones, so that few allocations need the mutex. */
typedef struct {
    Reservation *reservation;
    int64_t live_bytes;     /* allocated and not freed */
    int64_t peak_bytes;     /* the most that was live since the reservation last shrank */
    int64_t reserved_bytes; /* at least `peak_bytes` */
    ReserveStatus status;
    jmp_buf abort_jump;
} MemoryMeter;

/* Makes it this thread's meter. */
void meter_enter(MemoryMeter *meter);

/* Ends metering on this thread, and shrinks the reservation to the live bytes. */
void meter_leave(void);

/* Returns this thread's meter, or NULL. */
MemoryMeter *meter_current(void);
