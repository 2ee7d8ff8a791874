#include "launch/serve/http/connection.h"

#include <linux/tcp.h>
#include <poll.h>
#include <stdlib.h>

#include "core/log.h"
#include "launch/serve/http/request.h"
#include "launch/serve/http/server.h"
#include "launch/serve/http/timer.h"

/* While other clients wait: how long a connection may be idle, and how long a new one has to send its first byte. */
#define IDLE_SECONDS 0.1
#define FIRST_BYTE_SECONDS 1.0

/* One connection in this many is never admitted for work. */
enum { SPARE_CONNECTION_RATIO = 8 };

static bool socket_poll(int socket, short events)
{
    return poll(&(struct pollfd){socket, events}, 1, 0) == 1;
}

void connection_reset_timeout(HttpConnection *connection)
{
    timer_set(connection->timeout_event, connection->server->config.timeout);
}

void connection_suspend(HttpConnection *connection)
{
    event_del(connection->timeout_event);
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
    timer_set(connection->server->run_timer, 0.0);
}

void connection_linger(const HttpConnection *connection)
{
    const HttpServer *server = connection->server;
    lingering_add(server->lingering, connection->socket, server->config.timeout);
}

/* libmicrohttpd then finds the socket shut down, and closes the connection. */
static void connection_drop(HttpConnection *connection)
{
    connection->dropped = true;
    shutdown(connection->socket, SHUT_RDWR);
    connection_resume(connection);
}

static void connection_on_timeout(evutil_socket_t unused, short what, void *connection)
{
    connection_drop(connection);
}

/* libmicrohttpd does not watch a suspended connection, and misses a disconnect that comes with the last bytes. */
static void connection_on_readable(evutil_socket_t socket, short what, void *context)
{
    HttpConnection *connection = context;
    bool awaits_response = connection->request && !connection->request->response.status;
    if (awaits_response && socket_poll(socket, POLLRDHUP))
        connection_drop(connection);
}

HttpConnection *connection_open(HttpServer *server, struct MHD_Connection *mhd)
{
    HttpConnection *connection = malloc(sizeof *connection);
    ASSERT(connection);
    int socket = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    *connection = (HttpConnection){
        .server = server,
        .mhd = mhd,
        .socket = socket,
        .timeout_event = evtimer_new(server->loop, connection_on_timeout, connection),
        .disconnect_event =
            event_new(server->loop, socket, EV_READ | EV_ET | EV_PERSIST, connection_on_readable, connection),
        .last_active = clock_seconds(),
    };
    ASSERT(connection->timeout_event && connection->disconnect_event);
    LIST_INSERT_HEAD(&server->connections, connection, link);
    server->connection_count++;
    connection_reset_timeout(connection);
    return connection;
}

void connection_close(HttpConnection *connection)
{
    LIST_REMOVE(connection, link);
    connection->server->connection_count--;
    event_free(connection->timeout_event);
    event_free(connection->disconnect_event);
    free(connection);
}

void connection_begin_request(HttpConnection *connection)
{
    connection->last_active = clock_seconds();
    event_add(connection->disconnect_event, NULL);
}

void connection_end_request(HttpConnection *connection)
{
    if (connection->admitted)
        connection->server->admitted_count--;
    connection->admitted = false;
    connection->request = NULL;
    connection->last_active = clock_seconds();
    event_del(connection->disconnect_event);
    connection_reset_timeout(connection);
}

bool connection_admit(HttpConnection *connection)
{
    HttpServer *server = connection->server;
    int64_t spare = server->config.max_connections / SPARE_CONNECTION_RATIO;
    if (server->admitted_count >= server->config.max_connections - spare)
        return false;
    connection->admitted = true;
    server->admitted_count++;
    return true;
}

bool connection_limit_reached(const HttpServer *server)
{
    return server->connection_count >= server->config.max_connections;
}

static bool socket_has_unread(int socket)
{
    char byte = 0;
    return recv(socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

/* The kernel's clock includes the time in the backlog, so silent clients cannot each hold up the queue in turn. */
static bool socket_awaits_first_byte(int socket)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
    return !info.tcpi_bytes_received && info.tcpi_last_data_recv < FIRST_BYTE_SECONDS * 1e3;
}

static bool connection_is_idle(const HttpConnection *connection, double now)
{
    if (connection->admitted || now <= connection->last_active + IDLE_SECONDS)
        return false;
    /* A request that was not admitted has its response at once, so it is the client that stalls. */
    if (connection->request)
        return true;
    return !socket_has_unread(connection->socket) && !socket_awaits_first_byte(connection->socket);
}

void connections_evict_idle(HttpServer *server)
{
    if (!socket_poll(server->listener, POLLIN))
        return;
    double now = clock_seconds();
    for (HttpConnection *each = LIST_FIRST(&server->connections); each; each = LIST_NEXT(each, link))
        if (connection_is_idle(each, now))
            connection_drop(each);
}
