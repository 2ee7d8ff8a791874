#include "launch/serve/http.h"

#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <math.h>
#include <strings.h>

#include "launch/serve/failure.h"

enum { MOST_UNSENT_BYTES = 256 * KIB };
#define LAST_SECONDS 0.5   /* for the last errors to go out, before mpirun kills the process */
#define RETRY_SECONDS 0.25 /* when there is no descriptor for a new connection */

struct Connection {
    Http *http;
    struct bufferevent *socket;
    struct evhttp_connection *libevent;
    struct event *deadline;
    struct evhttp_request *request; /* from its arrival until its answer has gone out */
    Line *line;
    bool streaming;
    Connection *next, **link;
};

struct Http {
    HttpPlan plan;
    struct evhttp *libevent;
    Connection *connections;
    /* By their sockets' descriptors. The entry of one that has closed is stale until the descriptor is used again. */
    Connection **table;
    int64_t table_size;
    Pool pool;
};

struct timeval interval_of(double seconds)
{
    return (struct timeval){(time_t)seconds, (suseconds_t)(fmod(seconds, 1.0) * 1e6)};
}

static void deadline_set(Connection *connection, double seconds)
{
    struct timeval interval = interval_of(seconds);
    event_add(connection->deadline, &interval);
}

static void line_close(Line *line, int status)
{
    line->connection->line = NULL;
    line->connection = NULL;
    line->status = status;
}

static void connection_on_close(struct evhttp_connection *libevent, void *context)
{
    Connection *connection = context;
    const HttpPlan *plan = &connection->http->plan;
    if (connection->line) {
        event_active(connection->line->news, 0, 0);
        line_close(connection->line, 0);
    }
    /* libevent disowns a request whose client left before the answer. */
    if (connection->request && !evhttp_request_get_connection(connection->request))
        evhttp_request_free(connection->request);
    if ((*connection->link = connection->next))
        connection->next->link = connection->link;
    event_free(connection->deadline);
    free(connection);
    plan->on_rest(plan->context);
}

static Connection **connection_entry(Http *http, struct bufferevent *socket)
{
    int descriptor = bufferevent_getfd(socket);
    ASSERT(descriptor >= 0);
    while (http->table_size <= descriptor)
        http->table = pool_grow(&http->pool, http->table, http->table_size++, sizeof(Connection *));
    return &http->table[descriptor];
}

/* libevent 2.1 tells of a connection only through its socket, whose callbacks it then gives the connection. This runs
 * right after, before anything is read. */
static void connection_adopt(Connection *connection)
{
    struct timeval timeout = interval_of(connection->http->plan.timeout);
    struct bufferevent *socket = connection->socket;
    bufferevent_getcb(socket, NULL, NULL, NULL, (void **)&connection->libevent);
    if (connection->libevent) {
        *connection_entry(connection->http, socket) = connection;
        evhttp_connection_set_closecb(connection->libevent, connection_on_close, connection);
        bufferevent_set_timeouts(socket, NULL, &timeout);
        bufferevent_setwatermark(socket, EV_READ, 0, MOST_BODY_BYTES + MOST_HEADER_BYTES);
        evbuffer_add_cb(bufferevent_get_output(socket), failure_replace_page, NULL);
        event_add(connection->deadline, &timeout);
    } else {
        connection_on_close(NULL, connection);
    }
    bufferevent_decref(socket);
}

static void connection_on_deadline(evutil_socket_t unused, short what, void *context)
{
    Connection *connection = context;
    if (connection->libevent)
        evhttp_connection_free(connection->libevent);
    else
        connection_adopt(connection);
}

static struct bufferevent *connection_create(struct event_base *loop, void *context)
{
    Http *http = context;
    Connection *connection = malloc(sizeof *connection);
    ASSERT(connection);
    *connection = (Connection){http, bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE),
                               .deadline = evtimer_new(loop, connection_on_deadline, connection),
                               .next = http->connections, .link = &http->connections};
    ASSERT(connection->socket && connection->deadline);
    if (connection->next)
        connection->next->link = &connection->next;
    http->connections = connection;
    bufferevent_incref(connection->socket);
    event_active(connection->deadline, 0, 0);
    return connection->socket;
}

static void connection_on_answered(struct evhttp_request *request, void *context)
{
    Connection *connection = context;
    const HttpPlan *plan = &connection->http->plan;
    connection->request = NULL;
    connection->streaming = false;
    deadline_set(connection, plan->timeout);
    plan->on_rest(plan->context);
}

/* Only reading shows that a client has hung up. What else it sends must wait, unparsed, for the answer. */
static void connection_watch(Connection *connection)
{
    bufferevent_data_cb on_written = NULL;
    bufferevent_event_cb on_event = NULL;
    bufferevent_getcb(connection->socket, NULL, &on_written, &on_event, NULL);
    bufferevent_setcb(connection->socket, NULL, on_written, on_event, connection->libevent);
    bufferevent_enable(connection->socket, EV_READ);
}

static void http_on_request(struct evhttp_request *request, void *context)
{
    Http *http = context;
    Connection *connection =
        *connection_entry(http, evhttp_connection_get_bufferevent(evhttp_request_get_connection(request)));
    connection->request = request;
    event_del(connection->deadline);
    evhttp_request_set_on_complete_cb(request, connection_on_answered, connection);
    connection_watch(connection);
    http->plan.on_request(http->plan.context, connection, request);
}

static void listener_resume(evutil_socket_t unused, short what, void *listener)
{
    evconnlistener_enable(listener);
}

