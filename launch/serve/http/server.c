#include "launch/serve/http/server.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <strings.h>

#include "core/log.h"
#include "launch/serve/http/lingering_close.h"
#include "launch/serve/http/response.h"

/* While other clients wait for a connection: how long one may be idle, how long a new client may take to send its first
 * byte, and how often that is checked. */
#define IDLE_SECONDS 0.1
#define FIRST_BYTE_SECONDS 1.0
#define CROWD_SECONDS 0.02

enum { SPARE_SHARE = 8 }; /* of the connections, which do no work */

struct HttpServer {
    HttpServerConfig plan;
    struct event_base *loop;
    struct MHD_Daemon *daemon;
    int listener;
    struct event *ready, *due, *crowded;
    LingeringSockets *lingering;
    HttpConnection *connections;
    int64_t count, admitted;
};

struct timeval timeval_from_seconds(double seconds)
{
    return (struct timeval){(time_t)seconds, (suseconds_t)(fmod(seconds, 1.0) * 1e6)};
}

static void timer_set(struct event *timer, double seconds)
{
    struct timeval interval = timeval_from_seconds(seconds);
    event_add(timer, &interval);
}

static bool socket_shows(int socket, short events)
{
    return poll(&(struct pollfd){socket, events}, 1, 0) == 1;
}

