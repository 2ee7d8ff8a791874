/* The HTTP server: libmicrohttpd, driven by libevent's loop. This part keeps the connections within their number and
 * their deadlines, and line.h has the requests. Only the event loop's thread may call these. */
#pragma once

#include <event2/event.h>
#include <microhttpd.h>

#include "core/pool.h"

enum {
    MOST_HEADER_BYTES = 64 * KIB,
    /* With the library's buffers, and a call that needs no reservation. */
    CONNECTION_BYTES = MOST_HEADER_BYTES + 24 * KIB,
};

#define HTTP_LAST_SECONDS 0.5 /* for the last errors to go out, before the process is killed */

typedef struct Http Http;

typedef struct Connection {
    Http *http;
    struct MHD_Connection *library;
    int socket;
    struct event *deadline, *hang_up;
    struct Line *line; /* from a request's head until its answer has gone out */
    double since;      /* it opened, a request began, or an answer went out */
    bool admitted;     /* its request has one of the places for work, and is not closed to let others in */
    bool suspended, dropped;
    struct Connection *next, **link;
} Connection;

typedef struct {
    /* For a request's head, before any of its body is read. It must open a line. */
    void (*on_request)(void *context, Connection *connection, const char *method, const char *path);
    void *context;
    double timeout; /* for a whole request to arrive, and for a client to take any of what is sent to it */
    int64_t most_connections;
    int64_t most_lingering; /* sockets of refused uploads, beside those */
} HttpPlan;

/* Free the pool once no line is open. That closes all connections. */
Http *http_open(Pool *pool, struct event_base *loop, int socket, HttpPlan plan);

/* Fails every open line, and gives clients only a moment more to read. */
void http_abort(Http *http, const char *cause);

/* Makes every open line's `news` active. */
void http_wake(const Http *http);

struct timeval interval_of(double seconds);

/* The rest is for line.c. */

/* False if all places for work are taken. The other connections are kept for refusals and for /health. */
MUST_CHECK bool connection_admit(Connection *connection);

/* Whether new clients may have to wait, so that no connection should be kept alive. */
bool connection_is_crowded(const Connection *connection);

/* Starts the client's time afresh. */
void connection_await_client(Connection *connection);

/* From a callback of the library's, when it is the client that waits. It may still hang up. */
void connection_suspend(Connection *connection);
void connection_resume(Connection *connection);

/* Before an answer that leaves the request's body unread. */
void connection_linger(const Connection *connection);
