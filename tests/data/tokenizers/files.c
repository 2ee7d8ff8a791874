/* Loading a tokenizer: which of its files decides what, and which files are refused. */
#include "tests/data/tokenizers/fixtures.h"

SUITE(tokenizer_files);

#define SPECIAL_TOKEN(tokenizer, name) json_string_value(json_object_get((tokenizer).special_tokens, name))

static void expect_unopened(const char *name, const char *fragment)
{
    Tokenizer tokenizer;
    expect_refused(tokenizer_open(test_pool(), name, &tokenizer, test_error()), fragment);
}

static Tokenizer files_reopen(const Tokenizer *tokenizer)
{
    ASSERT_OK(folder_remove("copy", test_error()));
    for (int i = 0; i < tokenizer->files.count; i++) {
        TokenizerFile file = tokenizer->files.items[i];
        bytes_put(path_join(test_pool(), "copy", file.name), file.text.bytes, file.text.size);
    }
    Tokenizer copy = tokenizer_at("copy");
    cr_expect_str_eq(copy.digest.hex, tokenizer->digest.hex);
    cr_expect(copy.eos_token_id == tokenizer->eos_token_id && copy.vocab_size == tokenizer->vocab_size);
    return copy;
}

Test(tokenizer_files, the_post_processor_or_the_model_says_what_goes_around_a_text)
{
    static const struct {
        const char *style;
        int32_t prefix, suffix, eos;
    } cases[] = {{.style = "gpt2", .prefix = -1, .suffix = -1, .eos = 2},
                 {.style = "llama3", .prefix = 1, .suffix = -1, .eos = 2},
                 {.style = "llama2/tokenizer.json", .prefix = 1, .suffix = -1, .eos = 2},
                 {.style = "t5", .prefix = -1, .suffix = 1, .eos = 1},
                 {.style = "llama2-model", .prefix = 1, .suffix = -1, .eos = 2},
                 {.style = "t5-model/spiece.model", .prefix = -1, .suffix = -1, .eos = 1}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Tokenizer tokenizer = tokenizer_at(fixture_path(cases[i].style));
        cr_expect(tokenizer.prefix_token_id == cases[i].prefix && tokenizer.suffix_token_id == cases[i].suffix &&
                      tokenizer.eos_token_id == cases[i].eos,
                  "%s", cases[i].style);
        cr_expect_str_eq(SPECIAL_TOKEN(tokenizer, "eos_token"), "</s>");
        files_reopen(&tokenizer);
    }
}

Test(tokenizer_files, the_eos_token_comes_from_the_nearest_file_that_names_it)
{
    fixture_copy("gpt2/tokenizer.json", "m/other-name.json");
    cr_expect_eq(tokenizer_at("m/other-name.json").eos_token_id, -1);
    text_put("m/config.json", "{\"eos_token_id\": [1, 2]}");
    const char *const configs[] = {NULL, "{ }", "{\"model_max_length\": Infinity}",
                                   "\xef\xbb\xbf{\"model_max_length\": 1000000000000000019884624838656}\r\n"};
    for (int i = 0; i < COUNT_OF(configs); i++) {
        if (configs[i])
            text_put("m/tokenizer_config.json", configs[i]);
        Tokenizer tokenizer = tokenizer_at("m/other-name.json");
        cr_expect_eq(files_reopen(&tokenizer).eos_token_id, 1);
        cr_expect_str_eq(SPECIAL_TOKEN(tokenizer, "eos_token"), "<s>");
    }
    text_put("m/special_tokens_map.json", "{\"eos_token\": {\"content\": \"</s>\"}, \"pad_token\": \"<unk>\"}");
    cr_expect_eq(tokenizer_at("m/other-name.json").eos_token_id, 2);
    text_put("m/tokenizer_config.json", "{\"eos_token\": \"<new>\", \"added_tokens_decoder\": {}}");
    Tokenizer tokenizer = tokenizer_at("m/other-name.json");
    /* The fixture has 451 tokens, so the new one gets the next id. */
    cr_expect(tokenizer.eos_token_id == 451 && tokenizer.vocab_size == 452);
    cr_expect_str_eq(SPECIAL_TOKEN(tokenizer, "pad_token"), "<unk>");
}