static bool socket_has_unread(int socket)
{
    return recv(socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

bool connection_admit(HttpConnection *connection)
{
    HttpServer *http = connection->http;
    connection->admitted = http->admitted < http->plan.max_connections - http->plan.max_connections / SPARE_SHARE;
    http->admitted += connection->admitted;
    return connection->admitted;
}

bool connection_limit_reached(const HttpConnection *connection)
{
    return connection->http->count >= connection->http->plan.max_connections;
}

void connection_reset_timeout(HttpConnection *connection)
{
    timer_set(connection->deadline, connection->http->plan.timeout);
}

void connection_suspend(HttpConnection *connection)
{
    event_del(connection->deadline);
    MHD_suspend_connection(connection->mhd);
    connection->suspended = true;
}

void connection_resume(HttpConnection *connection)
{
    if (!connection->suspended)
        return;
    connection->suspended = false;
    connection_reset_timeout(connection);
    MHD_resume_connection(connection->mhd);
    timer_set(connection->http->due, 0.0);
}

void connection_linger(const HttpConnection *connection)
{
    lingering_add(connection->http->lingering, connection->socket,
                  timeval_from_seconds(connection->http->plan.timeout));
}

/* The library then finds the socket closed, and ends the connection. */
static void connection_drop(HttpConnection *connection)
{
    connection->dropped = true;
    shutdown(connection->socket, SHUT_RDWR);
    connection_resume(connection);
}

static void connection_on_deadline(evutil_socket_t unused, short what, void *connection)
{
    connection_drop(connection);
}

/* The library does not watch a suspended connection, and misses a hang-up that comes with the last bytes. */
static void connection_on_input(evutil_socket_t socket, short what, void *context)
{
    HttpConnection *connection = context;
    if (connection->response && !connection->response->status && socket_shows(socket, POLLRDHUP))
        connection_drop(connection);
}

static HttpConnection *connection_open(HttpServer *http, struct MHD_Connection *library)
{
    HttpConnection *connection = malloc(sizeof *connection);
    int socket = MHD_get_connection_info(library, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    ASSERT(connection);
    *connection = (HttpConnection){
        .http = http,
        .mhd = library,
        .socket = socket,
        .deadline = evtimer_new(http->loop, connection_on_deadline, connection),
        .hang_up = event_new(http->loop, socket, EV_READ | EV_ET | EV_PERSIST, connection_on_input, connection),
        .active_since = clock_seconds(),
        .next = http->connections,
        .link = &http->connections,
    };
    ASSERT(connection->deadline && connection->hang_up);
    if (connection->next)
        connection->next->link = &connection->next;
    http->connections = connection;
    http->count++;
    connection_reset_timeout(connection);
    if (connection_limit_reached(connection))
        timer_set(http->crowded, CROWD_SECONDS);
    return connection;
}

static void connection_close(HttpConnection *connection)
{
    HttpServer *http = connection->http;
    if ((*connection->link = connection->next))
        connection->next->link = connection->link;
    http->count--;
    event_free(connection->deadline);
    event_free(connection->hang_up);
    free(connection);
    /* If the library has stopped accepting, it starts again at its next run. */
    timer_set(http->due, 0.0);
}

static void http_on_connection(void *http, struct MHD_Connection *library, void **connection,
                               enum MHD_ConnectionNotificationCode code)
{
    if (code == MHD_CONNECTION_NOTIFY_STARTED)
        *connection = connection_open(http, library);
    else
        connection_close(*connection);
}

/* The kernel's clock counts the time in the backlog too, so silent clients cannot each hold the queue up in turn. */
static bool socket_may_yet_begin(int socket)
{
    struct tcp_info info = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return !info.tcpi_bytes_received && info.tcpi_last_data_recv < FIRST_BYTE_SECONDS * 1e3;
}

static bool connection_is_idle(const HttpConnection *connection, double now)
{
    int socket = connection->socket;
    return !connection->admitted && now > connection->active_since + IDLE_SECONDS &&
           (connection->response || !(socket_has_unread(socket) || socket_may_yet_begin(socket)));
}

/* Idle connections make way for the clients that wait. */
static void http_on_crowd(evutil_socket_t unused, short what, void *context)
{
    HttpServer *http = context;
    if (http->count < http->plan.max_connections)
        return;
    timer_set(http->crowded, CROWD_SECONDS);
    if (!socket_shows(http->listener, POLLIN))
        return;
    double now = clock_seconds();
    for (HttpConnection *connection = http->connections; connection; connection = connection->next)
        if (connection_is_idle(connection, now))
            connection_drop(connection);
}

/* A client that is set up for a proxy sends the whole URL, which RFC 9112 has every server accept. */
static const char *target_path(const char *target)
{
    static const char scheme[] = "http://";
    return strncasecmp(target, scheme, strlen(scheme)) == 0 ? strchrnul(target + strlen(scheme), '/') : target;
}

/* The library calls this for a request's head, for each piece of its body, and then until it has an answer. */
static enum MHD_Result http_on_request(void *context, struct MHD_Connection *library, const char *target,
                                       const char *method, const char *version, const char *bytes, size_t *size,
                                       void **state)
{
    const HttpServer *http = context;
    HttpConnection *connection = MHD_get_connection_info(library, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (connection->dropped)
        return MHD_NO;
    if (!*state) {
        *state = connection;
        connection->active_since = clock_seconds();
        event_add(connection->hang_up, NULL);
        http->plan.on_request(http->plan.context, connection, method, target_path(target));
        line_on_head(connection->response);
    } else if (*size) {
        line_on_body(connection->response, (Text){(char *)bytes, (int64_t)*size});
        *size = 0;
    } else {
        line_on_arrival(connection->response);
    }
    return MHD_YES;
}

static void http_on_request_end(void *context, struct MHD_Connection *library, void **state,
                                enum MHD_RequestTerminationCode code)
{
    HttpServer *http = context;
    HttpConnection *connection = *state;
    if (!connection)
        return;
    line_on_end(connection->response);
    http->admitted -= connection->admitted;
    connection->admitted = false;
    connection->active_since = clock_seconds();
    event_del(connection->hang_up);
    connection_reset_timeout(connection);
}

/* Routes are matched as they are spelt, and decode what follows them themselves. */
static size_t path_keep(void *unused, struct MHD_Connection *library, char *path)
{
    return strlen(path);
}

static void http_run(evutil_socket_t unused, short what, void *context)
{
    const HttpServer *http = context;
    MHD_UNSIGNED_LONG_LONG milliseconds = 0;
    MHD_run(http->daemon);
    /* The library keeps no deadlines of its own, so this says only that it has more to do. */
    if (MHD_get_timeout(http->daemon, &milliseconds) == MHD_YES)
        timer_set(http->due, 0.0);
}

static void http_close(void *object)
{
    HttpServer *http = object;
    event_free(http->ready);
    MHD_stop_daemon(http->daemon);
    event_free(http->due);
    event_free(http->crowded);
}

HttpServer *http_server_open(Pool *pool, struct event_base *loop, int socket, HttpServerConfig plan)
{
    HttpServer *http = POOL_NEW(pool, HttpServer, 1);
    *http = (HttpServer){
        .plan = plan,
        .loop = loop,
        .listener = fcntl(socket, F_DUPFD_CLOEXEC, 0), /* the library closes it */
        .due = evtimer_new(loop, http_run, http),
        .crowded = evtimer_new(loop, http_on_crowd, http),
        .lingering = lingering_open(pool, loop, plan.max_lingering),
    };
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, http->listener},
        {MHD_OPTION_CONNECTION_LIMIT, plan.max_connections},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, MAX_HEADER_BYTES},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)http_on_connection, http},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)http_on_request_end, http},
        {MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)path_keep},
        {MHD_OPTION_END},
    };
    http->daemon = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, http_on_request, http,
                                    MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    ASSERT(http->listener >= 0 && http->due && http->crowded && http->daemon);
    int epoll = MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    http->ready = event_new(loop, epoll, EV_READ | EV_PERSIST, http_run, http);
    ASSERT(http->ready && event_add(http->ready, NULL) == 0);
    timer_set(http->due, 0.0);
    pool_defer(pool, http_close, http);
    return http;
}

void http_server_abort(HttpServer *http, const char *cause)
{
    http->plan.timeout = HTTP_ABORT_GRACE_SECONDS;
    for (HttpConnection *connection = http->connections; connection; connection = connection->next) {
        if (connection->response)
            response_send_error(connection->response, MHD_HTTP_SERVICE_UNAVAILABLE, cause);
        connection_reset_timeout(connection);
    }
    http_server_wake_all(http);
}

void http_server_wake_all(const HttpServer *http)
{
    for (const HttpConnection *connection = http->connections; connection; connection = connection->next)
        if (connection->response)
            event_active(connection->response->wake_event, 0, 0);
}
