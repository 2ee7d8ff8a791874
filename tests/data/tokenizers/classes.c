/* Tokenizers as transformers' classes build them. The expected ids are AutoTokenizer's, from classes.py. */
#include "tests/data/tokenizers/fixtures.h"

SUITE(tokenizer_classes);

static void folder_make(const char *style, const char *model_type, const char *config)
{
    StringList names;
    ASSERT_OK(folder_remove("m", test_error()));
    ASSERT_OK(folder_list(test_pool(), fixture_path(style), &names, test_error()));
    for (int i = 0; i < names.count; i++)
        fixture_copy(path_join(test_pool(), style, names.items[i]), path_join(test_pool(), "m", names.items[i]));
    text_put("m/config.json", pool_format(test_pool(), "{\"model_type\": \"%s\"}", model_type));
    text_put("m/tokenizer_config.json", config);
}

/* Opens a copy of the tokenizer's files alone, as a checkpoint holds them. */
static Tokenizer copy_open(const Tokenizer *tokenizer, const char *model_type)
{
    ASSERT_OK(folder_remove("copy", test_error()));
    for (const TokenizerFile *file = tokenizer->files.items; file < tokenizer->files.items + tokenizer->files.count;
         file++)
        bytes_put(path_join(test_pool(), "copy", file->name), file->text.bytes, file->text.size);
    Tokenizer copy;
    TokenizerOptions options = {.model_type = model_type, .ignore_model_config = true};
    ASSERT_OK(tokenizer_open_with(test_pool(), "copy", options, &copy, test_error()));
    return copy;
}

static const char *ids_with_special_tokens(const Tokenizer *tokenizer, Text text)
{
    json_t *ids = json_own(test_pool(), json_loads(ids_of(tokenizer, text), 0, NULL));
    if (tokenizer->prefix_token_id >= 0)
        json_array_insert_new(ids, 0, json_integer(tokenizer->prefix_token_id));
    if (tokenizer->suffix_token_id >= 0)
        json_array_append_new(ids, json_integer(tokenizer->suffix_token_id));
    return json_format(test_pool(), ids, JSON_COMPACT);
}

Test(tokenizer_classes, a_folder_and_its_copy_give_the_ids_of_auto_tokenizer)
{
    json_t *expected = json_parsed(text_get(fixture_path("classes.json")).bytes);
    json_t *texts = json_member(expected, "texts");
    size_t index = 0;
    json_t *row = NULL;
    json_array_foreach (json_member(expected, "cases"), index, row) {
        const char *style = json_string_value(json_member(row, "style"));
        const char *family = json_string_value(json_member(row, "model_type"));
        const char *config = json_format(test_pool(), json_member(row, "settings"), 0);
        folder_make(style, family, config);
        Tokenizer tokenizer = tokenizer_at("m");
        for (size_t i = 0; i < json_array_size(texts); i++) {
            const char *ours = ids_with_special_tokens(&tokenizer, json_string_text(json_array_get(texts, i)));
            const char *theirs = json_format(test_pool(), json_array_get(json_member(row, "ids"), i), JSON_COMPACT);
            cr_expect_str_eq(ours, theirs, "%s, %s, %s, text %zu: %s, not %s", style, family, config, i, ours, theirs);
        }
        cr_expect_eq(tokenizer.eos_token_id, json_integer_value(json_member(row, "end")), "%s, %s", style, config);
        cr_expect_str_eq(copy_open(&tokenizer, family).encoding_digest.hex, tokenizer.encoding_digest.hex, "%s, %s, %s",
                         style, family, config);
    }
    cr_expect_gt(index, 70);
}

/* Resuming and forking compare `digest`, and token caches `encoding_digest`. */
Test(tokenizer_classes, a_class_changes_the_digest_of_the_encoding_but_not_that_of_the_files)
{
    Tokenizer plain = tokenizer_at(fixture_path("t5"));
    folder_make("t5", "t5", "{\"tokenizer_class\": \"T5Tokenizer\", \"eos_token\": \"</s>\"}");
    Tokenizer rebuilt = tokenizer_at("m");
    cr_expect_str_eq(plain.encoding_digest.hex, plain.digest.hex);
    cr_expect_str_eq(rebuilt.digest.hex, plain.digest.hex);
    cr_expect_str_neq(rebuilt.encoding_digest.hex, plain.encoding_digest.hex);
}

