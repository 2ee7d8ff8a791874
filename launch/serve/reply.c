#include "launch/serve/reply.h"

#include <float.h>
#include <math.h>

#include "launch/common/transcript.h"
#include "launch/serve/server.h"
#include "launch/serve/tokens.h"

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

static json_t *chat_logprobs(Pool *pool, const Tokenizer *tokenizer, const Progress *progress, Told *told)
{
    json_t *content = json_array();
    for (; told->logged < progress->logged_count; told->logged++) {
        const Sample *sample = &progress->logged[told->logged].sample;
        json_t *entry = chat_token_describe(pool, tokenizer, sample->token);
        json_t *top = json_array();
        for (int i = 0; i < sample->top_count; i++)
            json_array_append_new(top, chat_token_describe(pool, tokenizer, sample->top[i]));
        json_object_set_new(entry, "top_logprobs", top);
        json_array_append_new(content, entry);
    }
    return json_pack("{s:o}", "content", content);
}

/* The likeliest tokens and then the chosen one. Of two that read alike, the likelier stays. */
static json_t *text_top_describe(Pool *pool, const Tokenizer *tokenizer, const Sample *sample)
{
    if (isnan(sample->token.logprob))
        return json_null();
    json_t *top = json_object();
    for (int i = 0; i <= sample->top_count; i++) {
        Scored scored = i < sample->top_count ? sample->top[i] : sample->token;
        const char *label = token_label(pool, tokenizer, scored.id);
        if (!json_object_get(top, label))
            json_object_set_new(top, label, logprob_describe(scored));
    }
    return top;
}

/* The whole characters in the text's first `offset` bytes, which a stop may since have cut off. */
static int64_t characters_before(Pool *pool, Text text, int64_t offset, Told *told)
{
    Text fresh = transcript_take(pool, (Text){text.bytes, offset}, false, &told->counted_bytes);
    for (int64_t at = 0; at < fresh.size; told->characters++)
        character_next(fresh, &at);
    return told->characters;
}

static json_t *text_logprobs(Pool *pool, const Tokenizer *tokenizer, const Progress *progress, Told *told)
{
    json_t *tokens = json_array(), *logprobs = json_array(), *tops = json_array(), *offsets = json_array();
    for (; told->logged < progress->logged_count; told->logged++) {
        const Logged *logged = &progress->logged[told->logged];
        json_array_append_new(tokens, json_string(token_label(pool, tokenizer, logged->sample.token.id)));
        json_array_append_new(logprobs, logprob_describe(logged->sample.token));
        json_array_append_new(tops, text_top_describe(pool, tokenizer, &logged->sample));
        json_array_append_new(offsets, json_integer(characters_before(pool, progress->text, logged->offset, told)));
    }
    return json_pack("{s:o,s:o,s:o,s:o}", "tokens", tokens, "token_logprobs", logprobs, "top_logprobs", tops,
                     "text_offset", offsets);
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

json_t *reply_tell(const Choice *choice, int64_t index, const Progress *progress, Told *told)
{
    const Ask *ask = choice->ask;
    if (told->finished || (!progress->ended && told->tokens == progress->reply.count))
        return NULL;
    Pool pool = {0};
    const Tokenizer *tokenizer = server_tokenizer(choice->call->server);
    Text text =
        transcript_take(&pool, (Text){progress->text.bytes, progress->certain_size}, progress->ended, &told->bytes);
    json_t *piece = piece_create(ask, index, text);
    json_object_set_new(piece, "logprobs",
                        ask->logprobs ? (ask->is_chat ? chat_logprobs : text_logprobs)(&pool, tokenizer, progress, told)
                                      : json_null());
    if (ask->return_token_ids)
        json_object_set_new(piece, "token_ids", tokens_list(progress->reply, told->tokens));
    json_object_set_new(piece, "finish_reason",
                        progress->ended ? json_string(progress->ending == ENDING_STOPPED ? "stop" : "length")
                                        : json_null());
    told->tokens = progress->reply.count;
    told->finished = progress->ended;
    pool_free(&pool);
    return piece;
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
