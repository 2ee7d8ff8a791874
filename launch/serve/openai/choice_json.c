#include "launch/serve/openai/choice_json.h"

#include <float.h>
#include <math.h>

#include "core/buffer.h"
#include "launch/common/text/text_stream.h"
#include "launch/serve/openai/tokenize.h"
#include "launch/serve/server.h"

enum { MAX_CHUNK_LOGPROBS = 16 };

/* Returns a token as a JSON string can hold it. Bytes that are not whole characters are written as OpenAI does, such as
 * "bytes:\xe2\x82". */
static const char *token_label(Pool *pool, const Tokenizer *tokenizer, int32_t id)
{
    Text text = token_display_text(tokenizer, id);
    const char *label = text_repair_utf8(pool, text).bytes;
    if (text_equal(text_of(label), text))
        return label;
    label = "bytes:";
    for (int64_t i = 0; i < text.size; i++)
        label = pool_format(pool, "%s\\x%02x", label, (unsigned char)text.bytes[i]);
    return label;
}

/* JSON has no infinity, so the lowest float stands for it. */
static json_t *logprob_json(TokenLogprob token)
{
    return isnan(token.logprob) ? json_null() : json_real(fmaxf(token.logprob, -FLT_MAX));
}

/* The token for which the functions below make an item of a list under `logprobs`. */
typedef struct {
    Pool pool; /* it is freed after each item */
    const Tokenizer *tokenizer;
    const LogprobEntry *entry;
    Text text; /* the choice's */
    StreamCursor *cursor;
} LogprobItem;

static json_t *chat_token_json(LogprobItem *item, TokenLogprob token)
{
    Text text = token_display_text(item->tokenizer, token.id);
    json_t *bytes = json_array();
    for (int64_t i = 0; i < text.size; i++)
        json_array_append_new(bytes, json_integer((unsigned char)text.bytes[i]));
    return json_pack("{s:s,s:o,s:o}", "token", token_label(&item->pool, item->tokenizer, token.id), "logprob",
                     logprob_json(token), "bytes", bytes);
}

static json_t *content_item(LogprobItem *item)
{
    const SamplerOutput *sample = &item->entry->sample;
    json_t *json = chat_token_json(item, sample->token);
    json_t *top = json_array();
    for (int i = 0; i < sample->top_count; i++)
        json_array_append_new(top, chat_token_json(item, sample->top[i]));
    json_object_set_new(json, "top_logprobs", top);
    return json;
}

static json_t *tokens_item(LogprobItem *item)
{
    return json_string(token_label(&item->pool, item->tokenizer, item->entry->sample.token.id));
}

static json_t *token_logprobs_item(LogprobItem *item)
{
    return logprob_json(item->entry->sample.token);
}

/* Maps the top tokens, and then the sampled one, to their logprobs. Of two with one label, the likelier stays. */
static json_t *top_logprobs_item(LogprobItem *item)
{
    const SamplerOutput *sample = &item->entry->sample;
    if (isnan(sample->token.logprob))
        return json_null();
    json_t *top = json_object();
    for (int i = 0; i <= sample->top_count; i++) {
        TokenLogprob token = i < sample->top_count ? sample->top[i] : sample->token;
        const char *label = token_label(&item->pool, item->tokenizer, token.id);
        if (!json_object_get(top, label))
            json_object_set_new(top, label, logprob_json(token));
    }
    return top;
}

/* Counts the whole characters before the token, even if a stop string has since cut them from the text. */
static json_t *text_offset_item(LogprobItem *item)
{
    StreamCursor *cursor = item->cursor;
    Text before_token = {item->text.bytes, item->entry->offset};
    Text uncounted = text_stream_read(&item->pool, before_token, false, &cursor->offset_bytes);
    int64_t position = 0;
    while (position < uncounted.size) {
        utf8_next(uncounted, &position);
        cursor->offset_characters++;
    }
    return json_integer(cursor->offset_characters);
}

/* A list under `logprobs`, which has an item for each token. A table ends with an empty row. */
typedef struct {
    const char *opening; /* the JSON before its first item */
    json_t *(*item_json)(LogprobItem *item);
} LogprobList;

