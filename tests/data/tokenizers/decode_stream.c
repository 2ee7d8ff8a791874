/* Incremental detokenization, with and without clean_up_tokenization_spaces. */
#include "data/tokenizers/decode_stream.h"

#include "core/buffer.h"
#include "core/math/rng.h"
#include "tests/data/support/datasets.h"

SUITE(decode_stream);

static const char *stream_decode(DecodeStream stream, Tokens tokens)
{
    const char *text = "";
    for (int64_t i = 0; i <= tokens.count; i++) {
        Text piece = i < tokens.count ? decode_stream_step(test_pool(), &stream, tokens.ids[i])
                                      : decode_stream_finish(test_pool(), &stream);
        text = pool_format(test_pool(), "%s%.*s", text, (int)piece.size, piece.size ? piece.bytes : "");
    }
    return text;
}

static const char *sample_decode(const char *name, const char *clean_up, bool starts_text)
{
    Tokenizer tokenizer;
    Text file = text_get(pool_format(test_pool(), TOKENIZERS "%s/tokenizer.json", name));
    bytes_put("t/tokenizer.json", file.bytes, file.size);
    text_put("t/tokenizer_config.json",
             pool_format(test_pool(),
                         "{\"tokenizer_class\": \"PreTrainedTokenizerFast\", \"clean_up_tokenization_spaces\": %s}",
                         clean_up));
    ASSERT_OK(tokenizer_open(test_pool(), "t", &tokenizer, test_error()));
    return stream_decode((DecodeStream){&tokenizer, starts_text},
                         tokenizer_encode_lossy(test_pool(), &tokenizer, text_of("</s>so , it is . n")));
}

Test(decode_stream, a_text_of_its_own_is_decoded_as_the_tokenizers_settings_say)
{
    cr_expect_str_eq(sample_decode("t5", "true", true), "so, it is. n");
    cr_expect_str_eq(sample_decode("t5", "false", true), "so , it is . n");
    cr_expect_str_eq(sample_decode("t5", "true", false), " so , it is . n");
    cr_expect_str_eq(sample_decode("gpt2", "true", true), "so , it is . n"); /* transformers leaves BPE alone */
}

/* Works like Python's str.replace. */
static const char *replaced(const char *text, const char *old, const char *new)
{
    const char *found = strstr(text, old);
    return found ? pool_format(test_pool(), "%.*s%s%s", (int)(found - text), text, new,
                               replaced(found + strlen(old), old, new))
                 : text;
}

Test(decode_stream, cleaning_up_a_byte_at_a_time_equals_replacing_in_the_whole_text)
{
    static const struct {
        const char *pattern, *replacement;
    } rules[] = {{" .", "."},     {" ?", "?"},   {" !", "!"},   {" ,", ","},     {" ' ", "'"},
                 {" n't", "n't"}, {" 'm", "'m"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    static const char *const pieces[] = {" ", " ", " ",   "'", "'", ".",  "?", "!", ",",
                                         "n", "t", "n't", "m", "s", "ve", "r", "e"};
    Tokenizer bytes;
    ASSERT_OK(tokenizer_open(test_pool(), TOKENIZER_BYTES, &bytes, test_error()));
    bytes.clean_up_spaces = true;
    for (int seed = 0; seed < 3000; seed++) {
        Rng rng = rng_create("clean-up", seed);
        const char *text = "";
        for (int64_t left = rng_integer(&rng, 0, 12); left > 0; left--)
            text = pool_format(test_pool(), "%s%s", text, pieces[rng_integer(&rng, 0, COUNT_OF(pieces) - 1)]);
        const char *expected = text;
        for (int i = 0; i < COUNT_OF(rules); i++)
            expected = replaced(expected, rules[i].pattern, rules[i].replacement);
        cr_assert_str_eq(
            stream_decode((DecodeStream){&bytes, true}, tokenizer_encode_lossy(test_pool(), &bytes, text_of(text))),
            expected, "'%s'", text);
    }
}
