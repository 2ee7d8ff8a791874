/* Adding special tokens. tests/peers/added_tokens.py compares the ids with transformers'. */
#include "data/tokenizers/special_tokens.h"
#include "tests/data/tokenizers/fixtures.h"

SUITE(special_tokens);

static StringList tokens_of(const char *yaml)
{
    StringList tokens;
    ASSERT_OK(special_tokens_read_list(test_pool(), yaml_of(yaml), &tokens, test_error()));
    return tokens;
}

static Tokenizer extended(Tokenizer tokenizer, const char *yaml)
{
    ASSERT_OK(tokenizer_add_special_tokens(test_pool(), &tokenizer, tokens_of(yaml), "llama", test_error()));
    return tokenizer;
}

static Tokenizer opened_for_llama(const char *name)
{
    Tokenizer tokenizer;
    ASSERT_OK(tokenizer_open_with(test_pool(), name, (TokenizerOptions){"llama"}, &tokenizer, test_error()));
    return tokenizer;
}

static Tokenizer saved_and_reopened(const Tokenizer *tokenizer)
{
    ASSERT_OK(folder_remove("copy", test_error()));
    for (const TokenizerFile *file = tokenizer->files.items; file < tokenizer->files.items + tokenizer->files.count;
         file++)
        bytes_put(path_join(test_pool(), "copy", file->name), file->text.bytes, file->text.size);
    return opened_for_llama("copy");
}

Test(special_tokens, every_kind_of_tokenizer_gives_them_the_next_ids_and_keeps_the_others)
{
    static const char *const styles[] = {"gpt2", "gpt2-merges", "llama2", "llama2-model", "qwen", "t5", "t5-model"};
    const Text sample = text_of("The rain in 1999, </s> <extra_id_3><|endoftext|> and so on.");
    for (int i = 0; i < COUNT_OF(styles); i++) {
        Tokenizer before = opened_for_llama(fixture_path(styles[i]));
        Tokenizer after = extended(before, "['<|open|>', '<|shut|>']");
        int first = (int)before.vocab_size;
        cr_expect_eq(after.vocab_size, first + 2, "%s", styles[i]);
        cr_expect_str_eq(ids_of(&after, text_of("<|shut|><|open|>")),
                         pool_format(test_pool(), "[%d,%d]", first + 1, first), "%s", styles[i]);
        cr_expect(tokenizer_is_special(&after, first));
        cr_expect_str_eq(ids_of(&after, sample), ids_of(&before, sample), "%s", styles[i]);
        cr_expect(after.eos_token_id == before.eos_token_id && after.prefix_token_id == before.prefix_token_id);
        cr_expect_str_neq(after.digest.hex, before.digest.hex);
        cr_expect_str_neq(after.encoding_digest.hex, before.encoding_digest.hex);

        Tokenizer copy = saved_and_reopened(&after);
        cr_expect_str_eq(copy.encoding_digest.hex, after.encoding_digest.hex, "%s", styles[i]);
        cr_expect_str_eq(extended(copy, "['<|shut|>']").digest.hex, after.digest.hex, "%s", styles[i]);
    }
}

Test(special_tokens, a_known_token_keeps_its_id_and_becomes_special)
{
    Tokenizer before = opened_for_llama(fixture_path("gpt2"));
    int32_t id = tokenizer_token_to_id(&before, "e");
    Tokenizer after = extended(before, "[e, '<|open|>']");
    cr_expect(id >= 0 && !tokenizer_is_special(&before, id));
    cr_expect(tokenizer_token_to_id(&after, "e") == id && tokenizer_is_special(&after, id));
    cr_expect_eq(tokenizer_token_to_id(&after, "<|open|>"), before.vocab_size);
}

Test(special_tokens, what_the_older_files_said_still_holds)
{
    fixture_copy("llama2-model/tokenizer.model", "old/tokenizer.model");
    int first = (int)opened_for_llama("old").vocab_size;
    text_put("old/added_tokens.json", pool_format(test_pool(), "{\"<stop>\": %d, \"<word>\": %d}", first, first + 1));
    text_put("old/special_tokens_map.json", "{\"eos_token\": {\"content\": \"<stop>\", \"rstrip\": true}}");
    text_put("old/tokenizer_config.json", "{\"eos_token\": \"</s>\"}");
    Tokenizer after = extended(opened_for_llama("old"), "['<|open|>']");
    after = saved_and_reopened(&after);
    cr_expect_eq(after.eos_token_id, first);
    cr_expect(!tokenizer_is_special(&after, first + 1));
    cr_expect_str_eq(ids_of(&after, text_of("<stop> <word><|open|>")),
                     pool_format(test_pool(), "[%d,%d,%d]", first, first + 1, first + 2));
}

Test(special_tokens, bad_lists_are_refused)
{
    static const char *const cases[][2] = {
        {"<a>", "must be a list of tokens"}, {"[a, '']", "is empty"},        {"[a, b, a]", "repeats 'a'"},
        {"[[PAD]]", "put it in quotes"},     {"[a, ~]", "put it in quotes"},
    };
    StringList tokens;
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refused(special_tokens_read_list(test_pool(), yaml_of(cases[i][0]), &tokens, test_error()), cases[i][1]);
    Node *list = yaml_of(pool_format(test_pool(), "['%0*d']", TOKEN_MAX_BYTES + 1, 0));
    expect_refused(special_tokens_read_list(test_pool(), list, &tokens, test_error()), "limit of 16384 bytes");
    while (list->count <= MAX_TOKENS_TO_ADD)
        node_append(test_pool(), list, NULL, list->children[0]);
    expect_refused(special_tokens_read_list(test_pool(), list, &tokens, test_error()), "the limit is 32768");
}

static void expect_inextensible(const char *name, const char *fragment)
{
    Tokenizer tokenizer = opened_for_llama(name);
    expect_refused(tokenizer_add_special_tokens(test_pool(), &tokenizer, tokens_of("['<a>']"), "llama", test_error()),
                   fragment);
}

Test(special_tokens, a_tokenizer_that_could_not_obey_is_refused)
{
    expect_inextensible(TOKENIZER_BYTES, "reads all text as bytes");
    fixture_copy("gpt2/tokenizer.json", "split/tokenizer.json");
    text_put("split/tokenizer_config.json", "{\"split_special_tokens\": true}");
    expect_inextensible("split", "remove split_special_tokens");
    text_put("gaps/tokenizer.json", "{\"model\": {\"vocab\": {\"a\": 0, \"b\": 2}, \"merges\": []}}");
    expect_inextensible("gaps", "has gaps in its ids");
}
