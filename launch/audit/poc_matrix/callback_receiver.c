#include "launch/audit/poc_matrix/callback_receiver.h"

#include <microhttpd.h>
#include <netdb.h>
#include <pthread.h>

#include "core/buffer.h"
#include "core/number.h"

enum { MAX_CALLBACK_BYTES = 16 * MIB };

struct CallbackReceiver {
    const char *url;
    struct MHD_Daemon *daemon;

    pthread_mutex_t mutex; /* guards the members below */
    SampleFilter filters[SCHEME_COUNT];
    json_t *samples[SCHEME_COUNT];
};

static void sample_extend(json_t *sample, SampleFilter filter, const json_t *callback)
{
    const char *hash = json_string_value(json_object_get(callback, "block_hash"));
    if (!hash || !filter.block_hash || strcmp(hash, filter.block_hash) != 0)
        return;
    size_t index = 0;
    json_t *artifact = NULL;
    json_array_foreach (json_object_get(callback, "artifacts"), index, artifact) {
        json_int_t nonce = json_integer_value(json_object_get(artifact, "nonce"));
        if ((int64_t)json_array_size(sample) < filter.count && nonce >= filter.min_nonce)
            json_array_append_new(sample, json_deep_copy(artifact));
    }
}

/* Returns the status for the response. */
static unsigned callback_handle(CallbackReceiver *receiver, const Buffer *body)
{
    json_t *callback = json_loadb(body->bytes, (size_t)body->size, 0, NULL);
    if (!callback)
        return MHD_HTTP_BAD_REQUEST;
    pthread_mutex_lock(&receiver->mutex);
    for (int scheme = 0; scheme < SCHEME_COUNT; scheme++)
        sample_extend(receiver->samples[scheme], receiver->filters[scheme], callback);
    pthread_mutex_unlock(&receiver->mutex);
    json_decref(callback);
    return MHD_HTTP_OK;
}

/* libmicrohttpd calls this for the headers, for each piece of the body, and at the body's end. */
static enum MHD_Result receiver_on_request(void *receiver, struct MHD_Connection *connection, const char *path,
                                           const char *method, const char *version, const char *bytes, size_t *size,
                                           void **state)
{
    Buffer *body = *state;
    if (!body) {
        *state = calloc(1, sizeof *body);
        return *state ? MHD_YES : MHD_NO;
    }
    if (*size) {
        buffer_append(body, (Text){(char *)bytes, (int64_t)*size});
        *size = 0;
        return body->size <= MAX_CALLBACK_BYTES ? MHD_YES : MHD_NO;
    }
    struct MHD_Response *response = MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT);
    enum MHD_Result result = MHD_queue_response(connection, callback_handle(receiver, body), response);
    MHD_destroy_response(response);
    return result;
}

static void receiver_on_request_end(void *unused, struct MHD_Connection *connection, void **state,
                                    enum MHD_RequestTerminationCode code)
{
    Buffer *body = *state;
    if (body)
        free(body->bytes);
    free(body);
}

/* Returns NULL if it cannot listen there. */
static struct MHD_Daemon *daemon_start(CallbackReceiver *receiver, const char *host, uint16_t port)
{
    struct addrinfo *found = NULL;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_family = AF_INET}, &found) != 0)
        return NULL;
    struct sockaddr_in address = *(const struct sockaddr_in *)found->ai_addr;
    address.sin_port = htons(port);
    freeaddrinfo(found);
    return MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD, port, NULL, NULL, receiver_on_request, receiver,
                            MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_NOTIFY_COMPLETED, receiver_on_request_end, NULL,
                            MHD_OPTION_END);
}

static void receiver_close(void *object)
{
    CallbackReceiver *receiver = object;
    MHD_stop_daemon(receiver->daemon);
    for (int scheme = 0; scheme < SCHEME_COUNT; scheme++)
        json_decref(receiver->samples[scheme]);
}

bool callback_receiver_open(Pool *pool, const char *address, CallbackReceiver **opened, Error *error)
{
    const char *colon = strrchr(address, ':');
    int64_t port = 0;
    if (!colon || colon == address || !number_parse_integer(colon + 1, &port) || port < 0 || port > UINT16_MAX)
        return FAIL_INPUT(error, "--listen must be HOST:PORT, not '%s'", address);
    const char *host = pool_strndup(pool, address, (size_t)(colon - address));
    CallbackReceiver *receiver = POOL_NEW(pool, CallbackReceiver, 1);
    *receiver = (CallbackReceiver){.mutex = PTHREAD_MUTEX_INITIALIZER};
    receiver->daemon = daemon_start(receiver, host, (uint16_t)port);
    if (!receiver->daemon)
        return FAIL_INPUT(
            error, "cannot listen at %s; give --listen a name or IPv4 address of this host, and a free port", address);
    pool_defer(pool, receiver_close, receiver);
    int bound_port = MHD_get_daemon_info(receiver->daemon, MHD_DAEMON_INFO_BIND_PORT)->port;
    receiver->url = pool_format(pool, "http://%s:%d", host, bound_port);
    *opened = receiver;
    return true;
}

const char *callback_receiver_url(const CallbackReceiver *receiver)
{
    return receiver->url;
}

void callback_receiver_reset(CallbackReceiver *receiver, ProofScheme scheme, SampleFilter filter)
{
    pthread_mutex_lock(&receiver->mutex);
    receiver->filters[scheme] = filter;
    json_decref(receiver->samples[scheme]);
    receiver->samples[scheme] = json_array();
    pthread_mutex_unlock(&receiver->mutex);
}

json_t *callback_receiver_sample(CallbackReceiver *receiver, ProofScheme scheme)
{
    pthread_mutex_lock(&receiver->mutex);
    const json_t *sample = receiver->samples[scheme];
    bool is_complete = (int64_t)json_array_size(sample) == receiver->filters[scheme].count;
    json_t *copy = is_complete ? json_deep_copy(sample) : NULL;
    pthread_mutex_unlock(&receiver->mutex);
    return copy;
}
