/* Accounts for reservations against a quota, under one mutex. */
#include "core/memory/quota.h"

#include <malloc.h>

/* A sixteenth of the memory is for what malloc keeps, and an eighth of the limit only for small reservations. */
enum { FREED_DIVISOR = 16, SMALL_DIVISOR = 8 };

Quota quota_create(int64_t bytes)
{
    return (Quota){bytes - bytes / FREED_DIVISOR, bytes / FREED_DIVISOR, PTHREAD_MUTEX_INITIALIZER};
}

int64_t quota_max_reservation(const Quota *quota)
{
    return quota->limit - quota->limit / SMALL_DIVISOR;
}

int64_t quota_reserved(Quota *quota)
{
    pthread_mutex_lock(&quota->mutex);
    int64_t held = quota->reserved;
    pthread_mutex_unlock(&quota->mutex);
    return held;
}

/* malloc keeps freed memory until it is told to return it to the system. That happens with the mutex held, so that
 * nobody reserves memory that is still resident. */
static void freed_add(Quota *quota, int64_t bytes)
{
    quota->freed += bytes;
    if (quota->freed <= quota->max_freed)
        return;
    malloc_trim(0);
    quota->freed = 0;
}

/* The caller holds the mutex. */
static ReserveStatus reservation_set(Reservation *reservation, int64_t used, int64_t guaranteed)
{
    Quota *quota = reservation->quota;
    int64_t wanted = max_i64(used, guaranteed);
    int64_t growth = wanted - max_i64(reservation->used, reservation->guaranteed);
    int64_t limit = wanted > QUOTA_SMALL_BYTES ? quota_max_reservation(quota) : quota->limit;
    if (growth > 0 && quota->reserved + growth > limit) {
        reservation->refused_bytes = wanted;
        return wanted > quota_max_reservation(quota) ? RESERVE_TOO_LARGE : RESERVE_BUSY;
    }
    quota->reserved += growth;
    reservation->used = used;
    reservation->guaranteed = guaranteed;
    return RESERVE_OK;
}

/* Sizes come from clients, and their sums must not overflow. */
static int64_t bytes_clamp(int64_t bytes)
{
    return min_i64(bytes, INT64_MAX / 4);
}

ReserveStatus reservation_grow(Reservation *reservation, int64_t bytes)
{
    pthread_mutex_lock(&reservation->quota->mutex);
    ReserveStatus status =
        reservation_set(reservation, reservation->used + bytes_clamp(bytes), reservation->guaranteed);
    pthread_mutex_unlock(&reservation->quota->mutex);
    return status;
}

ReserveStatus reservation_guarantee(Reservation *reservation, int64_t bytes)
{
    pthread_mutex_lock(&reservation->quota->mutex);
    ReserveStatus status = reservation_set(reservation, reservation->used, reservation->used + bytes_clamp(bytes));
    pthread_mutex_unlock(&reservation->quota->mutex);
    return status;
}

void reservation_shrink(Reservation *reservation, int64_t freed, int64_t untouched)
{
    pthread_mutex_lock(&reservation->quota->mutex);
    freed_add(reservation->quota, freed);
    reservation_set(reservation, max_i64(0, reservation->used - freed - untouched), reservation->guaranteed);
    pthread_mutex_unlock(&reservation->quota->mutex);
}

void reservation_close(Reservation *reservation)
{
    pthread_mutex_lock(&reservation->quota->mutex);
    freed_add(reservation->quota, reservation->used);
    reservation_set(reservation, 0, 0);
    pthread_mutex_unlock(&reservation->quota->mutex);
}