/* The ids are AutoTokenizer's. The paths' scores differ only by how the last bit of each was read. */
Test(tokenizer_classes, t5s_class_breaks_a_tie_otherwise_than_the_file_alone)
{
    const char *folder = fixture_change(
        "t5", json_parsed("{\"added_tokens\": [], \"post_processor\": null, \"model\": {\"unk_id\": 2, \"vocab\": ["
                          "[\"<pad>\", 0], [\"</s>\", 0], [\"<unk>\", 0], [\"▁\", -1], "
                          "[\"-\", -10.652972221374512], [\"--\", -9.803450584411621]]}}"));
    Tokenizer plain = tokenizer_at(folder);
    text_put("changed/tokenizer_config.json", "{\"tokenizer_class\": \"T5Tokenizer\", \"extra_ids\": 0}");
    Tokenizer rebuilt = tokenizer_at(folder);
    cr_expect_str_eq(ids_of(&plain, text_of("-------")), "[3,5,5,4,5]");
    cr_expect_str_eq(ids_of(&rebuilt, text_of("-------")), "[3,4,5,5,5]");
}

Test(tokenizer_classes, a_class_that_would_lose_every_space_gives_way_to_the_file)
{
    Tokenizer plain = tokenizer_at(fixture_path("llama2"));
    folder_make("llama2", "qwen2", "{\"tokenizer_class\": \"Qwen2Tokenizer\"}");
    Tokenizer tokenizer = tokenizer_at("m");
    cr_expect_str_eq(ids_of(&tokenizer, text_of("the work")), ids_of(&plain, text_of("the work")));
}

Test(tokenizer_classes, a_tokenizer_that_was_given_to_a_family_keeps_its_ids_in_the_familys_folder)
{
    static const struct {
        const char *style, *model_type;
    } cases[] = {{"smollm2", "qwen2"}, {"llama2-model", "qwen2"}, {"llama2-model", "llama"}};
    Text text = text_of("the  work\n\n1. 2024");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Tokenizer given;
        Tokenizer alone = tokenizer_at(fixture_path(cases[i].style));
        ASSERT_OK(tokenizer_open_with(test_pool(), fixture_path(cases[i].style),
                                      (TokenizerOptions){cases[i].model_type}, &given, test_error()));
        copy_open(&given, cases[i].model_type);
        text_put("copy/config.json", pool_format(test_pool(), "{\"model_type\": \"%s\"}", cases[i].model_type));
        Tokenizer exported = tokenizer_at("copy");
        cr_expect_str_eq(ids_with_special_tokens(&exported, text), ids_with_special_tokens(&alone, text), "%s in %s",
                         cases[i].style, cases[i].model_type);
    }
}

Test(tokenizer_classes, merges_are_read_as_people_save_them_and_only_under_a_class_that_is_known)
{
    Text text = text_of("the work\n\n1. 2024");
    Tokenizer whole = tokenizer_at(fixture_path("gpt2"));
    folder_make("gpt2-merges", "gpt2", "{}");
    const char *saved = "\xef\xbb\xbf";
    for (char *lines = text_get("m/merges.txt").bytes; lines;) {
        const char *line = strsep(&lines, "\n");
        saved = pool_format(test_pool(), "%s%s\r\n", saved, line);
    }
    text_put("m/merges.txt", saved);
    const char *names[] = {"m", fixture_path("gpt2-merges"), fixture_path("gpt2-merges/vocab.json")};
    for (int i = 0; i < COUNT_OF(names); i++) {
        Tokenizer pair;
        ASSERT_OK(tokenizer_open_with(test_pool(), names[i], (TokenizerOptions){"mistral"}, &pair, test_error()));
        cr_expect_str_eq(ids_of(&pair, text), ids_of(&whole, text), "%s", names[i]);
        cr_expect_eq(pair.eos_token_id, whole.vocab_size);
    }
    static const struct {
        const char *path, *content, *error;
    } bad_files[] = {
        {"m/merges.txt", "t h\nnothing", "merges[1] must be two tokens"},
        {"m/vocab.json", "[]", "m/vocab.json"},
        {"m/vocab.json", "{", "m/vocab.json: line 1 is not valid JSON"},
        {"m/tokenizer_config.json", "{\"tokenizer_class\": \"RobertaTokenizer\"}",
         "m/vocab.json: vocab.json and merges.txt are read only as GPT2Tokenizer"},
        {"m/tokenizer_config.json", "{\"add_bos_token\": true, \"bos_token\": \"<new>\"}", "no file gives an id"},
    };
    for (int i = 0; i < COUNT_OF(bad_files); i++) {
        folder_make("gpt2-merges", "gpt2", "{}");
        text_put(bad_files[i].path, bad_files[i].content);
        expect_refused(tokenizer_open(test_pool(), "m", &whole, test_error()), bad_files[i].error);
    }
    cr_assert(remove("m/merges.txt") == 0);
    expect_refused(tokenizer_open(test_pool(), "m", &whole, test_error()), "m/merges.txt");
}
