/* Posts callbacks (webhooks) from a thread of its own, so that no receiver can hold up the server. It retries with
 * exponential backoff, follows no redirect and uses no proxy. When its queue is full, the oldest callbacks are dropped.
 */
#pragma once

#include "core/io/file.h"
#include "core/log.h"

typedef struct CallbackSender CallbackSender;

typedef struct {
    int64_t delivered, dropped; /* counts of callbacks */
    int64_t pending_bytes;
} CallbackStats;

/* Freeing the pool abandons the callbacks that are still queued. */
CallbackSender *callback_sender_open(Pool *pool, Log log, int64_t max_pending_bytes);

/* Queues copies of the URL and the JSON. `tag` is one bit, by which the callback can be cancelled. */
void callback_sender_post(CallbackSender *sender, const char *url, Text json, unsigned tag);

/* Cancels the callbacks that have one of these tags. One that is in flight may still arrive. */
void callback_sender_cancel(CallbackSender *sender, unsigned tags);

CallbackStats callback_sender_stats(CallbackSender *sender);
