#include "launch/serve/openai/completion_response.h"

#include "launch/serve/server.h"

static const char *object_type(const CompletionRequest *params)
{
    if (!params->is_chat)
        return "text_completion";
    return params->stream ? "chat.completion.chunk" : "chat.completion";
}

/* A whole response and a stream's chunk have the same envelope. This writes it up to the first of its choices. */
static void envelope_open(HttpRequest *request)
{
    const Completion *completion = request->state;
    OutputBuffer *body = &request->response_body;
    if (completion->params.stream)
        output_append_string(body, SSE_EVENT_START);
    json_t *head =
        json_pack("{s:s,s:s,s:I,s:o}", "id", completion->id, "object", object_type(&completion->params), "created",
                  (json_int_t)completion->created, "model", json_string_lossy(request->server->inference.name));
    output_open_object(body, head);
    output_append_string(body, ",\"choices\":[");
}

/* Steals the reference to `usage`. */
static void envelope_close(HttpRequest *request, json_t *usage)
{
    const Completion *completion = request->state;
    OutputBuffer *body = &request->response_body;
    output_append_string(body, "],\"usage\":");
    output_append_json(body, usage);
    output_append_string(body, completion->params.stream ? "}" SSE_EVENT_END : "}");
}

static json_t *usage_json(json_int_t prompt_tokens, json_int_t completion_tokens)
{
    return json_pack("{s:I,s:I,s:I}", "prompt_tokens", prompt_tokens, "completion_tokens", completion_tokens,
                     "total_tokens", prompt_tokens + completion_tokens);
}

/* All choices must have finished. A prompt counts once, however many choices it has. */
static json_t *total_usage(const Completion *completion)
{
    const CompletionRequest *params = &completion->params;
    json_int_t prompt_tokens = 0;
    json_int_t cached_tokens = 0;
    json_int_t completion_tokens = 0;
    for (int64_t i = 0; i < params->prompts.count; i++) {
        prompt_tokens += params->prompts.items[i].tokens.count;
        cached_tokens += completion->choices[i * params->n].engine_request.num_cached_tokens;
    }
    for (int64_t i = 0; i < completion->choice_count; i++)
        completion_tokens += completion->choices[i].output.tokens.count;
    json_t *usage = usage_json(prompt_tokens, completion_tokens);
    json_object_set_new(usage, "prompt_tokens_details", json_pack("{s:I}", "cached_tokens", cached_tokens));
    return usage;
}

/* Returns null, unless every chunk is to show its choice's usage so far. */
static json_t *chunk_usage(const CompletionRequest *params, int64_t index, int64_t tokens_sent)
{
    if (!params->continuous_usage_stats)
        return json_null();
    return usage_json(params->prompts.items[index / params->n].tokens.count, tokens_sent);
}

bool completion_write_response(HttpRequest *request, Error *error)
{
    Completion *completion = request->state;
    envelope_open(request);
    for (int64_t i = 0; i < completion->choice_count; i++) {
        const Choice *choice = &completion->choices[i];
        if (i > 0)
            output_append_string(&request->response_body, ",");
        choice_write_json(&request->response_body, choice, i, choice->output, &completion->cursors[i]);
    }
    envelope_close(request, total_usage(completion));
    return request_finish(request, JSON_CONTENT_TYPE);
}

/* OpenAI's client needs to meet a chat's choices in order, and before any of them has logprobs. */
static void role_chunks_write(HttpRequest *request)
{
    Completion *completion = request->state;
    while (completion->roles_sent < completion->choice_count) {
        int64_t index = completion->roles_sent;
        envelope_open(request);
        output_append_json(&request->response_body, choice_role_chunk(index));
        envelope_close(request, chunk_usage(&completion->params, index, 0));
        completion->roles_sent++;
    }
}

static bool client_keeps_up(const HttpRequest *request)
{
    return request->response.unsent.size + request->response_body.size < MAX_UNSENT_BYTES;
}

/* A client that reads slowly gets fewer and longer chunks. */
static void choice_chunks_write(HttpRequest *request, int64_t index)
{
    Completion *completion = request->state;
    const Choice *choice = &completion->choices[index];
    StreamCursor *cursor = &completion->cursors[index];
    ChoiceOutput output = choice_snapshot(choice);
    if (output.finish_reason == FINISH_ERROR)
        return;
    while (client_keeps_up(request) && choice_has_unsent(&output, cursor)) {
        if (completion->params.is_chat)
            role_chunks_write(request);
        envelope_open(request);
        choice_write_json(&request->response_body, choice, index, output, cursor);
        envelope_close(request, chunk_usage(&completion->params, index, cursor->tokens));
    }
}

bool completion_write_events(HttpRequest *request, Error *error)
{
    Completion *completion = request->state;
    bool all_sent = true;
    for (int64_t i = 0; i < completion->choice_count; i++) {
        choice_chunks_write(request, i);
        all_sent = all_sent && completion->cursors[i].finished;
    }
    if (!all_sent)
        return true;
    if (completion->params.include_usage) {
        envelope_open(request);
        envelope_close(request, total_usage(completion));
    }
    output_append_string(&request->response_body, SSE_EVENT_START "[DONE]" SSE_EVENT_END);
    completion->stream_done = true;
    return true;
}
