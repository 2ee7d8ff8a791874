/* The HTTP server: libmicrohttpd, driven by libevent's loop. This part keeps the connections within their number and
 * their deadlines, and line.h has the requests. Only the event loop's thread may call these. */
#pragma once

#include <event2/event.h>
#include <microhttpd.h>

#include "core/memory/pool.h"

enum {
    MAX_HEADER_BYTES = 64 * KIB,
    /* With the library's buffers, and a call that needs no reservation. */
    CONNECTION_BYTES = MAX_HEADER_BYTES + 24 * KIB,
};

#define HTTP_ABORT_GRACE_SECONDS 0.5 /* for the last errors to go out, before the process is killed */

typedef struct HttpServer HttpServer;

typedef struct HttpConnection {
    HttpServer *http;
    struct MHD_Connection *mhd;
    int socket;
    struct event *deadline, *hang_up;
    struct HttpResponse *response; /* from a request's head until its answer has gone out */
    double active_since;           /* it opened, a request began, or an answer went out */
    bool admitted;                 /* its request has one of the places for work, and is not closed to let others in */
    bool suspended, dropped;
    struct HttpConnection *next, **link;
} HttpConnection;

typedef struct {
    /* For a request's head, before any of its body is read. It must open a line. */
    void (*on_request)(void *context, HttpConnection *connection, const char *method, const char *path);
    void *context;
    double timeout; /* for a whole request to arrive, and for a client to take any of what is sent to it */
    int64_t max_connections;
    int64_t max_lingering; /* sockets of refused uploads, beside those */
} HttpServerConfig;

/* Free the pool once no line is open. That closes all connections. */
HttpServer *http_server_open(Pool *pool, struct event_base *loop, int socket, HttpServerConfig plan);

/* Fails every open line, and gives clients only a moment more to read. */
void http_server_abort(HttpServer *http, const char *cause);

/* Makes every open line's `news` active. */
void http_server_wake_all(const HttpServer *http);

struct timeval timeval_from_seconds(double seconds);

/* The rest is for line.c. */

/* False if all places for work are taken. The other connections are kept for refusals and for /health. */
MUST_CHECK bool connection_admit(HttpConnection *connection);

/* Whether new clients may have to wait, so that no connection should be kept alive. */
bool connection_limit_reached(const HttpConnection *connection);

/* Starts the client's time afresh. */
void connection_reset_timeout(HttpConnection *connection);

/* From a callback of the library's, when it is the client that waits. It may still hang up. */
void connection_suspend(HttpConnection *connection);
void connection_resume(HttpConnection *connection);

/* Before an answer that leaves the request's body unread. */
void connection_linger(const HttpConnection *connection);
