#include "launch/serve/proofs/callback_sender.h"

#include <curl/curl.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "models/weights/hub/curl_handle.h"

enum {
    MAX_TRANSFERS = 16, /* each to another URL */
    MAX_ATTEMPTS = 10,
    TIMEOUT_SECONDS = 10,
    LONGEST_PAUSE_SECONDS = 30,
    NOTICE_SECONDS = 60,
    MAX_PARCELS = 4096,
};

typedef struct Parcel {
    struct Parcel *next;
    const char *url;
    Text json;
    unsigned kind;
    int attempts;
    double due;
    CURL *transfer; /* while it is on its way. Only the courier's thread may then free it */
    Pool pool;
} Parcel;

struct CallbackSender {
    Log log;
    int64_t most_bytes;
    CURLM *transfers;
    struct curl_slist *headers;
    pthread_t thread;

    pthread_mutex_t mutex; /* for the rest */
    Parcel *oldest;
    int64_t count;
    CallbackStats statistics;
    double next_notice;
    bool closing;
};

static void parcel_remove(CallbackSender *courier, Parcel **link)
{
    Parcel *parcel = *link;
    Pool pool = parcel->pool;
    *link = parcel->next;
    courier->count--;
    courier->statistics.pending_bytes -= parcel->json.size;
    pool_free(&pool);
}

static void parcel_drop(CallbackSender *courier, Parcel **link, const char *cause)
{
    courier->statistics.dropped++;
    if (clock_seconds() >= courier->next_notice) {
        courier->next_notice = clock_seconds() + NOTICE_SECONDS;
        log_notice(&courier->log, "a callback to %s was dropped (%lld so far): %s", (*link)->url,
                   (long long)courier->statistics.dropped, cause);
    }
    parcel_remove(courier, link);
}

static size_t reply_ignore(char *bytes, size_t size, size_t count, void *unused)
{
    return size * count;
}

static void transfer_start(CallbackSender *courier, Parcel *parcel)
{
    CURL *curl = parcel->transfer = curl_handle_open_direct(parcel->url, courier->headers, TIMEOUT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, parcel->json.bytes);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)parcel->json.size);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, reply_ignore);
    ASSERT(curl_multi_add_handle(courier->transfers, curl) == CURLM_OK);
}

static void transfer_close(CallbackSender *courier, Parcel *parcel)
{
    curl_multi_remove_handle(courier->transfers, parcel->transfer);
    curl_easy_cleanup(parcel->transfer);
    parcel->transfer = NULL;
}

static void transfer_conclude(CallbackSender *courier, CURL *curl, CURLcode result)
{
    Parcel **link = &courier->oldest;
    while ((*link)->transfer != curl)
        link = &(*link)->next;
    Parcel *parcel = *link;
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    transfer_close(courier, parcel);
    parcel->due = clock_seconds() + fmin(LONGEST_PAUSE_SECONDS, ldexp(1.0, parcel->attempts++));
    bool delivered = result == CURLE_OK && status < 400;
    courier->statistics.delivered += delivered;
    if (delivered || !parcel->kind)
        parcel_remove(courier, link);
    else if (parcel->attempts == MAX_ATTEMPTS)
        parcel_drop(courier, link,
                    result ? curl_easy_strerror(result) : pool_format(&parcel->pool, "status %ld", status));
}

static bool url_is_among(const char *url, const char *const *urls, int count)
{
    for (int i = 0; i < count; i++)
        if (strcmp(url, urls[i]) == 0)
            return true;
    return false;
}

/* Gives the seconds until another falls due. */
static double transfers_start(CallbackSender *courier)
{
    const char *busy[MAX_TRANSFERS];
    int count = 0;
    double now = clock_seconds();
    double pause = LONGEST_PAUSE_SECONDS;
    for (const Parcel *parcel = courier->oldest; parcel; parcel = parcel->next)
        if (parcel->transfer)
            busy[count++] = parcel->url;
    for (Parcel *parcel = courier->oldest; parcel && count < MAX_TRANSFERS; parcel = parcel->next) {
        if (parcel->due > now) {
            pause = fmin(pause, parcel->due - now);
        } else if (!url_is_among(parcel->url, busy, count)) {
            transfer_start(courier, parcel);
            busy[count++] = parcel->url;
        }
    }
    return pause;
}

