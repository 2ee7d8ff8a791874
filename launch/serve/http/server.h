/* The HTTP server: libmicrohttpd, driven by libevent's loop. It accepts connections and passes each request's headers
 * to `on_request`. Only the event loop's thread may call these functions. */
#pragma once

#include <event2/event.h>
#include <microhttpd.h>

#include "core/memory/pool.h"
#include "launch/serve/http/connection.h"
#include "launch/serve/http/lingering_close.h"

/* How long the last errors have to reach their clients, before the process is killed. */
#define HTTP_ABORT_GRACE_SECONDS 0.5

typedef struct {
    /* Runs when a request's headers have arrived, before any of its body is read. It must call request_open. */
    void (*on_request)(void *context, HttpConnection *connection, const char *method, const char *path);
    void *context;
    double timeout; /* seconds for a whole request to arrive, and for a client to read any of its response */
    int64_t max_connections;
    int64_t max_lingering; /* sockets of rejected uploads, in addition to the connections */
} HttpServerConfig;

struct HttpServer {
    HttpServerConfig config;
    struct event_base *loop;
    struct MHD_Daemon *daemon;
    int listener;
    struct event *socket_event;   /* runs libmicrohttpd when one of its sockets is ready */
    struct event *run_timer;      /* runs it when it has work that no socket announces */
    struct event *eviction_timer; /* closes idle connections while the server is at its limit */
    LingeringSockets *lingering;
    LIST_HEAD(, HttpConnection) connections;
    int64_t connection_count, admitted_count;
};

/* Serves on a listening socket. Freeing the pool closes all connections, and is allowed only once no request is open.
 */
HttpServer *http_server_open(Pool *pool, struct event_base *loop, int socket, HttpServerConfig config);

/* Fails every open request with 503, and gives clients only HTTP_ABORT_GRACE_SECONDS more to read. */
void http_server_abort(HttpServer *server, const char *message);

/* Runs the handler of every open request again, after a change that any of them may be waiting for. */
void http_server_wake_all(const HttpServer *server);
