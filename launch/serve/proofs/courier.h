/* Posts callbacks from a thread of its own, so that no address can hold anything up. It follows no redirect, uses no
 * proxy, and keeps only so many bytes: when they are full, the oldest payloads make way. */
#pragma once

#include "core/file.h"
#include "core/log.h"

typedef struct Courier Courier;

typedef struct {
    int64_t delivered, dropped; /* payloads */
    int64_t pending_bytes;
} CourierStatistics;

/* Freeing the pool abandons what is unsent. */
Courier *courier_open(Pool *pool, Log log, int64_t most_bytes);

/* Copies both. `kind` is one bit, of the caller's choosing. */
void courier_send(Courier *courier, const char *url, Text json, unsigned kind);

/* Forgets the unsent payloads of some kinds. One that is on its way may still arrive. */
void courier_recall(Courier *courier, unsigned kinds);

CourierStatistics courier_statistics(Courier *courier);