static const LogprobList chat_lists[] = {{"{\"content\":[", content_item}, {0}};

static const LogprobList text_lists[] = {
    {"{\"tokens\":[", tokens_item},
    {"],\"token_logprobs\":[", token_logprobs_item},
    {"],\"top_logprobs\":[", top_logprobs_item},
    {"],\"text_offset\":[", text_offset_item},
    {0},
};

/* Writes one item at a time, since a tree of JSON takes ten times the memory of its text. */
static void logprobs_write(OutputBuffer *body, const Choice *choice, const ChoiceOutput *output, StreamCursor *cursor)
{
    LogprobItem item = {
        .tokenizer = server_tokenizer(choice->http_request->server),
        .text = output->text,
        .cursor = cursor,
    };
    const LogprobList *lists = choice->params->is_chat ? chat_lists : text_lists;
    for (const LogprobList *list = lists; list->opening; list++) {
        output_append_string(body, list->opening);
        for (int64_t i = cursor->logprobs; i < output->logprob_count; i++) {
            item.entry = &output->logprobs[i];
            if (i > cursor->logprobs)
                output_append_string(body, ",");
            output_append_json(body, list->item_json(&item));
            pool_free(&item.pool);
        }
    }
    output_append_string(body, "]}");
    cursor->logprobs = output->logprob_count;
}

json_t *choice_role_chunk(int64_t index)
{
    return json_pack("{s:I,s:{s:s,s:s},s:n,s:n}", "index", (json_int_t)index, "delta", "role", "assistant", "content",
                     "", "logprobs", "finish_reason");
}

/* Returns a choice with only its index and its text. */
static json_t *choice_head(const CompletionRequest *params, json_int_t index, Text text)
{
    json_t *content = json_stringn(text.bytes, (size_t)text.size);
    if (!params->is_chat)
        return json_pack("{s:I,s:o}", "index", index, "text", content);
    if (params->stream)
        return json_pack("{s:I,s:{s:o}}", "index", index, "delta", "content", content);
    return json_pack("{s:I,s:{s:s,s:o}}", "index", index, "message", "role", "assistant", "content", content);
}

static const char *finish_reason_json(const ChoiceOutput *output)
{
    if (!output->finished)
        return "null";
    return output->finish_reason == FINISH_STOP ? "\"stop\"" : "\"length\"";
}

bool choice_has_unsent(const ChoiceOutput *output, const StreamCursor *cursor)
{
    return !cursor->finished && (output->finished || cursor->tokens < output->tokens.count);
}

/* A slow client may be far behind. This shortens the output so that one chunk has at most MAX_CHUNK_LOGPROBS. */
static ChoiceOutput limit_to_chunk(ChoiceOutput output, const StreamCursor *cursor)
{
    int64_t excess = output.logprob_count - cursor->logprobs - MAX_CHUNK_LOGPROBS;
    if (excess <= 0)
        return output;
    output.logprob_count -= excess;
    output.tokens.count = max_i64(0, output.tokens.count - excess);
    output.stable_size = min_i64(output.stable_size, output.logprobs[output.logprob_count].offset);
    output.finished = false;
    return output;
}

void choice_write_json(OutputBuffer *body, const Choice *choice, int64_t index, ChoiceOutput output,
                       StreamCursor *cursor)
{
    const CompletionRequest *params = choice->params;
    if (params->stream)
        output = limit_to_chunk(output, cursor);
    Pool pool = {0};
    Text stable = {output.text.bytes, output.stable_size};
    Text text = text_stream_read(&pool, stable, output.finished, &cursor->bytes);
    output_open_object(body, choice_head(params, index, text));
    pool_free(&pool);

    output_append_string(body, ",\"logprobs\":");
    if (params->logprobs)
        logprobs_write(body, choice, &output, cursor);
    else
        output_append_string(body, "null");
    if (params->return_token_ids) {
        output_append_string(body, ",\"token_ids\":");
        token_ids_write(body, output.tokens, cursor->tokens);
    }
    output_append_string(body, ",\"finish_reason\":");
    output_append_string(body, finish_reason_json(&output));
    output_append_string(body, "}");
    cursor->tokens = output.tokens.count;
    cursor->finished = output.finished;
}
