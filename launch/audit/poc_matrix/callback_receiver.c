#include "launch/audit/poc_matrix/callback_receiver.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/thread.h>
#include <netdb.h>
#include <pthread.h>
#include <string.h>

#include "core/number.h"

enum { MAX_CALLBACK_BYTES = 16 * MIB };

struct CallbackReceiver {
    const char *url;
    struct event_base *loop;
    struct evhttp *http;
    pthread_t thread;

    pthread_mutex_t mutex; /* for the rest */
    SampleFilter wishes[SCHEME_COUNT];
    json_t *samples[SCHEME_COUNT];
};

static void artifacts_keep(json_t *sample, SampleFilter wish, const json_t *callback)
{
    const char *hash = json_string_value(json_object_get(callback, "block_hash"));
    size_t index = 0;
    json_t *artifact = NULL;
    if (!hash || !wish.block_hash || strcmp(hash, wish.block_hash) != 0)
        return;
    json_array_foreach (json_object_get(callback, "artifacts"), index, artifact)
        if ((int64_t)json_array_size(sample) < wish.count &&
            json_integer_value(json_object_get(artifact, "nonce")) >= wish.least_nonce)
            json_array_append_new(sample, json_deep_copy(artifact));
}

static void inbox_on_request(struct evhttp_request *request, void *context)
{
    CallbackReceiver *inbox = context;
    struct evbuffer *body = evhttp_request_get_input_buffer(request);
    json_t *callback = json_loadb((char *)evbuffer_pullup(body, -1), evbuffer_get_length(body), 0, NULL);
    pthread_mutex_lock(&inbox->mutex);
    for (int scheme = 0; scheme < SCHEME_COUNT; scheme++)
        artifacts_keep(inbox->samples[scheme], inbox->wishes[scheme], callback);
    pthread_mutex_unlock(&inbox->mutex);
    evhttp_send_reply(request, callback ? HTTP_OK : HTTP_BADREQUEST, NULL, NULL);
    json_decref(callback);
}

static void *inbox_run(void *context)
{
    const CallbackReceiver *inbox = context;
    event_base_loop(inbox->loop, EVLOOP_NO_EXIT_ON_EMPTY);
    return NULL;
}

static void inbox_close(void *object)
{
    CallbackReceiver *inbox = object;
    if (inbox->url) {
        event_base_loopexit(inbox->loop, NULL);
        pthread_join(inbox->thread, NULL);
    }
    evhttp_free(inbox->http);
    event_base_free(inbox->loop);
    for (int scheme = 0; scheme < SCHEME_COUNT; scheme++)
        json_decref(inbox->samples[scheme]);
}

bool callback_receiver_open(Pool *pool, const char *address, CallbackReceiver **opened, Error *error)
{
    const char *colon = strrchr(address, ':');
    int64_t port = 0;
    if (!colon || colon == address || !number_parse_integer(colon + 1, &port) || port < 0 || port > UINT16_MAX)
        return FAIL_INPUT(error, "--listen must be HOST:PORT, not '%s'", address);
    const char *host = pool_strndup(pool, address, (size_t)(colon - address));
    CallbackReceiver *inbox = *opened = POOL_NEW(pool, CallbackReceiver, 1);
    ASSERT(evthread_use_pthreads() == 0);
    *inbox = (CallbackReceiver){.loop = event_base_new(), .mutex = PTHREAD_MUTEX_INITIALIZER};
    ASSERT(inbox->loop && (inbox->http = evhttp_new(inbox->loop)));
    pool_defer(pool, inbox_close, inbox);
    struct evhttp_bound_socket *bound = evhttp_bind_socket_with_handle(inbox->http, host, (uint16_t)port);
    struct sockaddr_storage own;
    socklen_t size = sizeof own;
    char service[NI_MAXSERV];
    if (!bound || getsockname(evhttp_bound_socket_get_fd(bound), (struct sockaddr *)&own, &size) != 0 ||
        getnameinfo((struct sockaddr *)&own, size, NULL, 0, service, sizeof service, NI_NUMERICSERV) != 0)
        return FAIL_INPUT(
            error, "cannot listen at %s; give --listen a name or IPv4 address of this host, and a free port", address);
    evhttp_set_max_body_size(inbox->http, MAX_CALLBACK_BYTES);
    evhttp_set_gencb(inbox->http, inbox_on_request, inbox);
    ASSERT(pthread_create(&inbox->thread, NULL, inbox_run, inbox) == 0);
    inbox->url = pool_format(pool, "http://%s:%s", host, service);
    return true;
}

const char *callback_receiver_url(const CallbackReceiver *inbox)
{
    return inbox->url;
}

void callback_receiver_reset(CallbackReceiver *inbox, ProofScheme scheme, SampleFilter wish)
{
    pthread_mutex_lock(&inbox->mutex);
    inbox->wishes[scheme] = wish;
    json_decref(inbox->samples[scheme]);
    inbox->samples[scheme] = json_array();
    pthread_mutex_unlock(&inbox->mutex);
}

json_t *callback_receiver_sample(CallbackReceiver *inbox, ProofScheme scheme)
{
    pthread_mutex_lock(&inbox->mutex);
    const json_t *sample = inbox->samples[scheme];
    json_t *copy = (int64_t)json_array_size(sample) == inbox->wishes[scheme].count ? json_deep_copy(sample) : NULL;
    pthread_mutex_unlock(&inbox->mutex);
    return copy;
}
