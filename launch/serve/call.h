/* A request on its way through the server, in steps. Each runs on the event loop's thread or on a worker's, never two
 * at once, and the answer goes out when no step is left. A worker's steps are metered (core/meter.h). */
#pragma once

#include <jansson.h>

#include "core/sha256.h"
#include "launch/serve/failure.h"
#include "launch/serve/line.h"
#include "launch/serve/workers.h"

typedef struct Server Server;
typedef struct Call Call;

/* Failing ends the call with that error. */
typedef bool (*CallStep)(Call *call, Error *error);

struct Call {
    Server *server;
    const char *route; /* for the metrics */
    double arrived;
    Digest token;            /* of its bearer token */
    Reservation reservation; /* cancelled once no answer can go out */
    Pool pool;
    Line line;
    CallStep step; /* runs on the loop after a worker's step, and then at each call_wake, until it is set to NULL */
    const char *subject; /* what follows a route that ends in a slash */
    void *task;          /* the route's own */

    const char *content_type;
    Output answer;
    int refusal; /* the status that an error gets */
    Error error;
    Blame blame;
    json_t *refusal_body; /* in place of the error's message */

    CallStep work; /* while a worker has the call */
    Chore chore;
    bool is_concluded; /* only the answer's going out is left */
};

#define FAIL_CALL(call, status, error, ...) ((call)->refusal = (status), FAIL_INPUT(error, __VA_ARGS__))

/* Gives an error that has been set its code and its field, whose name must outlast the body. It returns false. */
static inline bool call_blame(Call *call, const char *code, const char *param)
{
    call->blame = (Blame){code, param};
    return false;
}

#define FAIL_FIELD(call, code, param, error, ...) \
    (error_set(error, ERROR_INPUT, __VA_ARGS__), call_blame(call, code, param))

/* Nothing happens until call_advance. */
Call *call_open(Server *server, Connection *connection);

/* On the loop. It may free the call. */
void call_advance(Call *call);

/* From any thread, so long as the call cannot end meanwhile. */
void call_wake(Call *call);

/* From the loop: a worker takes the next step, unless the client has left by then. */
void call_delegate(Call *call, CallStep work);

/* Runs a step under the meter. Of what was there before, it may change only the call's pool and its answer. */
MUST_CHECK bool call_meter(Call *call, CallStep step, Error *error);

/* Refuses the call, unless its reservation has given what was asked. */
MUST_CHECK bool call_check_grant(Call *call, Grant grant, Error *error);

/* For a step that has written the answer's JSON itself. It gives true. */
bool call_finish(Call *call);

/* Takes the reference, and gives true. */
bool call_answer(Call *call, json_t *answer);
