/* Memory that many requests share. Each reserves its part before it allocates, so that the process's resident memory
 * grows by no more than the quota. Any thread may call these. */
#pragma once

#include <pthread.h>

#include "core/base.h"

/* A reservation of up to this size may use the last eighth of a quota, so that large ones cannot shut it out. */
enum { QUOTA_SMALL_BYTES = 256 * KIB };

typedef struct {
    int64_t limit;     /* of all reservations together */
    int64_t max_freed; /* that malloc may keep for itself, beyond the limit */
    pthread_mutex_t mutex;
    int64_t reserved, freed;
} Quota;

/* The limit is a little less than `bytes`. */
Quota quota_create(int64_t bytes);

/* The most that one reservation may hold. */
int64_t quota_max_reservation(const Quota *quota);

int64_t quota_reserved(Quota *quota);

typedef enum {
    RESERVE_OK,
    RESERVE_BUSY,      /* others hold the room */
    RESERVE_TOO_LARGE, /* the reservation would be larger than any may be */
} ReserveStatus;

/* It starts as zeros with a quota, and holds the greater of `used` and `promised`. */
typedef struct {
    Quota *quota;
    int64_t used, guaranteed;
    _Atomic int64_t refused_bytes; /* what it would have come to, when it was last refused */
    _Atomic bool cancelled;        /* its owner has no more use for the work; see meter.h */
} Reservation;

/* Before allocating. */
MUST_CHECK ReserveStatus reservation_grow(Reservation *reservation, int64_t bytes);

/* Holds room for so many bytes beyond those in use, so that taking them later cannot fail. */
MUST_CHECK ReserveStatus reservation_guarantee(Reservation *reservation, int64_t bytes);

/* Gives back bytes that have been freed, and others that were taken but never allocated. */
void reservation_shrink(Reservation *reservation, int64_t freed, int64_t untouched);

/* Once all its memory has been freed. */
void reservation_close(Reservation *reservation);
