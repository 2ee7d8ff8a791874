/* A memory quota that a server's requests share. Each request reserves its part before it allocates, so the process's
 * resident memory grows by no more than the quota. All functions are thread-safe. */
#pragma once

#include <pthread.h>

#include "core/base.h"

/* A reservation of up to this size may use the last eighth of a quota, so that large ones cannot shut it out. */
enum { QUOTA_SMALL_BYTES = 256 * KIB };

typedef struct {
    int64_t limit;     /* for all reservations together */
    int64_t max_freed; /* how much freed memory malloc may keep resident, on top of the limit */
    pthread_mutex_t mutex;
    int64_t reserved;
    int64_t freed; /* since malloc last returned memory to the system */
} Quota;

/* Divides `bytes` between the limit and `max_freed`, so the limit is a little less. */
Quota quota_create(int64_t bytes);

/* Returns the most that one reservation may hold. */
int64_t quota_max_reservation(const Quota *quota);

int64_t quota_reserved(Quota *quota);

typedef enum {
    RESERVE_OK,
    RESERVE_BUSY,      /* other requests hold the memory for now */
    RESERVE_TOO_LARGE, /* the reservation would exceed quota_max_reservation */
} ReserveStatus;

/* One request's part of a quota. It starts zeroed but for `quota`, and holds the greater of `used` and `guaranteed`. */
typedef struct {
    Quota *quota;
    int64_t used, guaranteed;
    _Atomic int64_t refused_bytes; /* the total that it asked for when it was last refused */
    _Atomic bool cancelled;        /* the request is gone, so its work should stop; see meter.h */
} Reservation;

/* Reserves bytes that the caller is about to allocate. */
MUST_CHECK ReserveStatus reservation_grow(Reservation *reservation, int64_t bytes);

/* Holds so many bytes beyond those in use, so that growing by them later cannot fail. */
MUST_CHECK ReserveStatus reservation_guarantee(Reservation *reservation, int64_t bytes);

/* Returns bytes to the quota: those that were freed, and those that were reserved but never allocated. */
void reservation_shrink(Reservation *reservation, int64_t freed, int64_t untouched);

/* Returns everything to the quota. Call it once the request's memory has been freed. */
void reservation_close(Reservation *reservation);