Test(tokenizer_files, copies_name_the_class_and_the_eos_token_that_a_model_implied)
{
    static const struct {
        const char *model_type, *class;
    } cases[] = {{"gpt2", "GPT2Tokenizer"}, {"llama", "PreTrainedTokenizerFast"}};
    fixture_copy("gpt2/tokenizer.json", "m/tokenizer.json");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put("m/config.json",
                 pool_format(test_pool(), "{\"model_type\": \"%s\", \"eos_token_id\": 2}", cases[i].model_type));
        Tokenizer tokenizer = tokenizer_at("m");
        Tokenizer copy = files_reopen(&tokenizer);
        const char *config = text_get("copy/tokenizer_config.json").bytes;
        EXPECT_CONTAINS(config, pool_format(test_pool(), "\"tokenizer_class\": \"%s\"", cases[i].class));
        EXPECT_CONTAINS(config, "\"eos_token\": \"</s>\"");
        files_reopen(&copy);
        cr_expect_str_eq(text_get("copy/tokenizer_config.json").bytes, config);
    }
}

Test(tokenizer_files, the_template_in_its_own_file_wins)
{
    fixture_copy("gpt2/tokenizer.json", "m/tokenizer.json");
    cr_expect_null(tokenizer_at("m").chat_template);
    static const struct {
        const char *path, *content, *template;
    } files[] = {
        {"m/tokenizer_config.json", "{\"chat_template\": \"one\"}", "one"},
        {"m/tokenizer_config.json",
         "{\"chat_template\": [{\"name\": \"tools\", \"template\": \"x\"}, {\"name\": \"default\", \"template\": "
         "\"two\"}]}",
         "two"},
        {"m/chat_template.json", "{\"chat_template\": \"three\"}", "three"},
        {"m/chat_template.jinja", "four\r\n", "four\n"},
    };
    for (int i = 0; i < COUNT_OF(files); i++) {
        text_put(files[i].path, files[i].content);
        Tokenizer tokenizer = tokenizer_at("m");
        cr_expect_str_eq(files_reopen(&tokenizer).chat_template, files[i].template);
    }
}

Test(tokenizer_files, a_template_named_tool_use_is_found_and_copied_until_one_replaces_them_all)
{
    fixture_copy("gpt2/tokenizer.json", "m/tokenizer.json");
    text_put("m/tokenizer_config.json",
             "{\"model_max_length\": 1024, \"chat_template\": [{\"name\": \"tool_use\", \"template\": \"listed\"}]}");
    Tokenizer listed = tokenizer_at("m");
    cr_expect(!listed.chat_template && strcmp(listed.tool_use_template, "listed") == 0);
    text_put("m/chat_template.jinja", "plain");
    Tokenizer plain = tokenizer_at("m");
    cr_expect_null(plain.tool_use_template);

    text_put("m/chat_template.json", "{\"chat_template\": \"old\"}");
    text_put("m/additional_chat_templates/tool_use.jinja", "filed");
    Tokenizer filed = tokenizer_at("m");
    Tokenizer copy = files_reopen(&filed);
    cr_expect(strcmp(copy.chat_template, "plain") == 0 && strcmp(copy.tool_use_template, "filed") == 0);
    cr_expect_str_neq(tokenizer_chat_digest(&copy).hex, tokenizer_chat_digest(&plain).hex);

    tokenizer_set_chat_template(test_pool(), &copy, "trained");
    cr_expect_null(copy.tool_use_template);
    cr_expect_str_eq(files_reopen(&copy).chat_template, "trained");
    cr_expect(path_is_absent("copy/chat_template.json") &&
              !strstr(text_get("copy/tokenizer_config.json").bytes, "filed"));
    EXPECT_CONTAINS(text_get("copy/tokenizer_config.json").bytes, "\"model_max_length\": 1024,");
}