static void listener_pause(struct evconnlistener *listener, void *unused)
{
    struct timeval interval = interval_of(RETRY_SECONDS);
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, listener_resume, listener, &interval);
}

static void http_close(void *object)
{
    Http *http = object;
    for (Connection *connection = http->connections, *next; connection; connection = next) {
        next = connection->next;
        if (!connection->libevent)
            connection_adopt(connection);
    }
    evhttp_free(http->libevent);
    pool_free(&http->pool);
}

Http *http_open(Pool *pool, struct event_base *loop, int socket, HttpPlan plan)
{
    Http *http = POOL_NEW(pool, Http, 1);
    *http = (Http){plan, evhttp_new(loop)};
    struct evconnlistener *listener = evconnlistener_new(loop, NULL, NULL, LEV_OPT_CLOSE_ON_EXEC, 0, socket);
    ASSERT(http->libevent && listener && evhttp_bind_listener(http->libevent, listener));
    pool_defer(pool, http_close, http);
    evconnlistener_set_error_cb(listener, listener_pause);
    evhttp_set_allowed_methods(http->libevent, UINT16_MAX);
    evhttp_set_max_headers_size(http->libevent, MOST_HEADER_BYTES);
    evhttp_set_max_body_size(http->libevent, MOST_BODY_BYTES);
    /* A client reads its 413 only once it has sent all. */
    evhttp_set_flags(http->libevent, EVHTTP_SERVER_LINGERING_CLOSE);
    evhttp_set_bevcb(http->libevent, connection_create, http);
    evhttp_set_gencb(http->libevent, http_on_request, http);
    return http;
}

bool http_is_busy(const Http *http)
{
    const Connection *connection = http->connections;
    while (connection && !connection->request)
        connection = connection->next;
    return connection != NULL;
}

void http_abort(Http *http, const char *cause)
{
    http->plan.timeout = LAST_SECONDS;
    for (Connection *connection = http->connections, *next; connection; connection = next) {
        next = connection->next;
        if (connection->request)
            deadline_set(connection, LAST_SECONDS);
        if (connection->line) {
            event_active(connection->line->news, 0, 0);
            line_fail(connection->line, HTTP_SERVUNAVAIL, cause);
        }
    }
}

void http_wake(const Http *http)
{
    for (const Connection *connection = http->connections; connection; connection = connection->next)
        if (connection->line)
            event_active(connection->line->news, 0, 0);
}

void line_add_header(const Line *line, const char *name, const char *value)
{
    if (line->connection && !line->connection->streaming)
        evhttp_add_header(evhttp_request_get_output_headers(line->connection->request), name, value);
}

void line_open(Line *line, Connection *connection)
{
    line->connection = connection;
    connection->line = line;
}

static void connection_on_sent(struct evhttp_connection *libevent, void *context)
{
    const Connection *connection = context;
    if (connection->line)
        event_active(connection->line->news, 0, 0);
}

static void stream_begin(Connection *connection)
{
    struct evkeyvalq *asked = evhttp_request_get_input_headers(connection->request);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(connection->request);
    /* In HTTP/1.0 only the connection's end can end a stream, and in 1.1 this header says nothing. */
    const char *wish = evhttp_find_header(asked, "Connection");
    if (wish && strcasecmp(wish, "keep-alive") == 0)
        evhttp_remove_header(asked, "Connection");
    evhttp_add_header(headers, "Content-Type", "text/event-stream");
    evhttp_add_header(headers, "Cache-Control", "no-cache");
    evhttp_send_reply_start(connection->request, HTTP_OK, NULL);
    connection->streaming = true;
}

void line_stream(Line *line, Text events)
{
    Connection *connection = line->connection;
    if (!connection || !events.size)
        return;
    if (!connection->streaming)
        stream_begin(connection);
    struct evbuffer *chunk = evbuffer_new();
    ASSERT(chunk && evbuffer_add(chunk, events.bytes, (size_t)events.size) == 0);
    evhttp_send_reply_chunk_with_cb(connection->request, chunk, connection_on_sent, connection);
    evbuffer_free(chunk);
}

bool line_is_behind(const Line *line)
{
    return line->connection &&
           evbuffer_get_length(bufferevent_get_output(line->connection->socket)) > MOST_UNSENT_BYTES;
}

static void line_end(Line *line, int status, const char *content_type, Text body)
{
    struct evhttp_request *request = line->connection->request;
    if (line->connection->streaming) {
        line_stream(line, body);
        line_close(line, status);
        evhttp_send_reply_end(request);
        return;
    }
    line_close(line, status);
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", content_type);
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        ASSERT(evbuffer_add(evhttp_request_get_output_buffer(request), body.bytes, (size_t)body.size) == 0);
    evhttp_send_reply(request, status,
                      status == 429   ? "Too Many Requests"
                      : status == 422 ? "Unprocessable Content"
                                      : NULL,
                      NULL);
}

void line_answer(Line *line, const char *content_type, Text body)
{
    if (line->connection)
        line_end(line, HTTP_OK, content_type, body);
}

void line_refuse(Line *line, int status, const char *body)
{
    if (!line->connection)
        return;
    Pool pool = {0};
    line_end(line, status, "application/json",
             text_of(line->connection->streaming ? pool_format(&pool, "data: %s\n\n", body) : body));
    pool_free(&pool);
}

void line_fail(Line *line, int status, const char *message)
{
    Pool pool = {0};
    line_refuse(line, status,
                line->phrase ? line->phrase(&pool, status, message)
                             : failure_format(&pool, status, (Blame){0}, message));
    pool_free(&pool);
}
