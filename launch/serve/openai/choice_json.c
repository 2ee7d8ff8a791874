#include "launch/serve/openai/choice_json.h"

#include <float.h>
#include <math.h>

#include "core/buffer.h"
#include "launch/common/text/text_stream.h"
#include "launch/serve/openai/tokenize.h"
#include "launch/serve/server.h"

enum { MAX_LOGGED_IN_EVENT = 16 };

/* JSON has no infinity. */
static json_t *logprob_describe(TokenLogprob scored)
{
    return isnan(scored.logprob) ? json_null() : json_real(fmaxf(scored.logprob, -FLT_MAX));
}

static json_t *chat_token_describe(Pool *pool, const Tokenizer *tokenizer, TokenLogprob scored)
{
    Text shown = token_display_text(tokenizer, scored.id);
    json_t *bytes = json_array();
    for (int64_t i = 0; i < shown.size; i++)
        json_array_append_new(bytes, json_integer((unsigned char)shown.bytes[i]));
    return json_pack("{s:s,s:o,s:o}", "token", token_label(pool, tokenizer, scored.id), "logprob",
                     logprob_describe(scored), "bytes", bytes);
}

/* An item of one of the lists of log-probabilities. */
typedef struct {
    Pool pool;
    const Tokenizer *tokenizer;
    const LogprobEntry *logged;
    Text text;
    StreamCursor *told;
} Item;

static json_t *chat_entry_describe(Item *item)
{
    const SamplerOutput *sample = &item->logged->sample;
    json_t *entry = chat_token_describe(&item->pool, item->tokenizer, sample->token);
    json_t *top = json_array();
    for (int i = 0; i < sample->top_count; i++)
        json_array_append_new(top, chat_token_describe(&item->pool, item->tokenizer, sample->top[i]));
    json_object_set_new(entry, "top_logprobs", top);
    return entry;
}

static json_t *text_token_describe(Item *item)
{
    return json_string(token_label(&item->pool, item->tokenizer, item->logged->sample.token.id));
}

static json_t *text_logprob_describe(Item *item)
{
    return logprob_describe(item->logged->sample.token);
}

/* The likeliest tokens and then the chosen one. Of two that read alike, the likelier stays. */
static json_t *text_top_describe(Item *item)
{
    const SamplerOutput *sample = &item->logged->sample;
    if (isnan(sample->token.logprob))
        return json_null();
    json_t *top = json_object();
    for (int i = 0; i <= sample->top_count; i++) {
        TokenLogprob scored = i < sample->top_count ? sample->top[i] : sample->token;
        const char *label = token_label(&item->pool, item->tokenizer, scored.id);
        if (!json_object_get(top, label))
            json_object_set_new(top, label, logprob_describe(scored));
    }
    return top;
}

/* The whole characters before the token, which a stop may since have cut off. */
static json_t *text_offset_describe(Item *item)
{
    StreamCursor *told = item->told;
    Text fresh =
        text_stream_read(&item->pool, (Text){item->text.bytes, item->logged->offset}, false, &told->counted_bytes);
    for (int64_t at = 0; at < fresh.size; told->characters++)
        utf8_next(fresh, &at);
    return json_integer(told->characters);
}

typedef struct {
    const char *opening;
    json_t *(*describe)(Item *item);
} LogprobList;

static const LogprobList chat_lists[] = {{"{\"content\":[", chat_entry_describe}, {0}};

static const LogprobList text_lists[] = {
    {"{\"tokens\":[", text_token_describe},
    {"],\"token_logprobs\":[", text_logprob_describe},
    {"],\"top_logprobs\":[", text_top_describe},
    {"],\"text_offset\":[", text_offset_describe},
    {0},
};

/* An item at a time, since a tree of JSON takes ten times the memory of its text. */
static void logprobs_write(OutputBuffer *output, const Choice *choice, const ChoiceOutput *progress, StreamCursor *told)
{
    Item item = {.tokenizer = server_tokenizer(choice->http_request->server), .text = progress->text, .told = told};
    for (const LogprobList *list = choice->params->is_chat ? chat_lists : text_lists; list->opening; list++) {
        output_append(output, text_of(list->opening));
        for (int64_t i = told->logprobs; i < progress->logprob_count; i++) {
            item.logged = &progress->logprobs[i];
            output_append(output, text_of(i > told->logprobs ? "," : ""));
            output_append_json(output, list->describe(&item));
            pool_free(&item.pool);
        }
    }
    output_append(output, text_of("]}"));
    told->logprobs = progress->logprob_count;
}

