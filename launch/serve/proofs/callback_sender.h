/* Posts callbacks from a thread of its own, so that no address can hold anything up. It follows no redirect, uses no
 * proxy, and keeps only so many bytes: when they are full, the oldest payloads make way. */
#pragma once

#include "core/io/file.h"
#include "core/log.h"

typedef struct CallbackSender CallbackSender;

typedef struct {
    int64_t delivered, dropped; /* payloads */
    int64_t pending_bytes;
} CallbackStats;

/* Freeing the pool abandons what is unsent. */
CallbackSender *callback_sender_open(Pool *pool, Log log, int64_t most_bytes);

/* Copies both. `kind` is one bit, of the caller's choosing. */
void callback_sender_post(CallbackSender *courier, const char *url, Text json, unsigned kind);

/* Forgets the unsent payloads of some kinds. One that is on its way may still arrive. */
void callback_sender_cancel(CallbackSender *courier, unsigned kinds);

CallbackStats callback_sender_stats(CallbackSender *courier);
