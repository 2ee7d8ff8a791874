#include "launch/serve/http/request.h"

#include <stdlib.h>

#include "core/config/json.h"
#include "core/memory/meter.h"
#include "core/number.h"
#include "launch/serve/http/request_body.h"
#include "launch/serve/server.h"

/* The status that nginx and others count for a client that left. */
enum { STATUS_CLIENT_CLOSED_REQUEST = 499 };

static void request_send_error(HttpRequest *request)
{
    Pool pool = {0};
    HttpResponse *response = &request->response;
    const char *body = NULL;
    if (request->error_body)
        body = json_format(&pool, request->error_body, JSON_COMPACT);
    else
        body = response->format_error(&pool, request->error_status, request->error_details, request->error.message);
    response_send_error_body(response, request->error_status, body);
    pool_free(&pool);
}

static void request_run_handler(HttpRequest *request)
{
    if (request->handler && !request->error.kind) {
        bool ok = request->handler(request, &request->error);
        if (ok && request->worker_handler) {
            worker_pool_submit(request->server->workers, &request->task);
            return;
        }
    }
    if (request->error.kind) {
        request_send_error(request);
        request->is_finished = true;
    } else if (!request->handler) {
        response_send(&request->response, request->content_type, &request->response_body);
        request->is_finished = true;
    }
}

static void request_close(HttpRequest *request)
{
    Server *server = request->server;
    int status = request->response.status ? request->response.status : STATUS_CLIENT_CLOSED_REQUEST;
    metrics_count_request(&server->metrics, request->route, status);
    event_free(request->response.wake_event);
    request_body_free(request);
    output_free(&request->response.unsent);
    output_free(&request->response_body);
    pool_free(&request->pool);
    reservation_close(&request->reservation);
    free(request);
    server->open_requests--;
    server_end_if_drained(server);
}

void request_advance(HttpRequest *request)
{
    request->reservation.cancelled = !response_is_open(&request->response);
    if (!request->worker_handler && !request->is_finished)
        request_run_handler(request);
    if (request->is_finished && !request->response.connection)
        request_close(request);
}

static void request_on_wake(evutil_socket_t unused, short what, void *request)
{
    request_advance(request);
}

void request_wake(HttpRequest *request)
{
    event_active(request->response.wake_event, 0, 0);
}

void request_run_on_worker(HttpRequest *request, RequestHandler handler)
{
    request->handler = NULL;
    request->worker_handler = handler;
    request->server->requests_on_workers++;
}

static void request_on_worker_done(evutil_socket_t unused, short what, void *context)
{
    HttpRequest *request = context;
    request->worker_handler = NULL;
    request->server->requests_on_workers--;
    request_advance(request);
}

/* Runs on a worker, and then hands the request back to the event loop. */
static void request_worker_task(void *context)
{
    HttpRequest *request = context;
    if (request->reservation.cancelled || !request_run_metered(request, request->worker_handler, &request->error))
        request->handler = NULL;
    ASSERT(event_base_once(request->server->loop, -1, EV_TIMEOUT, request_on_worker_done, request, NULL) == 0);
}

typedef struct {
    HttpRequest *request;
    RequestHandler handler;
    Error *error;
    bool ok;
} MeteredHandler;

static void metered_handler_run(void *context)
{
    MeteredHandler *metered = context;
    metered->ok = metered->handler(metered->request, metered->error);
}

bool request_run_metered(HttpRequest *request, RequestHandler handler, Error *error)
{
    MeteredHandler metered = {.request = request, .handler = handler, .error = error};
    Pool pool_before = request->pool;
    ReserveStatus status = meter_run(&request->reservation, metered_handler_run, &metered);
    if (status != RESERVE_OK) {
        /* The meter has freed all that the handler allocated. */
        request->pool = pool_before;
        request->response_body = (OutputBuffer){0};
        request->error_body = NULL;
    }
    return request_check_reservation(request, status, error) && metered.ok;
}

bool request_check_reservation(HttpRequest *request, ReserveStatus status, Error *error)
{
    if (status == RESERVE_OK)
        return true;
    request->error_details = (ErrorDetails){0};
    NumberText needed = number_format_size(request->reservation.refused_bytes);
    if (status == RESERVE_BUSY)
        return FAIL_REQUEST(request, MHD_HTTP_TOO_MANY_REQUESTS, error,
                            "this request needs %s of memory or more, which other requests hold; try again later",
                            needed.text);
    NumberText limit = number_format_size(quota_max_reservation(request->reservation.quota));
    return FAIL_REQUEST(request, MHD_HTTP_CONTENT_TOO_LARGE, error,
                        "this request needs %s of memory or more, and this server gives one at most %s; send or ask "
                        "for less at once, or have the server started with more --request-memory",
                        needed.text, limit.text);
}

HttpRequest *request_open(Server *server, HttpConnection *connection, ErrorFormatter format_error)
{
    HttpRequest *request = malloc(sizeof *request);
    ASSERT(request);
    *request = (HttpRequest){
        .server = server,
        .route = "other",
        .arrival_time = clock_seconds(),
        .reservation = {.quota = &server->quota},
        .task = {.run = request_worker_task, .context = request},
        .content_type = JSON_CONTENT_TYPE,
        .error_status = MHD_HTTP_BAD_REQUEST,
        .response = {.connection = connection,
                     .wake_event = event_new(server->loop, -1, 0, request_on_wake, request),
                     .reservation = &request->reservation,
                     .format_error = format_error},
    };
    ASSERT(request->response.wake_event);
    connection->request = request;
    server->open_requests++;
    return request;
}

const char *request_header(const HttpRequest *request, const char *name)
{
    return MHD_lookup_connection_value(request->response.connection->mhd, MHD_HEADER_KIND, name);
}

bool request_finish(HttpRequest *request, const char *content_type)
{
    request->handler = NULL;
    request->content_type = content_type;
    return true;
}

bool request_respond_json(HttpRequest *request, json_t *json)
{
    output_append_json(&request->response_body, json);
    return request_finish(request, JSON_CONTENT_TYPE);
}
