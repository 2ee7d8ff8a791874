#include "launch/serve/completion.h"

#include "core/host.h"
#include "core/json.h"
#include "launch/serve/forecast.h"
#include "launch/serve/proofs/routes.h"
#include "launch/serve/reply.h"
#include "launch/serve/server.h"

typedef struct {
    Ask ask;
    const char *id;
    time_t created;
    Choice *choices;
    Told *told;
    int64_t count, opened;
    bool is_told;
    pthread_mutex_t mutex;
} Completion;

static void envelope_open(Call *call)
{
    const Completion *completion = call->task;
    const Ask *ask = &completion->ask;
    const char *object = !ask->is_chat ? "text_completion" : ask->stream ? "chat.completion.chunk" : "chat.completion";
    output_add(&call->answer, text_of(ask->stream ? "data: " : ""));
    output_open_object(&call->answer,
                       json_pack("{s:s,s:s,s:I,s:o}", "id", completion->id, "object", object, "created",
                                 (json_int_t)completion->created, "model", json_text(call->server->inference.name)));
    output_add(&call->answer, text_of(",\"choices\":["));
}

/* Takes the reference, or NULL. */
static void envelope_close(Call *call, json_t *usage)
{
    const Completion *completion = call->task;
    output_add(&call->answer, text_of("],\"usage\":"));
    output_add_json(&call->answer, usage ? usage : json_null());
    output_add(&call->answer, text_of(completion->ask.stream ? "}\n\n" : "}"));
}

static bool answer_write(Call *call, Error *error)
{
    Completion *completion = call->task;
    envelope_open(call);
    for (int64_t i = 0; i < completion->count; i++) {
        output_add(&call->answer, text_of(i ? "," : ""));
        reply_tell(&call->answer, &completion->choices[i], i, completion->choices[i].progress, &completion->told[i]);
    }
    envelope_close(call, reply_usage(&completion->ask, completion->choices));
    return call_finish(call);
}

static void event_close(Call *call, int64_t index, const Told *told)
{
    const Completion *completion = call->task;
    const Ask *ask = &completion->ask;
    envelope_close(call, ask->continuous_usage ? reply_usage_so_far(ask, index, told) : NULL);
}

/* OpenAI's client needs to meet the choices in order, and before they have log-probabilities. */
static void openings_write(Call *call)
{
    Completion *completion = call->task;
    for (; completion->ask.is_chat && completion->opened < completion->count; completion->opened++) {
        envelope_open(call);
        output_add_json(&call->answer, reply_opening(completion->opened));
        event_close(call, completion->opened, &(Told){0});
    }
}

/* A client that reads slowly gets fewer and longer events. */
static bool events_write(Call *call, Error *error)
{
    Completion *completion = call->task;
    bool finished = true;
    for (int64_t i = 0; i < completion->count; i++) {
        Progress progress = choice_progress(&completion->choices[i]);
        Told *told = &completion->told[i];
        while (call->line.unsent.size + call->answer.size < MOST_UNSENT_BYTES && progress.ending != ENDING_FAILED &&
               reply_has_news(&progress, told)) {
            openings_write(call);
            envelope_open(call);
            reply_tell(&call->answer, &completion->choices[i], i, progress, told);
            event_close(call, i, told);
        }
        finished &= told->finished;
    }
    if (finished && completion->ask.include_usage) {
        envelope_open(call);
        envelope_close(call, reply_usage(&completion->ask, completion->choices));
    }
    if (finished)
        output_add(&call->answer, text_of("data: [DONE]\n\n"));
    completion->is_told = finished;
    return true;
}

static void stream_continue(Call *call)
{
    const Completion *completion = call->task;
    Error error;
    if (!call_meter(call, events_write, &error)) {
        line_fail(&call->line, call->refusal, error.message);
        return;
    }
    line_stream(&call->line, &call->answer);
    call->step = completion->is_told ? NULL : call->step;
}

static void failure_report(Call *call, Grant grant)
{
    Pool pool = {0};
    if (grant != GRANT_GIVEN)
        line_fail(&call->line, grant_status(grant), grant_explain(&pool, grant, &call->reservation));
    else
        line_fail(
            &call->line, MHD_HTTP_INTERNAL_SERVER_ERROR,
            pool_format(&pool, "the model's logits are not finite%s", generation_other_failure(call->server->config)));
    pool_free(&pool);
}

/* The engine reads the call's memory, so even one that is given up lasts until all its choices have ended. */
static bool completion_follow(Call *call, Error *error)
{
    Completion *completion = call->task;
    bool ended = true;
    pow_exclude(call);
    for (int64_t i = 0; i < completion->count; i++) {
        Progress progress = choice_progress(&completion->choices[i]);
        ended &= progress.ended;
        if (progress.ending == ENDING_FAILED && line_is_open(&call->line))
            failure_report(call, progress.grant);
    }
    if (line_is_open(&call->line) && completion->ask.stream)
        stream_continue(call);
    if (!line_is_open(&call->line)) {
        for (int64_t i = 0; i < completion->count; i++)
            engine_cancel(call->server->engine, &completion->choices[i].request);
        call->step = ended ? NULL : call->step;
    } else if (!completion->ask.stream && ended) {
        call_delegate(call, answer_write);
    }
    return true;
}

static bool completion_submit(Call *call, Error *error)
{
    Server *server = call->server;
    Completion *completion = call->task;
    pow_exclude(call);
    if (server->sequences + completion->count > server->capacity)
        return FAIL_CALL(call, 429, error, "the queue is full; try again later");
    if (!call_check_grant(call, reservation_promise(&call->reservation, forecast_bytes(&completion->ask)), error))
        return false;
    call->step = line_is_open(&call->line) ? completion_follow : NULL;
    for (int64_t i = 0; call->step && i < completion->count; i++) {
        server->sequences++;
        engine_submit(server->engine, &completion->choices[i].request);
    }
    return true;
}

static bool completion_prepare(Call *call, json_t *body, bool is_chat, Error *error)
{
    Completion *completion = call->task = POOL_NEW(&call->pool, Completion, 1);
    *completion = (Completion){
        .id = pool_format(&call->pool, "%scmpl-%s", is_chat ? "chat" : "", host_random_hex(&call->pool, 16)),
        .created = time(NULL),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    if (!ask_read(call, body, is_chat, &completion->ask, error))
        return false;
    completion->count = completion->ask.prompts.count * completion->ask.n;
    completion->choices = POOL_NEW(&call->pool, Choice, completion->count);
    completion->told = POOL_NEW(&call->pool, Told, completion->count);
    for (int64_t i = 0; i < completion->count; i++)
        choice_prepare(&completion->choices[i], call, &completion->ask, i, &completion->mutex);
    call->step = completion_submit;
    return true;
}

bool completion_of_text(Call *call, json_t *body, Error *error)
{
    return completion_prepare(call, body, false, error);
}

bool completion_of_chat(Call *call, json_t *body, Error *error)
{
    return completion_prepare(call, body, true, error);
}
