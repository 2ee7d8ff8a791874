/* Applies clean_up_tokenization_spaces to a stream of bytes, as a series of small matchers. */
#include "data/tokenizers/decode_stream.h"

/* transformers removes the spaces from these patterns, in this order. Each rule reads what the one before it wrote. */
static const char *const patterns[CLEAN_UP_RULES] = {" .",   " ?",  " !",  " ,",   " ' ",
                                                     " n't", " 'm", " 's", " 've", " 're"};

static void rule_feed(Pool *pool, DecodeStream *stream, int rule, char byte, Text *output);

/* Passes the bytes that a rule holds back to the next rule, without their spaces if the whole pattern matched. */
static void rule_flush(Pool *pool, DecodeStream *stream, int rule, Text *output)
{
    const char *pattern = patterns[rule];
    bool is_complete = !pattern[stream->matched[rule]];
    for (int i = 0; i < stream->matched[rule]; i++)
        if (!is_complete || pattern[i] != ' ')
            rule_feed(pool, stream, rule + 1, pattern[i], output);
    stream->matched[rule] = 0;
}

/* After a mismatch no match can begin within the held bytes, since only the first of them is a space. */
static void rule_feed(Pool *pool, DecodeStream *stream, int rule, char byte, Text *output)
{
    if (rule == CLEAN_UP_RULES) {
        POOL_APPEND(pool, output->bytes, output->size, byte);
        return;
    }
    const char *pattern = patterns[rule];
    if (byte != pattern[stream->matched[rule]])
        rule_flush(pool, stream, rule, output);
    if (byte != pattern[stream->matched[rule]]) {
        rule_feed(pool, stream, rule + 1, byte, output);
        return;
    }
    stream->matched[rule]++;
    if (!pattern[stream->matched[rule]])
        rule_flush(pool, stream, rule, output);
}

Text decode_stream_step(Pool *pool, DecodeStream *stream, int32_t id)
{
    Text token = tokenizer_token_bytes(stream->tokenizer, id);
    if (!stream->starts_text || !token.size)
        return token;
    if (!stream->has_output)
        token = tokenizer_decode(pool, stream->tokenizer, (Tokens){&id, 1});
    stream->has_output = true;
    int first_rule = stream->tokenizer->clean_up_spaces ? 0 : CLEAN_UP_RULES;
    Text output = {0};
    for (int64_t i = 0; i < token.size; i++)
        rule_feed(pool, stream, first_rule, token.bytes[i], &output);
    return output;
}

Text decode_stream_finish(Pool *pool, DecodeStream *stream)
{
    Text output = {0};
    for (int rule = 0; rule < CLEAN_UP_RULES; rule++)
        rule_flush(pool, stream, rule, &output);
    return output;
}
