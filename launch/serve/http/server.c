#include "launch/serve/http/server.h"

#include <fcntl.h>
#include <strings.h>

#include "core/log.h"
#include "launch/serve/http/request_body.h"
#include "launch/serve/http/timer.h"

/* How often idle connections are looked for while the server is at its limit. */
#define EVICTION_SECONDS 0.02

/* A client that is set up for a proxy sends the whole URL, which RFC 9112 requires every server to accept. */
static const char *target_path(const char *target)
{
    static const char scheme[] = "http://";
    if (strncasecmp(target, scheme, strlen(scheme)) == 0)
        return strchrnul(target + strlen(scheme), '/');
    return target;
}

static void http_on_headers(const HttpServer *server, HttpConnection *connection, const char *method,
                            const char *target)
{
    connection_begin_request(connection);
    server->config.on_request(server->config.context, connection, method, target_path(target));

    /* A response that is sent before the body has been read closes the connection. That is worth it only to be spared
     * an upload. */
    HttpRequest *request = connection->request;
    if (request->response.status && request_has_body(request)) {
        connection_linger(connection);
        response_start(&request->response);
    }
}

static void http_on_body_end(HttpConnection *connection)
{
    HttpRequest *request = connection->request;
    if (!request->body.is_complete)
        request_wake(request);
    request->body.is_complete = true;
    if (request->response.status || request->response.is_streaming)
        response_start(&request->response);
    else
        connection_suspend(connection);
}

/* Every request enters here. libmicrohttpd calls this for its headers, for each piece of its body, and then whenever
 * the connection is resumed until a response has been queued. */
static enum MHD_Result http_on_request(void *server, struct MHD_Connection *mhd, const char *target, const char *method,
                                       const char *version, const char *bytes, size_t *size, void **state)
{
    HttpConnection *connection = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (connection->dropped)
        return MHD_NO;
    if (!*state) {
        *state = connection;
        http_on_headers(server, connection, method, target);
    } else if (*size) {
        request_body_append(connection->request, (Text){(char *)bytes, (int64_t)*size});
        *size = 0;
    } else {
        http_on_body_end(connection);
    }
    return MHD_YES;
}

/* The response has been sent, or the client has left. The request lives on until its work has stopped. */
static void http_on_request_end(void *server, struct MHD_Connection *mhd, void **state,
                                enum MHD_RequestTerminationCode code)
{
    HttpConnection *connection = *state;
    if (!connection)
        return;
    connection->request->response.connection = NULL;
    request_wake(connection->request);
    connection_end_request(connection);
}

static void http_on_connection(void *context, struct MHD_Connection *mhd, void **connection,
                               enum MHD_ConnectionNotificationCode code)
{
    HttpServer *server = context;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *connection = connection_open(server, mhd);
        if (connection_limit_reached(server))
            timer_set(server->eviction_timer, EVICTION_SECONDS);
    } else {
        connection_close(*connection);
        /* If libmicrohttpd has stopped accepting, it starts again at its next run. */
        timer_set(server->run_timer, 0.0);
    }
}

static void http_on_eviction_timer(evutil_socket_t unused, short what, void *context)
{
    HttpServer *server = context;
    if (!connection_limit_reached(server))
        return;
    timer_set(server->eviction_timer, EVICTION_SECONDS);
    connections_evict_idle(server);
}

/* Paths are not percent-decoded. Routes match them as they are spelt, and decode their own parameters. */
static size_t http_skip_unescape(void *unused, struct MHD_Connection *mhd, char *path)
{
    return strlen(path);
}

static void http_run(evutil_socket_t unused, short what, void *context)
{
    const HttpServer *server = context;
    MHD_UNSIGNED_LONG_LONG milliseconds = 0;
    MHD_run(server->daemon);
    /* libmicrohttpd is given no timeouts of its own, so one means only that it has more to do now. */
    if (MHD_get_timeout(server->daemon, &milliseconds) == MHD_YES)
        timer_set(server->run_timer, 0.0);
}

static struct MHD_Daemon *daemon_start(HttpServer *server)
{
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, server->listener},
        {MHD_OPTION_CONNECTION_LIMIT, server->config.max_connections},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, MAX_HEADER_BYTES},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)http_on_connection, server},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)http_on_request_end, server},
        {MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)http_skip_unescape},
        {MHD_OPTION_END},
    };
    return MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, http_on_request, server,
                            MHD_OPTION_ARRAY, options, MHD_OPTION_END);
}

static void http_server_close(void *object)
{
    HttpServer *server = object;
    event_free(server->socket_event);
    MHD_stop_daemon(server->daemon);
    event_free(server->run_timer);
    event_free(server->eviction_timer);
}

HttpServer *http_server_open(Pool *pool, struct event_base *loop, int socket, HttpServerConfig config)
{
    HttpServer *server = POOL_NEW(pool, HttpServer, 1);
    *server = (HttpServer){
        .config = config,
        .loop = loop,
        .listener = fcntl(socket, F_DUPFD_CLOEXEC, 0), /* libmicrohttpd closes it */
        .run_timer = evtimer_new(loop, http_run, server),
        .eviction_timer = evtimer_new(loop, http_on_eviction_timer, server),
        .lingering = lingering_open(pool, loop, config.max_lingering),
    };
    server->daemon = daemon_start(server);
    ASSERT(server->listener >= 0 && server->run_timer && server->eviction_timer && server->daemon);
    int epoll = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    server->socket_event = event_new(loop, epoll, EV_READ | EV_PERSIST, http_run, server);
    ASSERT(server->socket_event && event_add(server->socket_event, NULL) == 0);
    timer_set(server->run_timer, 0.0);
    pool_defer(pool, http_server_close, server);
    return server;
}

void http_server_abort(HttpServer *server, const char *message)
{
    server->config.timeout = HTTP_ABORT_GRACE_SECONDS;
    for (HttpConnection *each = LIST_FIRST(&server->connections); each; each = LIST_NEXT(each, link)) {
        if (each->request)
            response_send_error(&each->request->response, MHD_HTTP_SERVICE_UNAVAILABLE, message);
        connection_reset_timeout(each);
    }
    http_server_wake_all(server);
}

void http_server_wake_all(const HttpServer *server)
{
    for (const HttpConnection *each = LIST_FIRST(&server->connections); each; each = LIST_NEXT(each, link))
        if (each->request)
            request_wake(each->request);
}
