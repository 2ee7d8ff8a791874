/* An HTTP request, from its headers until its response has been sent and its work has stopped.
 *
 * A request advances through a series of handlers, each of which sets the next. `handler` runs on the event loop, and
 * again at every request_wake until it is replaced. Slow handlers run on a worker thread instead, and never two of one
 * request at once. When no handler is left, or one has failed, the response is sent.
 *
 * A worker runs its handler under the memory meter (core/memory/meter.h), which cancels it by longjmp. Such a handler
 * may therefore hold no lock, and no resource but memory. */
#pragma once

#include <jansson.h>

#include "core/sha256.h"
#include "launch/serve/http/response.h"
#include "launch/serve/http/worker_pool.h"

typedef struct Server Server;

/* A handler that returns false ends the request with its error. */
typedef bool (*RequestHandler)(HttpRequest *request, Error *error);

typedef struct {
    Text text;
    int64_t capacity;
    bool is_complete; /* from then on, a handler may read and free it on any thread */
} RequestBody;

struct HttpRequest {
    Server *server;
    const char *route;          /* the label for /metrics */
    const char *path_parameter; /* what follows a route that ends in a slash */
    double arrival_time;
    Digest token_digest; /* of the bearer token */
    RequestBody body;
    Reservation reservation; /* its part of --request-memory; cancelled once no response can be sent */
    Pool pool;

    RequestHandler handler;
    void *state;                   /* passed from one of the route's handlers to the next */
    RequestHandler worker_handler; /* set while a worker has the request */
    WorkerTask task;

    /* What the handlers leave to be sent. */
    const char *content_type;
    OutputBuffer response_body;
    Error error;
    int error_status; /* 400, unless a handler or the route's API sets another */
    ErrorDetails error_details;
    json_t *error_body; /* if set, it is sent in place of the formatted error */

    HttpResponse response;
    bool is_finished; /* no handler will run again */
};

/* Sets the error and its HTTP status, and evaluates to false. */
#define FAIL_REQUEST(request, status, error, ...) ((request)->error_status = (status), FAIL_INPUT(error, __VA_ARGS__))

/* Adds OpenAI's `code` and `param` to an error that has been set, and returns false. Both strings must outlast the
 * parsed body. */
static inline bool request_set_error_details(HttpRequest *request, const char *code, const char *param)
{
    request->error_details = (ErrorDetails){code, param};
    return false;
}

/* Sets an error about one field of the body, and evaluates to false. */
#define FAIL_FIELD(request, code, param, error, ...) \
    (error_set(error, ERROR_INPUT, __VA_ARGS__), request_set_error_details(request, code, param))

/* Creates the connection's request. Nothing runs until request_advance. */
HttpRequest *request_open(Server *server, HttpConnection *connection, ErrorFormatter format_error);

/* Returns a request header, or NULL. Both the call and the result need the connection to be there still. */
const char *request_header(const HttpRequest *request, const char *name);

/* Runs the current handler, on the event loop. It frees the request if that is over. */
void request_advance(HttpRequest *request);

/* Schedules request_advance. Any thread may call it, so long as the request cannot be freed meanwhile. */
void request_wake(HttpRequest *request);

/* Called by a handler on the event loop. A worker runs `handler` next, unless the client has left by then. */
void request_run_on_worker(HttpRequest *request, RequestHandler handler);

/* Runs a handler under the memory meter, on this thread. If the meter cancels it, only the request's pool, response
 * body and error body are restored, so it must not leave anything else pointing at what it allocates. */
MUST_CHECK bool request_run_metered(HttpRequest *request, RequestHandler handler, Error *error);

/* Fails with 413 or 429 unless the request's reservation has succeeded. */
MUST_CHECK bool request_check_reservation(HttpRequest *request, ReserveStatus status, Error *error);

/* Ends the handlers, once `response_body` has been written. Returns true. */
bool request_finish(HttpRequest *request, const char *content_type);

/* Ends the handlers with this JSON as the response, and steals its reference. Returns true. */
bool request_respond_json(HttpRequest *request, json_t *json);
