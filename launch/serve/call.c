#include "launch/serve/call.h"

#include <stdlib.h>

#include "core/json.h"
#include "core/meter.h"
#include "launch/serve/server.h"

/* What nginx and others count for a client that left. */
enum { STATUS_ABANDONED = 499 };

static void call_conclude(Call *call)
{
    Pool pool = {0};
    if (call->error.kind && call->refusal_body)
        line_refuse(&call->line, call->refusal, json_format(&pool, call->refusal_body, JSON_COMPACT));
    else if (call->error.kind && !call->line.phrase)
        line_refuse(&call->line, call->refusal, failure_format(&pool, call->refusal, call->blame, call->error.message));
    else if (call->error.kind)
        line_fail(&call->line, call->refusal, call->error.message);
    else
        line_answer(&call->line, call->content_type, &call->answer);
    pool_free(&pool);
    call->is_concluded = true;
}

static void call_close(Call *call)
{
    Server *server = call->server;
    metrics_count(&server->metrics, call->route, call->line.status ? call->line.status : STATUS_ABANDONED);
    event_free(call->line.news);
    line_close(&call->line);
    output_free(&call->answer);
    pool_free(&call->pool);
    reservation_close(&call->reservation);
    free(call);
    server->calls--;
    server_end_if_drained(server);
}

static void call_step(Call *call)
{
    if (call->step && !call->error.kind && call->step(call, &call->error) && call->work)
        workers_give(call->server->workers, &call->chore);
    else if (!call->step || call->error.kind)
        call_conclude(call);
}

void call_advance(Call *call)
{
    call->reservation.cancelled = !line_is_open(&call->line);
    if (!call->work && !call->is_concluded)
        call_step(call);
    if (call->is_concluded && !call->line.connection)
        call_close(call);
}

static void call_on_news(evutil_socket_t unused, short what, void *call)
{
    call_advance(call);
}

static void call_on_return(evutil_socket_t unused, short what, void *context)
{
    Call *call = context;
    call->work = NULL;
    call->server->calls_with_workers--;
    call_advance(call);
}

bool call_check_grant(Call *call, Grant grant, Error *error)
{
    if (grant == GRANT_GIVEN)
        return true;
    Pool pool = {0};
    error_set(error, ERROR_INPUT, "%s", grant_explain(&pool, grant, &call->reservation));
    pool_free(&pool);
    call->refusal = grant_status(grant);
    return call_blame(call, NULL, NULL);
}

typedef struct {
    Call *call;
    CallStep step;
    Error *error;
    bool ok;
} MeteredStep;

static void step_run(void *context)
{
    MeteredStep *metered = context;
    metered->ok = metered->step(metered->call, metered->error);
}

bool call_meter(Call *call, CallStep step, Error *error)
{
    MeteredStep metered = {call, step, error};
    Pool before = call->pool;
    Grant grant = meter_run(&call->reservation, step_run, &metered);
    if (grant != GRANT_GIVEN) {
        call->pool = before;
        call->answer = (Output){0};
        call->refusal_body = NULL;
    }
    return call_check_grant(call, grant, error) && metered.ok;
}

static void call_work(void *context)
{
    Call *call = context;
    if (call->reservation.cancelled || !call_meter(call, call->work, &call->error))
        call->step = NULL;
    ASSERT(event_base_once(call->server->loop, -1, EV_TIMEOUT, call_on_return, call, NULL) == 0);
}

Call *call_open(Server *server, Connection *connection)
{
    Call *call = malloc(sizeof *call);
    ASSERT(call);
    *call = (Call){
        .server = server,
        .route = "other",
        .arrived = clock_seconds(),
        .reservation = {&server->quota},
        .line = {.news = event_new(server->loop, -1, 0, call_on_news, call), .reservation = &call->reservation},
        .refusal = MHD_HTTP_BAD_REQUEST,
        .chore = {call_work, call},
    };
    ASSERT(call->line.news);
    line_open(&call->line, connection);
    server->calls++;
    return call;
}

void call_wake(Call *call)
{
    event_active(call->line.news, 0, 0);
}

void call_delegate(Call *call, CallStep work)
{
    call->step = NULL;
    call->work = work;
    call->server->calls_with_workers++;
}

bool call_finish(Call *call)
{
    call->step = NULL;
    call->content_type = "application/json";
    return true;
}

bool call_answer(Call *call, json_t *answer)
{
    output_add_json(&call->answer, answer);
    return call_finish(call);
}
