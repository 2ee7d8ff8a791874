/* The handlers stand in the order in which they run: completion_prepare, completion_submit, completion_poll. */
#include "launch/serve/openai/completion.h"

#include "core/system/host.h"
#include "launch/serve/openai/completion_response.h"
#include "launch/serve/openai/memory_estimate.h"
#include "launch/serve/server.h"

enum { ID_RANDOM_BYTES = 16 };

static bool completion_submit(HttpRequest *request, Error *error);
static bool completion_poll(HttpRequest *request, Error *error);

/* Step 1, on a worker: validates and tokenizes the request, and builds an engine request for each choice. */
static bool completion_prepare(HttpRequest *request, json_t *body, bool is_chat, Error *error)
{
    Pool *pool = &request->pool;
    Completion *completion = POOL_NEW(pool, Completion, 1);
    *completion = (Completion){
        .id = pool_format(pool, "%s-%s", is_chat ? "chatcmpl" : "cmpl", host_random_hex(pool, ID_RANDOM_BYTES)),
        .created = time(NULL),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    if (!completion_request_parse(request, body, is_chat, &completion->params, error))
        return false;
    completion->choice_count = completion->params.prompts.count * completion->params.n;
    completion->choices = POOL_NEW(pool, Choice, completion->choice_count);
    completion->cursors = POOL_NEW(pool, StreamCursor, completion->choice_count);
    for (int64_t i = 0; i < completion->choice_count; i++)
        choice_init(&completion->choices[i], request, &completion->params, i, &completion->mutex);
    request->state = completion;
    request->handler = completion_submit;
    return true;
}

bool text_completion_handle(HttpRequest *request, json_t *body, Error *error)
{
    return completion_prepare(request, body, false, error);
}

bool chat_completion_handle(HttpRequest *request, json_t *body, Error *error)
{
    return completion_prepare(request, body, true, error);
}

static void reject_if_paused(HttpRequest *request)
{
    const char *pause_error = request->server->pause_error;
    if (!pause_error)
        return;
    response_add_header(&request->response, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    response_send_error_body(&request->response, MHD_HTTP_SERVICE_UNAVAILABLE, pause_error);
}

/* Step 2, on the event loop: reserves memory for the outputs, and submits the choices. The engine's thread then calls
 * choice_on_token and choice_on_finish (choice.c), which wake the request. */
static bool completion_submit(HttpRequest *request, Error *error)
{
    Server *server = request->server;
    Completion *completion = request->state;
    reject_if_paused(request);
    if (server->sequences + completion->choice_count > server->max_sequences)
        return FAIL_REQUEST(request, MHD_HTTP_TOO_MANY_REQUESTS, error, "the queue is full; try again later");
    int64_t bytes = completion_memory_estimate(&completion->params);
    if (!request_check_reservation(request, reservation_guarantee(&request->reservation, bytes), error))
        return false;
    if (!response_is_open(&request->response))
        return request_finish(request, JSON_CONTENT_TYPE);
    request->handler = completion_poll;
    for (int64_t i = 0; i < completion->choice_count; i++) {
        server->sequences++;
        engine_submit(server->engine, &completion->choices[i].engine_request);
    }
    return true;
}

/* A choice fails if its output could not get memory, or if the engine could not sample a token. */
static void send_choice_error(HttpRequest *request, const ChoiceOutput *output)
{
    Error error;
    if (request_check_reservation(request, output->memory_status, &error)) {
        request->error_status = MHD_HTTP_INTERNAL_SERVER_ERROR;
        error_set(&error, ERROR_FAILED, "the model's logits are not finite%s",
                  generation_config_failure_hint(request->server->generation_config));
    }
    response_send_error(&request->response, request->error_status, error.message);
}

static void send_new_events(HttpRequest *request)
{
    const Completion *completion = request->state;
    Error error;
    if (!request_run_metered(request, completion_write_events, &error)) {
        response_send_error(&request->response, request->error_status, error.message);
        return;
    }
    response_send_events(&request->response, &request->response_body);
    if (completion->stream_done)
        request->handler = NULL;
}

/* Step 3, on the event loop at every wake: streams the new tokens, or waits until the whole response can be written.
 * The engine reads the request's memory, so even an abandoned request lasts until all its choices have finished. This
 * handler therefore never fails, and sends its errors itself. */
static bool completion_poll(HttpRequest *request, Error *error)
{
    Completion *completion = request->state;
    const HttpResponse *response = &request->response;
    reject_if_paused(request);
    bool all_finished = true;
    for (int64_t i = 0; i < completion->choice_count; i++) {
        ChoiceOutput output = choice_snapshot(&completion->choices[i]);
        all_finished = all_finished && output.finished;
        if (output.finish_reason == FINISH_ERROR && response_is_open(response))
            send_choice_error(request, &output);
    }
    if (completion->params.stream && response_is_open(response))
        send_new_events(request);

    if (!response_is_open(response)) {
        for (int64_t i = 0; i < completion->choice_count; i++)
            engine_abort(request->server->engine, &completion->choices[i].engine_request);
        if (all_finished)
            request->handler = NULL;
    } else if (!completion->params.stream && all_finished) {
        request_run_on_worker(request, completion_write_response);
    }
    return true;
}
