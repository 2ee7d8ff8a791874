#include "launch/serve/completion.h"

#include "core/host.h"
#include "core/json.h"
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
    pthread_mutex_t mutex;
} Completion;

/* Takes the references. */
static json_t *envelope_create(const Call *call, json_t *choices, json_t *usage)
{
    const Completion *completion = call->task;
    const Ask *ask = &completion->ask;
    const char *object = !ask->is_chat ? "text_completion" : ask->stream ? "chat.completion.chunk" : "chat.completion";
    return json_pack("{s:s,s:s,s:I,s:o,s:o,s:o?}", "id", completion->id, "object", object, "created",
                     (json_int_t)completion->created, "model", json_text(call->server->inference.name), "choices",
                     choices, "usage", usage);
}

static void event_send(Call *call, json_t *choices, json_t *usage)
{
    Pool pool = {0};
    const char *data = json_format(&pool, json_own(&pool, envelope_create(call, choices, usage)), JSON_COMPACT);
    line_stream(&call->line, text_of(pool_format(&pool, "data: %s\n\n", data)));
    pool_free(&pool);
}

/* Takes the reference. */
static void piece_send(Call *call, int64_t index, const Told *told, json_t *piece)
{
    const Completion *completion = call->task;
    const Ask *ask = &completion->ask;
    event_send(call, json_pack("[o]", piece), ask->continuous_usage ? reply_usage_so_far(ask, index, told) : NULL);
}

static bool answer_write(Call *call, Error *error)
{
    Completion *completion = call->task;
    json_t *choices = json_array();
    for (int64_t i = 0; i < completion->count; i++)
        json_array_append_new(
            choices, reply_tell(&completion->choices[i], i, &completion->choices[i].progress, &completion->told[i]));
    return call_answer(call, envelope_create(call, choices, reply_usage(&completion->ask, completion->choices)));
}

/* A client that reads slowly gets fewer and longer events. Gives whether all has been told. */
static bool stream_continue(Call *call)
{
    Completion *completion = call->task;
    bool finished = true;
    for (int64_t i = 0; i < completion->count; i++) {
        Progress progress = choice_progress(&completion->choices[i]);
        bool waits = line_is_behind(&call->line) || progress.ending == ENDING_FAILED;
        json_t *piece = waits ? NULL : reply_tell(&completion->choices[i], i, &progress, &completion->told[i]);
        /* OpenAI's client needs to meet the choices in order, and before they have log-probabilities. */
        for (; piece && completion->ask.is_chat && completion->opened < completion->count; completion->opened++)
            piece_send(call, completion->opened, &(Told){0}, reply_opening(completion->opened));
        if (piece)
            piece_send(call, i, &completion->told[i], piece);
        finished &= completion->told[i].finished;
    }
    return finished;
}

static void stream_finish(Call *call)
{
    const Completion *completion = call->task;
    if (completion->ask.include_usage)
        event_send(call, json_array(), reply_usage(&completion->ask, completion->choices));
    call->answer = text_of("data: [DONE]\n\n");
    call->step = NULL;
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
        if (progress.ending == ENDING_FAILED && call->line.connection)
            line_fail(&call->line, HTTP_INTERNAL,
                      pool_format(&call->pool, "the model's logits are not finite%s",
                                  generation_other_failure(call->server->config)));
    }
    if (!call->line.connection) {
        for (int64_t i = 0; i < completion->count; i++)
            engine_cancel(call->server->engine, &completion->choices[i].request);
        call->step = ended ? NULL : call->step;
    } else if (completion->ask.stream && stream_continue(call)) {
        stream_finish(call);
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
    call->step = call->line.connection ? completion_follow : NULL;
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
