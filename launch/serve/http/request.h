/* A request on its way through the server, in steps. Each runs on the event loop's thread or on a worker's, never two
 * at once, and the answer goes out when no step is left. A worker's steps are metered (core/memory/meter.h). */
#pragma once

#include <jansson.h>

#include "core/sha256.h"
#include "launch/serve/http/response.h"
#include "launch/serve/http/worker_pool.h"
#include "launch/serve/openai/errors.h"

typedef struct Server Server;
typedef struct HttpRequest HttpRequest;

/* Failing ends the call with that error. */
typedef bool (*RequestHandler)(HttpRequest *request, Error *error);

struct HttpRequest {
    Server *server;
    const char *route; /* for the metrics */
    double arrival_time;
    Digest token_digest;     /* of its bearer token */
    Reservation reservation; /* cancelled once no answer can go out */
    Pool pool;
    HttpResponse response;
    RequestHandler
        handler; /* runs on the loop after a worker's step, and then at each request_wake, until it is set to NULL */
    const char *path_parameter; /* what follows a route that ends in a slash */
    void *state;                /* the route's own */

    const char *content_type;
    OutputBuffer response_body;
    int error_status; /* the status that an error gets */
    Error error;
    ErrorDetails error_details;
    json_t *error_body; /* in place of the error's message */

    RequestHandler worker_handler; /* while a worker has the call */
    WorkerTask task;
    bool is_finished; /* only the answer's going out is left */
};

#define FAIL_REQUEST(request, status, error, ...) ((request)->error_status = (status), FAIL_INPUT(error, __VA_ARGS__))

/* Gives an error that has been set its code and its field, whose name must outlast the body. It returns false. */
static inline bool request_set_error_details(HttpRequest *request, const char *code, const char *param)
{
    request->error_details = (ErrorDetails){code, param};
    return false;
}

#define FAIL_FIELD(request, code, param, error, ...) \
    (error_set(error, ERROR_INPUT, __VA_ARGS__), request_set_error_details(request, code, param))

/* Nothing happens until request_advance. */
HttpRequest *request_open(Server *server, HttpConnection *connection);

/* On the loop. It may free the call. */
void request_advance(HttpRequest *request);

/* From any thread, so long as the call cannot end meanwhile. */
void request_wake(HttpRequest *request);

/* From the loop: a worker takes the next step, unless the client has left by then. */
void request_run_on_worker(HttpRequest *request, RequestHandler work);

/* Runs a step under the meter. Of what was there before, it may change only the call's pool and its answer. */
MUST_CHECK bool request_run_metered(HttpRequest *request, RequestHandler step, Error *error);

/* Refuses the call, unless its reservation has given what was asked. */
MUST_CHECK bool request_check_grant(HttpRequest *request, ReserveStatus grant, Error *error);

/* For a step that has written the answer's JSON itself. It gives true. */
bool request_finish_json(HttpRequest *request);

/* Takes the reference, and gives true. */
bool request_respond_json(HttpRequest *request, json_t *answer);
