/* A client's TCP connection: admission control, the client timeout, disconnects, and eviction of idle keep-alive
 * connections. Only the event loop's thread may call these functions. */
#pragma once

#include <event2/event.h>
#include <microhttpd.h>
#include <sys/queue.h>

#include "core/base.h"

enum {
    MAX_HEADER_BYTES = 64 * KIB,
    /* The memory of one connection: libmicrohttpd's buffers, and a request that has reserved nothing yet. */
    CONNECTION_BYTES = MAX_HEADER_BYTES + 24 * KIB,
};

typedef struct HttpServer HttpServer;
typedef struct HttpRequest HttpRequest;

typedef struct HttpConnection {
    HttpServer *server;
    struct MHD_Connection *mhd;
    int socket;
    struct event *timeout_event, *disconnect_event;
    HttpRequest *request; /* from its headers until its response has been sent; otherwise NULL */
    double last_active;   /* when the connection opened, or a request began or ended */
    bool admitted;        /* see connection_admit */
    bool suspended;       /* libmicrohttpd ignores it until there is something to send */
    bool dropped;         /* we have shut the socket down */
    LIST_ENTRY(HttpConnection) link;
} HttpConnection;

HttpConnection *connection_open(HttpServer *server, struct MHD_Connection *mhd);
void connection_close(HttpConnection *connection);

void connection_begin_request(HttpConnection *connection);
void connection_end_request(HttpConnection *connection);

/* Admits the connection's request for work, which protects it from eviction. Returns false if too many are admitted:
 * the remaining connections are kept for error responses and for /health. */
MUST_CHECK bool connection_admit(HttpConnection *connection);

/* Whether new clients have to wait, in which case no connection should be kept alive. */
bool connection_limit_reached(const HttpServer *server);

/* Closes idle connections, if clients are waiting to be accepted. */
void connections_evict_idle(HttpServer *server);

/* Gives the client the whole timeout again. */
void connection_reset_timeout(HttpConnection *connection);

/* Stops the timeout while the client waits for us. A disconnect is still noticed. Only a callback from libmicrohttpd
 * may call this. */
void connection_suspend(HttpConnection *connection);

/* Does nothing unless the connection is suspended. */
void connection_resume(HttpConnection *connection);

/* Arranges a lingering close, before a response that leaves the request's body unread. */
void connection_linger(const HttpConnection *connection);