static void *courier_run(void *context)
{
    CallbackSender *courier = context;
    for (int left = 0;;) {
        curl_multi_perform(courier->transfers, &left);
        pthread_mutex_lock(&courier->mutex);
        for (const CURLMsg *news; (news = curl_multi_info_read(courier->transfers, &left));)
            transfer_conclude(courier, news->easy_handle, news->data.result);
        double pause = transfers_start(courier);
        bool closing = courier->closing;
        pthread_mutex_unlock(&courier->mutex);
        if (closing)
            return NULL;
        curl_multi_poll(courier->transfers, NULL, 0, (int)ceil(pause * 1e3), NULL);
    }
}

static void courier_close(void *object)
{
    CallbackSender *courier = object;
    pthread_mutex_lock(&courier->mutex);
    courier->closing = true;
    pthread_mutex_unlock(&courier->mutex);
    curl_multi_wakeup(courier->transfers);
    pthread_join(courier->thread, NULL);
    while (courier->oldest) {
        if (courier->oldest->transfer)
            transfer_close(courier, courier->oldest);
        parcel_remove(courier, &courier->oldest);
    }
    curl_multi_cleanup(courier->transfers);
    curl_slist_free_all(courier->headers);
}

CallbackSender *callback_sender_open(Pool *pool, Log log, int64_t most_bytes)
{
    CallbackSender *courier = POOL_NEW(pool, CallbackSender, 1);
    ASSERT(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    *courier = (CallbackSender){
        .log = log,
        .most_bytes = most_bytes,
        .transfers = curl_multi_init(),
        .headers = curl_slist_append(curl_slist_append(NULL, "Content-Type: application/json"), "Expect:"),
        .mutex = PTHREAD_MUTEX_INITIALIZER};
    ASSERT(courier->transfers && courier->headers && pthread_create(&courier->thread, NULL, courier_run, courier) == 0);
    pool_defer(pool, courier_close, courier);
    return courier;
}

void callback_sender_post(CallbackSender *courier, const char *url, Text json, unsigned kind)
{
    Pool pool = {0};
    Parcel *parcel = POOL_NEW(&pool, Parcel, 1);
    *parcel = (Parcel){.url = pool_format(&pool, "%s", url), .kind = kind};
    parcel->json = (Text){pool_strndup(&pool, json.bytes, (size_t)json.size), json.size};
    parcel->pool = pool;
    pthread_mutex_lock(&courier->mutex);
    Parcel **link = &courier->oldest;
    while (*link)
        link = &(*link)->next;
    *link = parcel;
    courier->count++;
    courier->statistics.pending_bytes += json.size;
    for (link = &courier->oldest;
         *link && (courier->statistics.pending_bytes > courier->most_bytes || courier->count > MAX_PARCELS);) {
        if ((*link)->transfer)
            link = &(*link)->next;
        else
            parcel_drop(courier, link, "too much is unsent");
    }
    pthread_mutex_unlock(&courier->mutex);
    curl_multi_wakeup(courier->transfers);
}

void callback_sender_cancel(CallbackSender *courier, unsigned kinds)
{
    pthread_mutex_lock(&courier->mutex);
    for (Parcel **link = &courier->oldest; *link;) {
        (*link)->kind &= ~kinds;
        if ((*link)->kind || (*link)->transfer)
            link = &(*link)->next;
        else
            parcel_remove(courier, link);
    }
    pthread_mutex_unlock(&courier->mutex);
}

CallbackStats callback_sender_stats(CallbackSender *courier)
{
    pthread_mutex_lock(&courier->mutex);
    CallbackStats statistics = courier->statistics;
    pthread_mutex_unlock(&courier->mutex);
    return statistics;
}
