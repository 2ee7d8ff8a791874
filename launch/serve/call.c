#include "launch/serve/call.h"

#include "core/json.h"
#include "launch/serve/server.h"

/* What nginx and others count for a client that left. */
enum { STATUS_ABANDONED = 499 };

static void call_close(Call *call)
{
    Server *server = call->server;
    if (call->error.kind && call->refusal_body)
        line_refuse(&call->line, call->refusal, json_format(&call->pool, call->refusal_body, JSON_COMPACT));
    else if (call->error.kind && !call->line.phrase)
        line_refuse(&call->line, call->refusal,
                    failure_format(&call->pool, call->refusal, call->blame, call->error.message));
    else if (call->error.kind)
        line_fail(&call->line, call->refusal, call->error.message);
    else
        line_answer(&call->line, call->content_type, call->answer);
    metrics_count(&server->metrics, call->route, call->line.status ? call->line.status : STATUS_ABANDONED);
    event_free(call->line.news);
    evbuffer_free(call->body);
    Pool pool = call->pool;
    pool_free(&pool);
    server->calls--;
    server_end_if_drained(server);
}

void call_advance(Call *call)
{
    call->abandoned = !call->line.connection;
    if (call->work)
        return;
    if (call->step && !call->error.kind && call->step(call, &call->error) && call->work)
        workers_give(call->server->workers, &call->chore);
    else if (!call->step || call->error.kind)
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

static void call_work(void *context)
{
    Call *call = context;
    if (!call->abandoned)
        call->work(call, &call->error);
    ASSERT(event_base_once(call->server->loop, -1, EV_TIMEOUT, call_on_return, call, NULL) == 0);
}

Call *call_open(Server *server, Connection *connection, struct evhttp_request *request)
{
    Pool pool = {0};
    Call *call = POOL_NEW(&pool, Call, 1);
    *call = (Call){server,
                   "other",
                   clock_seconds(),
                   pool,
                   {.news = event_new(server->loop, -1, 0, call_on_news, call)},
                   evbuffer_new(),
                   .refusal = HTTP_BADREQUEST,
                   .chore = {call_work, call}};
    ASSERT(call->line.news && call->body);
    evbuffer_add_buffer(call->body, evhttp_request_get_input_buffer(request));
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

bool call_answer(Call *call, json_t *answer)
{
    ASSERT(answer);
    call->step = NULL;
    call->content_type = "application/json";
    call->answer = text_of(json_format(&call->pool, answer, JSON_COMPACT));
    json_decref(answer);
    return true;
}
