#include "launch/serve/http/request.h"

#include <stdlib.h>

#include "core/config/json.h"
#include "core/memory/meter.h"
#include "launch/serve/server.h"

/* What nginx and others count for a client that left. */
enum { STATUS_ABANDONED = 499 };

static void call_conclude(HttpRequest *request)
{
    Pool pool = {0};
    if (request->error.kind && request->error_body)
        response_send_error_body(&request->response, request->error_status,
                                 json_format(&pool, request->error_body, JSON_COMPACT));
    else if (request->error.kind && !request->response.format_error)
        response_send_error_body(
            &request->response, request->error_status,
            openai_error_format(&pool, request->error_status, request->error_details, request->error.message));
    else if (request->error.kind)
        response_send_error(&request->response, request->error_status, request->error.message);
    else
        response_send(&request->response, request->content_type, &request->response_body);
    pool_free(&pool);
    request->is_finished = true;
}

static void call_close(HttpRequest *request)
{
    Server *server = request->server;
    metrics_count_request(&server->metrics, request->route,
                          request->response.status ? request->response.status : STATUS_ABANDONED);
    event_free(request->response.wake_event);
    response_close(&request->response);
    output_free(&request->response_body);
    pool_free(&request->pool);
    reservation_close(&request->reservation);
    free(request);
    server->open_requests--;
    server_end_if_drained(server);
}

static void call_step(HttpRequest *request)
{
    if (request->handler && !request->error.kind && request->handler(request, &request->error) &&
        request->worker_handler)
        worker_pool_submit(request->server->workers, &request->task);
    else if (!request->handler || request->error.kind)
        call_conclude(request);
}

void request_advance(HttpRequest *request)
{
    request->reservation.cancelled = !response_is_open(&request->response);
    if (!request->worker_handler && !request->is_finished)
        call_step(request);
    if (request->is_finished && !request->response.connection)
        call_close(request);
}

static void call_on_news(evutil_socket_t unused, short what, void *request)
{
    request_advance(request);
}

static void call_on_return(evutil_socket_t unused, short what, void *context)
{
    HttpRequest *request = context;
    request->worker_handler = NULL;
    request->server->requests_on_workers--;
    request_advance(request);
}

bool request_check_grant(HttpRequest *request, ReserveStatus grant, Error *error)
{
    if (grant == RESERVE_OK)
        return true;
    Pool pool = {0};
    error_set(error, ERROR_INPUT, "%s", memory_error_message(&pool, grant, &request->reservation));
    pool_free(&pool);
    request->error_status = memory_error_status(grant);
    return request_set_error_details(request, NULL, NULL);
}

typedef struct {
    HttpRequest *call;
    RequestHandler step;
    Error *error;
    bool ok;
} MeteredStep;

static void step_run(void *context)
{
    MeteredStep *metered = context;
    metered->ok = metered->step(metered->call, metered->error);
}

bool request_run_metered(HttpRequest *request, RequestHandler step, Error *error)
{
    MeteredStep metered = {request, step, error};
    Pool before = request->pool;
    ReserveStatus grant = meter_run(&request->reservation, step_run, &metered);
    if (grant != RESERVE_OK) {
        request->pool = before;
        request->response_body = (OutputBuffer){0};
        request->error_body = NULL;
    }
    return request_check_grant(request, grant, error) && metered.ok;
}

static void call_work(void *context)
{
    HttpRequest *request = context;
    if (request->reservation.cancelled || !request_run_metered(request, request->worker_handler, &request->error))
        request->handler = NULL;
    ASSERT(event_base_once(request->server->loop, -1, EV_TIMEOUT, call_on_return, request, NULL) == 0);
}

HttpRequest *request_open(Server *server, HttpConnection *connection)
{
    HttpRequest *request = malloc(sizeof *request);
    ASSERT(request);
    *request = (HttpRequest){
        .server = server,
        .route = "other",
        .arrival_time = clock_seconds(),
        .reservation = {&server->quota},
        .response = {.wake_event = event_new(server->loop, -1, 0, call_on_news, request),
                     .reservation = &request->reservation},
        .error_status = MHD_HTTP_BAD_REQUEST,
        .task = {call_work, request},
    };
    ASSERT(request->response.wake_event);
    response_open(&request->response, connection);
    server->open_requests++;
    return request;
}

void request_wake(HttpRequest *request)
{
    event_active(request->response.wake_event, 0, 0);
}

void request_run_on_worker(HttpRequest *request, RequestHandler work)
{
    request->handler = NULL;
    request->worker_handler = work;
    request->server->requests_on_workers++;
}

bool request_finish_json(HttpRequest *request)
{
    request->handler = NULL;
    request->content_type = "application/json";
    return true;
}

bool request_respond_json(HttpRequest *request, json_t *answer)
{
    output_append_json(&request->response_body, answer);
    return request_finish_json(request);
}
