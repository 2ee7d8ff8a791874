#include "launch/serve/proofs/callback_sender.h"

#include <curl/curl.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "models/weights/hub/curl_handle.h"

enum {
    MAX_IN_FLIGHT = 16, /* each to a different URL */
    MAX_QUEUED = 4096,
    MAX_ATTEMPTS = 10,
    TIMEOUT_SECONDS = 10,
    MAX_BACKOFF_SECONDS = 30,
    LOG_INTERVAL_SECONDS = 60,
    FIRST_ERROR_STATUS = 400,
};

typedef struct Callback {
    struct Callback *next;
    const char *url;
    Text json;
    unsigned tag;
    bool is_cancelled;
    int attempts;
    double retry_time;
    CURL *transfer; /* set while it is in flight; only the sender's thread may then free the callback */
    Pool pool;      /* owns the callback itself */
} Callback;

struct CallbackSender {
    Log log;
    int64_t max_pending_bytes;
    CURLM *multi;
    struct curl_slist *headers;
    pthread_t thread;

    pthread_mutex_t mutex; /* guards the members below */
    Callback *oldest;
    int64_t count;
    CallbackStats stats;
    double next_log_time;
    bool closing;
};

static void callback_remove(CallbackSender *sender, Callback **link)
{
    Callback *callback = *link;
    Pool pool = callback->pool;
    *link = callback->next;
    sender->count--;
    sender->stats.pending_bytes -= callback->json.size;
    pool_free(&pool);
}

static void callback_drop(CallbackSender *sender, Callback **link, const char *cause)
{
    sender->stats.dropped++;
    if (clock_seconds() >= sender->next_log_time) {
        sender->next_log_time = clock_seconds() + LOG_INTERVAL_SECONDS;
        log_notice(&sender->log, "a callback to %s was dropped (%lld so far): %s", (*link)->url,
                   (long long)sender->stats.dropped, cause);
    }
    callback_remove(sender, link);
}

static size_t response_discard(char *bytes, size_t size, size_t count, void *unused)
{
    return size * count;
}

static void transfer_start(CallbackSender *sender, Callback *callback)
{
    CURL *curl = curl_handle_open_direct(callback->url, sender->headers, TIMEOUT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, callback->json.bytes);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)callback->json.size);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, response_discard);
    ASSERT(curl_multi_add_handle(sender->multi, curl) == CURLM_OK);
    callback->transfer = curl;
}

static void transfer_close(CallbackSender *sender, Callback *callback)
{
    curl_multi_remove_handle(sender->multi, callback->transfer);
    curl_easy_cleanup(callback->transfer);
    callback->transfer = NULL;
}

/* Removes the transfer's callback, or schedules its next attempt. */
static void transfer_finish(CallbackSender *sender, CURL *curl, CURLcode result)
{
    Callback **link = &sender->oldest;
    while ((*link)->transfer != curl)
        link = &(*link)->next;
    Callback *callback = *link;
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    transfer_close(sender, callback);
    callback->retry_time = clock_seconds() + fmin(MAX_BACKOFF_SECONDS, ldexp(1.0, callback->attempts));
    callback->attempts++;
    if (result == CURLE_OK && status < FIRST_ERROR_STATUS) {
        sender->stats.delivered++;
        callback_remove(sender, link);
    } else if (callback->is_cancelled) {
        callback_remove(sender, link);
    } else if (callback->attempts == MAX_ATTEMPTS) {
        const char *cause = result ? curl_easy_strerror(result) : pool_format(&callback->pool, "status %ld", status);
        callback_drop(sender, link, cause);
    }
}

static void transfers_collect(CallbackSender *sender)
{
    while (true) {
        int remaining = 0;
        const CURLMsg *message = curl_multi_info_read(sender->multi, &remaining);
        if (!message)
            return;
        transfer_finish(sender, message->easy_handle, message->data.result);
    }
}

