#include "launch/serve/openai/completion.h"

#include "core/config/json.h"
#include "core/system/host.h"
#include "launch/serve/openai/choice_json.h"
#include "launch/serve/openai/memory_estimate.h"
#include "launch/serve/proofs/routes.h"
#include "launch/serve/server.h"

typedef struct {
    CompletionRequest ask;
    const char *id;
    time_t created;
    Choice *choices;
    StreamCursor *told;
    int64_t count, opened;
    bool is_told;
    pthread_mutex_t mutex;
} Completion;

static void envelope_open(HttpRequest *request)
{
    const Completion *completion = request->state;
    const CompletionRequest *params = &completion->ask;
    const char *object = !params->is_chat ? "text_completion"
                         : params->stream ? "chat.completion.chunk"
                                          : "chat.completion";
    output_append(&request->response_body, text_of(params->stream ? "data: " : ""));
    output_open_object(&request->response_body, json_pack("{s:s,s:s,s:I,s:o}", "id", completion->id, "object", object,
                                                          "created", (json_int_t)completion->created, "model",
                                                          json_string_lossy(request->server->inference.name)));
    output_append(&request->response_body, text_of(",\"choices\":["));
}

/* Takes the reference, or NULL. */
static void envelope_close(HttpRequest *request, json_t *usage)
{
    const Completion *completion = request->state;
    output_append(&request->response_body, text_of("],\"usage\":"));
    output_append_json(&request->response_body, usage ? usage : json_null());
    output_append(&request->response_body, text_of(completion->ask.stream ? "}\n\n" : "}"));
}

static bool answer_write(HttpRequest *request, Error *error)
{
    Completion *completion = request->state;
    envelope_open(request);
    for (int64_t i = 0; i < completion->count; i++) {
        output_append(&request->response_body, text_of(i ? "," : ""));
        choice_write_json(&request->response_body, &completion->choices[i], i, completion->choices[i].output,
                          &completion->told[i]);
    }
    envelope_close(request, usage_of_request(&completion->ask, completion->choices));
    return request_finish_json(request);
}

static void event_close(HttpRequest *request, int64_t index, const StreamCursor *told)
{
    const Completion *completion = request->state;
    const CompletionRequest *params = &completion->ask;
    envelope_close(request, params->continuous_usage ? usage_of_choice(params, index, told) : NULL);
}

/* OpenAI's client needs to meet the choices in order, and before they have log-probabilities. */
static void openings_write(HttpRequest *request)
{
    Completion *completion = request->state;
    for (; completion->ask.is_chat && completion->opened < completion->count; completion->opened++) {
        envelope_open(request);
        output_append_json(&request->response_body, choice_role_chunk(completion->opened));
        event_close(request, completion->opened, &(StreamCursor){0});
    }
}

/* A client that reads slowly gets fewer and longer events. */
static bool events_write(HttpRequest *request, Error *error)
{
    Completion *completion = request->state;
    bool finished = true;
    for (int64_t i = 0; i < completion->count; i++) {
        ChoiceOutput progress = choice_snapshot(&completion->choices[i]);
        StreamCursor *told = &completion->told[i];
        while (request->response.unsent.size + request->response_body.size < MAX_UNSENT_BYTES &&
               progress.finish_reason != FINISH_ERROR && choice_has_unsent(&progress, told)) {
            openings_write(request);
            envelope_open(request);
            choice_write_json(&request->response_body, &completion->choices[i], i, progress, told);
            event_close(request, i, told);
        }
        finished &= told->finished;
    }
    if (finished && completion->ask.include_usage) {
        envelope_open(request);
        envelope_close(request, usage_of_request(&completion->ask, completion->choices));
    }
    if (finished)
        output_append(&request->response_body, text_of("data: [DONE]\n\n"));
    completion->is_told = finished;
    return true;
}

static void stream_continue(HttpRequest *request)
{
    const Completion *completion = request->state;
    Error error;
    if (!request_run_metered(request, events_write, &error)) {
        response_send_error(&request->response, request->error_status, error.message);
        return;
    }
    response_send_events(&request->response, &request->response_body);
    request->handler = completion->is_told ? NULL : request->handler;
}

static void failure_report(HttpRequest *request, ReserveStatus grant)
{
    Pool pool = {0};
    if (grant != RESERVE_OK)
        response_send_error(&request->response, memory_error_status(grant),
                            memory_error_message(&pool, grant, &request->reservation));
    else
        response_send_error(&request->response, MHD_HTTP_INTERNAL_SERVER_ERROR,
                            pool_format(&pool, "the model's logits are not finite%s",
                                        generation_config_failure_hint(request->server->generation_config)));
    pool_free(&pool);
}

/* The engine reads the call's memory, so even one that is given up lasts until all its choices have ended. */
static bool completion_follow(HttpRequest *request, Error *error)
{
    Completion *completion = request->state;
    bool ended = true;
    pow_exclude(request);
    for (int64_t i = 0; i < completion->count; i++) {
        ChoiceOutput progress = choice_snapshot(&completion->choices[i]);
        ended &= progress.finished;
        if (progress.finish_reason == FINISH_ERROR && response_is_open(&request->response))
            failure_report(request, progress.grant);
    }
    if (response_is_open(&request->response) && completion->ask.stream)
        stream_continue(request);
    if (!response_is_open(&request->response)) {
        for (int64_t i = 0; i < completion->count; i++)
            engine_abort(request->server->engine, &completion->choices[i].engine_request);
        request->handler = ended ? NULL : request->handler;
    } else if (!completion->ask.stream && ended) {
        request_run_on_worker(request, answer_write);
    }
    return true;
}

static bool completion_submit(HttpRequest *request, Error *error)
{
    Server *server = request->server;
    Completion *completion = request->state;
    pow_exclude(request);
    if (server->sequences + completion->count > server->max_sequences)
        return FAIL_REQUEST(request, 429, error, "the queue is full; try again later");
    if (!request_check_grant(
            request, reservation_guarantee(&request->reservation, completion_memory_estimate(&completion->ask)), error))
        return false;
    request->handler = response_is_open(&request->response) ? completion_follow : NULL;
    for (int64_t i = 0; request->handler && i < completion->count; i++) {
        server->sequences++;
        engine_submit(server->engine, &completion->choices[i].engine_request);
    }
    return true;
}

static bool completion_prepare(HttpRequest *request, json_t *body, bool is_chat, Error *error)
{
    Completion *completion = request->state = POOL_NEW(&request->pool, Completion, 1);
    *completion = (Completion){
        .id = pool_format(&request->pool, "%scmpl-%s", is_chat ? "chat" : "", host_random_hex(&request->pool, 16)),
        .created = time(NULL),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    if (!completion_request_parse(request, body, is_chat, &completion->ask, error))
        return false;
    completion->count = completion->ask.prompts.count * completion->ask.n;
    completion->choices = POOL_NEW(&request->pool, Choice, completion->count);
    completion->told = POOL_NEW(&request->pool, StreamCursor, completion->count);
    for (int64_t i = 0; i < completion->count; i++)
        choice_init(&completion->choices[i], request, &completion->ask, i, &completion->mutex);
    request->handler = completion_submit;
    return true;
}

bool completion_create(HttpRequest *request, json_t *body, Error *error)
{
    return completion_prepare(request, body, false, error);
}

bool chat_completion_create(HttpRequest *request, json_t *body, Error *error)
{
    return completion_prepare(request, body, true, error);
}
