#include "launch/serve/reply.h"

#include <float.h>
#include <math.h>

#include "data/tokenizers/buffer.h"
#include "launch/common/transcript.h"
#include "launch/serve/server.h"
#include "launch/serve/tokens.h"

enum { MOST_LOGGED_IN_EVENT = 16 };

/* JSON has no infinity. */
static json_t *logprob_describe(Scored scored)
{
    return isnan(scored.logprob) ? json_null() : json_real(fmaxf(scored.logprob, -FLT_MAX));
}

static json_t *chat_token_describe(Pool *pool, const Tokenizer *tokenizer, Scored scored)
{
    Text shown = token_shown(tokenizer, scored.id);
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
    const Logged *logged;
    Text text;
    Told *told;
} Item;

static json_t *chat_entry_describe(Item *item)
{
    const Sample *sample = &item->logged->sample;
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
    const Sample *sample = &item->logged->sample;
    if (isnan(sample->token.logprob))
        return json_null();
    json_t *top = json_object();
    for (int i = 0; i <= sample->top_count; i++) {
        Scored scored = i < sample->top_count ? sample->top[i] : sample->token;
        const char *label = token_label(&item->pool, item->tokenizer, scored.id);
        if (!json_object_get(top, label))
            json_object_set_new(top, label, logprob_describe(scored));
    }
    return top;
}

/* The whole characters before the token, which a stop may since have cut off. */
static json_t *text_offset_describe(Item *item)
{
    Told *told = item->told;
    Text fresh =
        transcript_take(&item->pool, (Text){item->text.bytes, item->logged->offset}, false, &told->counted_bytes);
    for (int64_t at = 0; at < fresh.size; told->characters++)
        character_next(fresh, &at);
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
static void logprobs_write(Output *output, const Choice *choice, const Progress *progress, Told *told)
{
    Item item = {.tokenizer = server_tokenizer(choice->call->server), .text = progress->text, .told = told};
    for (const LogprobList *list = choice->ask->is_chat ? chat_lists : text_lists; list->opening; list++) {
        output_add(output, text_of(list->opening));
        for (int64_t i = told->logged; i < progress->logged_count; i++) {
            item.logged = &progress->logged[i];
            output_add(output, text_of(i > told->logged ? "," : ""));
            output_add_json(output, list->describe(&item));
            pool_free(&item.pool);
        }
    }
    output_add(output, text_of("]}"));
    told->logged = progress->logged_count;
}

json_t *reply_opening(int64_t index)
{
    return json_pack("{s:I,s:{s:s,s:s},s:n,s:n}", "index", (json_int_t)index, "delta", "role", "assistant", "content",
                     "", "logprobs", "finish_reason");
}

static json_t *piece_create(const Ask *ask, int64_t index, Text text)
{
    json_t *content = json_stringn(text.bytes, (size_t)text.size);
    if (ask->is_chat)
        content = json_pack("{s:s*,s:o}", "role", ask->stream ? NULL : "assistant", "content", content);
    return json_pack("{s:I,s:o}", "index", (json_int_t)index,
                     !ask->is_chat ? "text"
                     : ask->stream ? "delta"
                                   : "message",
                     content);
}

bool reply_has_news(const Progress *progress, const Told *told)
{
    return !told->finished && (progress->ended || told->tokens < progress->reply.count);
}

/* What a slow client has missed may be much, and comes in several events. */
static Progress progress_for_event(Progress progress, const Told *told)
{
    int64_t later = progress.logged_count - told->logged - MOST_LOGGED_IN_EVENT;
    if (later <= 0)
        return progress;
    progress.logged_count -= later;
    progress.reply.count = max_i64(0, progress.reply.count - later);
    progress.certain_size = min_i64(progress.certain_size, progress.logged[progress.logged_count].offset);
    progress.ended = false;
    return progress;
}

void reply_tell(Output *output, const Choice *choice, int64_t index, Progress progress, Told *told)
{
    const Ask *ask = choice->ask;
    Pool pool = {0};
    progress = ask->stream ? progress_for_event(progress, told) : progress;
    Text text =
        transcript_take(&pool, (Text){progress.text.bytes, progress.certain_size}, progress.ended, &told->bytes);
    output_open_object(output, piece_create(ask, index, text));
    pool_free(&pool);
    output_add(output, text_of(ask->logprobs ? ",\"logprobs\":" : ",\"logprobs\":null"));
    if (ask->logprobs)
        logprobs_write(output, choice, &progress, told);
    if (ask->return_token_ids) {
        output_add(output, text_of(",\"token_ids\":"));
        tokens_write(output, progress.reply, told->tokens);
    }
    output_add(output, text_of(!progress.ended                     ? ",\"finish_reason\":null}"
                               : progress.ending == ENDING_STOPPED ? ",\"finish_reason\":\"stop\"}"
                                                                   : ",\"finish_reason\":\"length\"}"));
    told->tokens = progress.reply.count;
    told->finished = progress.ended;
}

json_t *reply_usage_so_far(const Ask *ask, int64_t index, const Told *told)
{
    json_int_t prompt = ask->prompts.items[index / ask->n].tokens.count;
    return json_pack("{s:I,s:I,s:I}", "prompt_tokens", prompt, "completion_tokens", (json_int_t)told->tokens,
                     "total_tokens", prompt + told->tokens);
}

/* A prompt counts once, however many choices it has. */
json_t *reply_usage(const Ask *ask, const Choice *choices)
{
    json_int_t prompt = 0, cached = 0, generated = 0;
    for (int64_t i = 0; i < ask->prompts.count * ask->n; i++) {
        prompt += i % ask->n ? 0 : ask->prompts.items[i / ask->n].tokens.count;
        cached += i % ask->n ? 0 : choices[i].request.cached_tokens;
        generated += choices[i].progress.reply.count;
    }
    return json_pack("{s:I,s:I,s:I,s:{s:I}}", "prompt_tokens", prompt, "completion_tokens", generated, "total_tokens",
                     prompt + generated, "prompt_tokens_details", "cached_tokens", cached);
}
