#include "data/tokenizers/decode_stream.h"

/* clean_up_tokenization_spaces takes the spaces out of these, in this order. Each rule reads what the one before wrote.
 */
static const char *const patterns[CLEAN_UP_RULES] = {" .",   " ?",  " !",  " ,",   " ' ",
                                                     " n't", " 'm", " 's", " 've", " 're"};

static void byte_feed(Pool *pool, DecodeStream *decode_stream, int rule, char byte, Text *text);

static void rule_release(Pool *pool, DecodeStream *decode_stream, int rule, Text *text)
{
    const char *pattern = patterns[rule];
    bool matched = !pattern[decode_stream->matched[rule]];
    for (int i = 0; i < decode_stream->matched[rule]; i++)
        if (!matched || pattern[i] != ' ')
            byte_feed(pool, decode_stream, rule + 1, pattern[i], text);
    decode_stream->matched[rule] = 0;
}

/* No match can begin within the bytes that are held, since only the first of them is a space. */
static void byte_feed(Pool *pool, DecodeStream *decode_stream, int rule, char byte, Text *text)
{
    if (rule == CLEAN_UP_RULES) {
        POOL_APPEND(pool, text->bytes, text->size, byte);
        return;
    }
    const char *pattern = patterns[rule];
    if (byte != pattern[decode_stream->matched[rule]])
        rule_release(pool, decode_stream, rule, text);
    if (byte != pattern[decode_stream->matched[rule]])
        byte_feed(pool, decode_stream, rule + 1, byte, text);
    else if (!pattern[++decode_stream->matched[rule]])
        rule_release(pool, decode_stream, rule, text);
}

Text decode_stream_step(Pool *pool, DecodeStream *decode_stream, int32_t id)
{
    Text spelling = tokenizer_token_bytes(decode_stream->tokenizer, id);
    if (!decode_stream->starts_text || !spelling.size)
        return spelling;
    spelling =
        decode_stream->has_output ? spelling : tokenizer_decode(pool, decode_stream->tokenizer, (Tokens){&id, 1});
    decode_stream->has_output = true;
    Text text = {0};
    for (int64_t i = 0; i < spelling.size; i++)
        byte_feed(pool, decode_stream, decode_stream->tokenizer->clean_up_spaces ? 0 : CLEAN_UP_RULES,
                  spelling.bytes[i], &text);
    return text;
}

Text decode_stream_finish(Pool *pool, DecodeStream *decode_stream)
{
    Text text = {0};
    for (int rule = 0; rule < CLEAN_UP_RULES; rule++)
        rule_release(pool, decode_stream, rule, &text);
    return text;
}
