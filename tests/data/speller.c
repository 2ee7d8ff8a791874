#include "data/speller.h"

#include "core/draw.h"
#include "data/tokenizers/buffer.h"
#include "tests/data/loaded.h"

SUITE(speller);

static const char *spelt(Speller speller, Tokens tokens)
{
    const char *text = "";
    for (int64_t i = 0; i <= tokens.count; i++) {
        Text piece = i < tokens.count ? speller_add(test_pool(), &speller, tokens.ids[i])
                                      : speller_finish(test_pool(), &speller);
        text = pool_format(test_pool(), "%s%.*s", text, (int)piece.size, piece.size ? piece.bytes : "");
    }
    return text;
}

static const char *reply_of(const char *name, const char *tidies, bool stands_alone)
{
    Tokenizer tokenizer;
    Text file = text_get(pool_format(test_pool(), TOKENIZERS "%s/tokenizer.json", name));
    bytes_put("t/tokenizer.json", file.bytes, file.size);
    text_put("t/tokenizer_config.json",
             pool_format(test_pool(),
                         "{\"tokenizer_class\": \"PreTrainedTokenizerFast\", \"clean_up_tokenization_spaces\": %s}",
                         tidies));
    ASSERT_OK(tokenizer_open(test_pool(), "t", &tokenizer, test_error()));
    return spelt((Speller){&tokenizer, stands_alone},
                 tokenizer_encode(test_pool(), &tokenizer, text_of("</s>so , it is . n")));
}

Test(speller, a_text_of_its_own_is_decoded_as_the_tokenizers_settings_say)
{
    cr_expect_str_eq(reply_of("t5", "true", true), "so, it is. n");
    cr_expect_str_eq(reply_of("t5", "false", true), "so , it is . n");
    cr_expect_str_eq(reply_of("t5", "true", false), " so , it is . n");
    cr_expect_str_eq(reply_of("gpt2", "true", true), "so , it is . n"); /* transformers leaves BPE alone */
}

/* As Python's str.replace. */
static const char *replaced(const char *text, const char *old, const char *new)
{
    const char *found = strstr(text, old);
    return found ? pool_format(test_pool(), "%.*s%s%s", (int)(found - text), text, new,
                               replaced(found + strlen(old), old, new))
                 : text;
}

Test(speller, tidying_a_byte_at_a_time_equals_replacing_in_the_whole_text)
{
    static const char *const rules[][2] = {{" .", "."},     {" ?", "?"},     {" !", "!"},   {" ,", ","},
                                           {" ' ", "'"},    {" n't", "n't"}, {" 'm", "'m"}, {" 's", "'s"},
                                           {" 've", "'ve"}, {" 're", "'re"}};
    static const char *const pieces[] = {" ", " ", " ",   "'", "'", ".",  "?", "!", ",",
                                         "n", "t", "n't", "m", "s", "ve", "r", "e"};
    Tokenizer bytes;
    ASSERT_OK(tokenizer_open(test_pool(), TOKENIZER_BYTES, &bytes, test_error()));
    bytes.tidies_spaces = true;
    for (int seed = 0; seed < 3000; seed++) {
        Draw draw = draw_begin("speller", seed);
        const char *text = "";
        for (int64_t left = draw_integer(&draw, 0, 12); left > 0; left--)
            text = pool_format(test_pool(), "%s%s", text, pieces[draw_integer(&draw, 0, COUNT_OF(pieces) - 1)]);
        const char *expected = text;
        for (int i = 0; i < COUNT_OF(rules); i++)
            expected = replaced(expected, rules[i][0], rules[i][1]);
        cr_assert_str_eq(spelt((Speller){&bytes, true}, tokenizer_encode(test_pool(), &bytes, text_of(text))), expected,
                         "'%s'", text);
    }
}