/* Starts the callbacks that are due, one at a time for each URL. Returns the seconds until the next retry. */
static double transfers_start(CallbackSender *sender)
{
    const char *urls[MAX_IN_FLIGHT];
    StringList busy = {.items = urls};
    double now = clock_seconds();
    double wait = MAX_BACKOFF_SECONDS;
    for (const Callback *callback = sender->oldest; callback; callback = callback->next)
        if (callback->transfer)
            busy.items[busy.count++] = callback->url;
    for (Callback *callback = sender->oldest; callback && busy.count < MAX_IN_FLIGHT; callback = callback->next) {
        if (callback->retry_time > now) {
            wait = fmin(wait, callback->retry_time - now);
        } else if (!string_list_contains(busy, callback->url)) {
            transfer_start(sender, callback);
            busy.items[busy.count++] = callback->url;
        }
    }
    return wait;
}

static void *sender_run(void *context)
{
    CallbackSender *sender = context;
    while (true) {
        int running = 0;
        curl_multi_perform(sender->multi, &running);
        pthread_mutex_lock(&sender->mutex);
        transfers_collect(sender);
        double wait = transfers_start(sender);
        bool closing = sender->closing;
        pthread_mutex_unlock(&sender->mutex);
        if (closing)
            return NULL;
        curl_multi_poll(sender->multi, NULL, 0, (int)ceil(wait * 1e3), NULL);
    }
}

static void sender_close(void *object)
{
    CallbackSender *sender = object;
    pthread_mutex_lock(&sender->mutex);
    sender->closing = true;
    pthread_mutex_unlock(&sender->mutex);
    curl_multi_wakeup(sender->multi);
    pthread_join(sender->thread, NULL);
    while (sender->oldest) {
        if (sender->oldest->transfer)
            transfer_close(sender, sender->oldest);
        callback_remove(sender, &sender->oldest);
    }
    curl_multi_cleanup(sender->multi);
    curl_slist_free_all(sender->headers);
}

CallbackSender *callback_sender_open(Pool *pool, Log log, int64_t max_pending_bytes)
{
    ASSERT(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    /* The empty header stops libcurl from waiting for "100 Continue". */
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    headers = curl_slist_append(headers, "Expect:");
    CallbackSender *sender = POOL_NEW(pool, CallbackSender, 1);
    *sender = (CallbackSender){
        .log = log,
        .max_pending_bytes = max_pending_bytes,
        .multi = curl_multi_init(),
        .headers = headers,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    ASSERT(sender->multi && sender->headers);
    ASSERT(pthread_create(&sender->thread, NULL, sender_run, sender) == 0);
    pool_defer(pool, sender_close, sender);
    return sender;
}

static bool queue_overflows(const CallbackSender *sender)
{
    return sender->stats.pending_bytes > sender->max_pending_bytes || sender->count > MAX_QUEUED;
}

/* Drops the oldest callbacks that are not in flight, until the queue is within its limits. */
static void queue_trim(CallbackSender *sender)
{
    Callback **link = &sender->oldest;
    while (*link && queue_overflows(sender)) {
        if ((*link)->transfer)
            link = &(*link)->next;
        else
            callback_drop(sender, link, "too much is unsent");
    }
}

void callback_sender_post(CallbackSender *sender, const char *url, Text json, unsigned tag)
{
    Pool pool = {0};
    Callback *callback = POOL_NEW(&pool, Callback, 1);
    callback->url = pool_format(&pool, "%s", url);
    callback->json = text_copy(&pool, json);
    callback->tag = tag;
    callback->pool = pool;

    pthread_mutex_lock(&sender->mutex);
    Callback **link = &sender->oldest;
    while (*link)
        link = &(*link)->next;
    *link = callback;
    sender->count++;
    sender->stats.pending_bytes += json.size;
    queue_trim(sender);
    pthread_mutex_unlock(&sender->mutex);
    curl_multi_wakeup(sender->multi);
}

void callback_sender_cancel(CallbackSender *sender, unsigned tags)
{
    pthread_mutex_lock(&sender->mutex);
    Callback **link = &sender->oldest;
    while (*link) {
        Callback *callback = *link;
        if (callback->tag & tags)
            callback->is_cancelled = true;
        if (callback->is_cancelled && !callback->transfer)
            callback_remove(sender, link);
        else
            link = &callback->next;
    }
    pthread_mutex_unlock(&sender->mutex);
}

CallbackStats callback_sender_stats(CallbackSender *sender)
{
    pthread_mutex_lock(&sender->mutex);
    CallbackStats stats = sender->stats;
    pthread_mutex_unlock(&sender->mutex);
    return stats;
}