json_t *choice_role_chunk(int64_t index)
{
    return json_pack("{s:I,s:{s:s,s:s},s:n,s:n}", "index", (json_int_t)index, "delta", "role", "assistant", "content",
                     "", "logprobs", "finish_reason");
}

static json_t *piece_create(const CompletionRequest *params, int64_t index, Text text)
{
    json_t *content = json_stringn(text.bytes, (size_t)text.size);
    if (params->is_chat)
        content = json_pack("{s:s*,s:o}", "role", params->stream ? NULL : "assistant", "content", content);
    return json_pack("{s:I,s:o}", "index", (json_int_t)index,
                     !params->is_chat ? "text"
                     : params->stream ? "delta"
                                      : "message",
                     content);
}

bool choice_has_unsent(const ChoiceOutput *progress, const StreamCursor *told)
{
    return !told->finished && (progress->finished || told->tokens < progress->tokens.count);
}

/* What a slow client has missed may be much, and comes in several events. */
static ChoiceOutput progress_for_event(ChoiceOutput progress, const StreamCursor *told)
{
    int64_t later = progress.logprob_count - told->logprobs - MAX_LOGGED_IN_EVENT;
    if (later <= 0)
        return progress;
    progress.logprob_count -= later;
    progress.tokens.count = max_i64(0, progress.tokens.count - later);
    progress.stable_size = min_i64(progress.stable_size, progress.logprobs[progress.logprob_count].offset);
    progress.finished = false;
    return progress;
}

void choice_write_json(OutputBuffer *output, const Choice *choice, int64_t index, ChoiceOutput progress,
                       StreamCursor *told)
{
    const CompletionRequest *params = choice->params;
    Pool pool = {0};
    progress = params->stream ? progress_for_event(progress, told) : progress;
    Text text =
        text_stream_read(&pool, (Text){progress.text.bytes, progress.stable_size}, progress.finished, &told->bytes);
    output_open_object(output, piece_create(params, index, text));
    pool_free(&pool);
    output_append(output, text_of(params->logprobs ? ",\"logprobs\":" : ",\"logprobs\":null"));
    if (params->logprobs)
        logprobs_write(output, choice, &progress, told);
    if (params->return_token_ids) {
        output_append(output, text_of(",\"token_ids\":"));
        token_ids_write(output, progress.tokens, told->tokens);
    }
    output_append(output, text_of(!progress.finished                      ? ",\"finish_reason\":null}"
                                  : progress.finish_reason == FINISH_STOP ? ",\"finish_reason\":\"stop\"}"
                                                                          : ",\"finish_reason\":\"length\"}"));
    told->tokens = progress.tokens.count;
    told->finished = progress.finished;
}

json_t *usage_of_choice(const CompletionRequest *params, int64_t index, const StreamCursor *told)
{
    json_int_t prompt = params->prompts.items[index / params->n].tokens.count;
    return json_pack("{s:I,s:I,s:I}", "prompt_tokens", prompt, "completion_tokens", (json_int_t)told->tokens,
                     "total_tokens", prompt + told->tokens);
}

/* A prompt counts once, however many choices it has. */
json_t *usage_of_request(const CompletionRequest *params, const Choice *choices)
{
    json_int_t prompt = 0, cached = 0, generated = 0;
    for (int64_t i = 0; i < params->prompts.count * params->n; i++) {
        prompt += i % params->n ? 0 : params->prompts.items[i / params->n].tokens.count;
        cached += i % params->n ? 0 : choices[i].engine_request.num_cached_tokens;
        generated += choices[i].output.tokens.count;
    }
    return json_pack("{s:I,s:I,s:I,s:{s:I}}", "prompt_tokens", prompt, "completion_tokens", generated, "total_tokens",
                     prompt + generated, "prompt_tokens_details", "cached_tokens", cached);
}