Test(tokenizer_files, text_that_cannot_be_encoded_whole_is_refused)
{
    static const struct {
        const char *definition, *text, *error;
    } cases[] = {
        {"{\"model\": {\"vocab\": {\"a\": 0}, \"merges\": []}}", "a\u4e16a", "no token for the character U+4E16"},
        {"{\"model\": {\"vocab\": [[\"a\", -1]]}}", "aab", "no token for the character U+0062"},
        {"{\"model\": {\"vocab\": {\"a\": 0}, \"merges\": []}, \"normalizer\": {\"type\": \"ByteLevel\"}}", "a\x04",
         "no token for the byte 0x04"},
        {"{\"model\": {\"vocab\": {\"a\": 0}, \"merges\": []}, \"normalizer\": {\"type\": \"Replace\", \"content\": "
         "\"\","
         "\"pattern\": {\"Regex\": \"a*a*a*a*a*a*a*a*[bc]\"}}}",
         "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "backtracks too much"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put("tokenizer.json", cases[i].definition);
        Tokenizer tokenizer = tokenizer_at(".");
        Tokens tokens;
        ASSERT_OK(tokenizer_encode(test_pool(), &tokenizer, text_of("aa"), &tokens, test_error()));
        expect_refused(tokenizer_encode(test_pool(), &tokenizer, text_of(cases[i].text), &tokens, test_error()),
                       cases[i].error);
    }
}

Test(tokenizer_files, a_sentencepiece_model_takes_added_tokens_from_the_files_beside_it)
{
    fixture_copy("llama2-model/tokenizer.model", "m/tokenizer.model");
    Tokenizer bare = tokenizer_at("m");
    int size = (int)bare.vocab_size;
    text_put("m/added_tokens.json", pool_format(test_pool(), "{\"<b>\": %d, \"<a>\": %d}", size + 1, size));
    text_put("m/tokenizer_config.json", "{\"additional_special_tokens\": [\"<b>\"], \"extra_ids\": 2}");
    Tokenizer added = tokenizer_at("m");
    cr_expect_str_eq(
        ids_of(&added, text_of("<a><b><extra_id_0>the")),
        pool_format(test_pool(), "[%d,%d,%d,%d]", size, size + 1, size + 3, tokenizer_token_to_id(&bare, "▁the")));
    cr_expect(tokenizer_token_bytes(&added, size).size == 3 && tokenizer_token_bytes(&added, size + 1).size == 0);

    text_put("m/tokenizer_config.json", "{\"legacy\": false, \"add_bos_token\": false, \"added_tokens_decoder\": "
                                        "{\"1\": {\"content\": \"<s>\", \"special\": true}}}");
    Tokenizer modern = tokenizer_at("m");
    cr_expect_str_eq(
        ids_of(&modern, text_of("the<s>e")),
        pool_format(test_pool(), "[%d,1,%d]", tokenizer_token_to_id(&bare, "▁the"), tokenizer_token_to_id(&bare, "e")));
    cr_expect(modern.prefix_token_id == -1 && modern.vocab_size == size);
}

Test(tokenizer_files, the_files_of_the_byte_tokenizer_give_its_ids)
{
    Tokenizer bytes = tokenizer_at("bytes");
    Tokenizer copy = files_reopen(&bytes);
    Text text = {"a \0\x7f\n\u00ad\u00a0世<|endoftext|>", 25};
    cr_expect_str_eq(ids_of(&copy, text), ids_of(&bytes, text));
}

Test(tokenizer_files, a_token_may_hold_a_nul)
{
    text_put("tokenizer.json",
             "{\"model\": {\"vocab\": {\"\\u0000\": 0, \"\\\\u0000\": 1, \"\\u0000\\u0000\" : 2, \"\\\"\": 3},"
             "\"merges\": [[\"\\u0000\", \"\\u0000\"]]}}");
    Tokenizer tokenizer = tokenizer_at(".");
    cr_expect_str_eq(ids_of(&tokenizer, (Text){"\0\0\0\"", 4}), "[2,0,3]");
    cr_expect_eq(tokenizer_token_to_id(&tokenizer, "\\u0000"), 1);
}

Test(tokenizer_files, the_digest_follows_the_ids_and_not_the_formatting)
{
    Digest plain = tokenizer_at(fixture_change("llama3", json_parsed("{}"))).digest;
    fixture_copy("llama3/tokenizer.json", "m/tokenizer.json");
    text_put("m/chat_template.jinja", "text");
    cr_expect_str_eq(tokenizer_at("m").digest.hex, plain.hex);
    static const char *const changes[] = {"{\"normalizer\": {\"type\": \"NFC\"}}",
                                          "{\"pre_tokenizer\": null}",
                                          "{\"post_processor\": null}",
                                          "{\"added_tokens\": []}",
                                          "{\"model\": {\"merges\": []}}",
                                          "{\"model\": {\"ignore_merges\": false}}"};
    for (int i = 0; i < COUNT_OF(changes); i++)
        cr_expect_str_neq(tokenizer_at(fixture_change("llama3", json_parsed(changes[i]))).digest.hex, plain.hex);
}

/* Checkpoints hold such digests, so a change here would stop their runs from resuming. */
Test(tokenizer_files, digests_stay_as_they_were_released)
{
    static const struct {
        const char *style, *digest_start;
    } cases[] = {{"llama3", "d3b2fb8a969c5425"}, {"t5", "f1dc3c96c6389974"}, {"llama2-model", "1ee24fe259631ba7"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Digest digest = tokenizer_at(fixture_path(cases[i].style)).digest;
        cr_expect(strncmp(digest.hex, cases[i].digest_start, 16) == 0, "%s: %s", cases[i].style, digest.hex);
    }
}

Test(tokenizer_files, files_that_are_no_tokenizer_are_refused_by_name)
{
    static const struct {
        const char *name, *content, *error;
    } cases[] = {
        {"config.json", "{}", "m holds no tokenizer.json, tokenizer.model, spiece.model or vocab.json"},
        {"tekken.json", "{}", "m/tekken.json is in Mistral's tekken format"},
        {"tokenizer.model", "IQ== 0\nIg== 1\n", "m/tokenizer.model: this is not a SentencePiece model"},
        {"tokenizer.model", "version https://git-lfs.github.com/spec/v1\n", "m/tokenizer.model is a Git LFS pointer"},
        {"tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "m/tokenizer.json is a Git LFS pointer"},
        {"tokenizer.json", "{\n\"model\": {", "m/tokenizer.json: line 2 is not valid JSON"},
        {"tokenizer.json", "{}", "m/tokenizer.json: model: this key is missing"},
        {"tokenizer_config.json", "{\"eos_token\": 2}", "m/tokenizer_config.json: eos_token must be text"},
    };
    expect_unopened("m", "there is no tokenizer 'm'");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put(path_join(test_pool(), "m", cases[i].name), cases[i].content);
        expect_unopened("m", cases[i].error);
    }
}

/* `changes` is JSON with ` for the quotation mark. */
static void expect_change_refused(const char *style, const char *changes, const char *fragment)
{
    char *json = pool_format(test_pool(), "%s", changes);
    for (char *mark = strchr(json, '`'); mark; mark = strchr(mark, '`'))
        *mark = '"';
    expect_unopened(fixture_change(style, json_parsed(json)), fragment);
}

Test(tokenizer_files, what_would_change_the_ids_is_refused_by_name)
{
    static const struct {
        const char *style, *changes, *error;
    } cases[] = {
        {"gpt2", "{`model`: {`type`: `WordPiece`}}", "tokenizer.json: model: the type 'WordPiece' is not supported"},
        {"gpt2", "{`model`: {`dropout`: 0.1}}", "dropout"},
        {"gpt2", "{`model`: {`end_of_word_suffix`: `</w>`}}", "end_of_word_suffix is not supported"},
        {"gpt2", "{`model`: {`fuse_unk`: `yes`}}", "fuse_unk must be true or false"},
        {"gpt2", "{`model`: {`merges`: [`a b c`]}}", "merges[0] needs the token 'b c'"},
        {"gpt2", "{`model`: {`merges`: [[`a`]]}}", "merges[0] must be two tokens"},
        {"gpt2", "{`model`: {`vocab`: {`a`: 1, `b`: 1}}}", "the id 1 to both 'a' and 'b'"},
        {"gpt2", "{`model`: {`vocab`: {`a`: 4000000000}}}", "the id of 'a' must be a whole number"},
        {"t5", "{`model`: {`unk_id`: 9999}}", "unk_id is 9999"},
        {"t5", "{`normalizer`: {`type`: `Precompiled`, `precompiled_charsmap`: `/wAAAAAA`}}", "is damaged"},
        {"gpt2", "{`normalizer`: {`type`: `BertNormalizer`}}", "normalizer: the type 'BertNormalizer'"},
        {"gpt2", "{`pre_tokenizer`: {`type`: `Sequence`, `pretokenizers`: [{`type`: `UnicodeScripts`}]}}",
         "pre_tokenizer: the type 'UnicodeScripts'"},
        {"gpt2", "{`decoder`: {`type`: `CTC`}}", "decoder: the type 'CTC'"},
        {"gpt2", "{`decoder`: {`type`: `Strip`, `content`: ` `, `start`: 1, `stop`: 0}}", "only after Fuse"},
        {"gpt2", "{`post_processor`: {`type`: `BertProcessing`, `cls`: [`a`, 9999], `sep`: [`b`, 1]}}",
         "beyond the last, 450"},
        {"gpt2", "{`added_tokens`: [{`id`: 3}]}", "added_tokens: content is missing"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_change_refused(cases[i].style, cases[i].changes, cases[i].error);
    static const char *const patterns[] = {"[a&&b]", "[a[b]]", "a{1,3}+", "a{,2}", "(a+)+b", "\\\\bx", "(?m:.)", "("};
    for (int i = 0; i < COUNT_OF(patterns); i++)
        expect_change_refused(
            "gpt2",
            pool_format(test_pool(), "{`normalizer`: {`type`: `Replace`, `pattern`: {`Regex`: `%s`}, `content`: ``}}",
                        patterns[i]),
            "in the pattern");
}

Test(tokenizer_files, endless_or_explosive_pipelines_are_refused)
{
    static const struct {
        const char *normalizer, *error;
    } cases[] = {{"{`type`: `Strip`}", "limit of 64 steps"}, {"{`type`: `NFKD`}", "times as long"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *list = cases[i].normalizer;
        for (int copy = 0; copy < 64; copy++)
            list = pool_format(test_pool(), "%s, %s", list, cases[i].normalizer);
        expect_change_refused(
            "gpt2", pool_format(test_pool(), "{`normalizer`: {`type`: `Sequence`, `normalizers`: [%s]}}", list),
            cases[i].error);
    }
}
