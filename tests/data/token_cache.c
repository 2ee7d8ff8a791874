/* When a token cache is used again, and when it is not. */
#include <hdf5.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "tests/data/support/datasets.h"

SUITE(token_cache);

static const Corpus *corpus_of(const char *settings, const char *tokenizer)
{
    return &test_dataset_load((DatasetRequest){.data = one_source("%s", settings), .tokenizer = tokenizer})
                ->dataset.sources->train;
}

static const char *tokens_path(const Corpus *corpus)
{
    return path_join(test_pool(), corpus->cache_entry.folder, "tokens.h5");
}

/* HDF5 would serve a file that is open from its memory, so the copy gets a new name first. */
static void file_swap(const char *path, const char *changed)
{
    ASSERT_OK(file_rename(changed, path, test_error()));
}

Test(token_cache, the_version_follows_content_tokenizer_and_settings_but_no_name)
{
    text_put("a.jsonl", "{\"text\": \"same\"}");
    text_put("elsewhere/b.ndjson", "{\"text\": \"same\"}");
    text_put("c.jsonl", "{\"text\": \"sane\"}");
    const char *version = corpus_of("path: a.jsonl", NULL)->cache_entry.version.hex;
    cr_expect_str_eq(
        corpus_of("path: elsewhere, format: jsonl, validation: 0.5, filters: {}", NULL)->cache_entry.version.hex,
        version);
    cr_expect_str_neq(corpus_of("path: a.jsonl", TOKENIZERS "gpt2")->cache_entry.version.hex, version);
    static const char *const others[] = {"path: c.jsonl", "path: a.jsonl, format: text",
                                         "path: a.jsonl, filters: {min_chars: 1}",
                                         "path: a.jsonl, filters: {exclude: x}", "path: [a.jsonl, a.jsonl]"};
    for (int i = 0; i < COUNT_OF(others); i++)
        cr_expect_str_neq(corpus_of(others[i], NULL)->cache_entry.version.hex, version, "%s", others[i]);
}

Test(token_cache, a_warm_start_opens_no_source_until_it_changes)
{
    text_put("a.txt", "first");
    int watch = inotify_init1(IN_NONBLOCK);
    char events[4096];
    cr_assert_geq(inotify_add_watch(watch, "a.txt", IN_OPEN), 0);
    /* A file that has only just changed is not trusted to stay as it is. */
    int starts = 0;
    do {
        cr_assert_lt(starts++, 100);
        usleep(30000);
        cr_expect_str_eq(corpus_text(corpus_of("path: a.txt", NULL)), "first|");
    } while (read(watch, events, sizeof events) > 0);
    cr_expect_gt(starts, 1);
    close(watch);
    text_put("a.txt", "other");
    cr_expect_str_eq(corpus_text(corpus_of("path: a.txt", NULL)), "other|");
}

Test(token_cache, a_cache_folder_among_the_data_is_not_read_as_data)
{
    text_put("d/a.txt", "a");
    for (int start = 0; start < 2; start++)
        cr_expect_str_eq(
            corpus_text(
                &test_dataset_load((DatasetRequest){"{cache: d, sources: {s: {path: d}}}"})->dataset.sources->train),
            "a|");
    expect_refused(test_dataset_try_load((DatasetRequest){"{cache: d/a.txt, sources: {s: {path: d}}}"}),
                   "name another folder in data.cache");
}

Test(token_cache, a_newer_format_is_refused_by_name)
{
    text_put("a.txt", "a");
    const char *path = tokens_path(corpus_of("path: a.txt", NULL));
    Text bytes = text_get(path);
    bytes_put("newer.h5", bytes.bytes, bytes.size);
    hid_t file = H5Fopen("newer.h5", H5F_ACC_RDWR, H5P_DEFAULT);
    hid_t attribute = H5Aopen(file, "format_version", H5P_DEFAULT);
    cr_assert(H5Awrite(attribute, H5T_NATIVE_INT, &(int){3}) >= 0 && H5Aclose(attribute) >= 0 && H5Fclose(file) >= 0);
    file_swap(path, "newer.h5");
    expect_refused(test_dataset_try_load((DatasetRequest){one_source("path: a.txt")}),
                   "has format_version 3, and this MINX reads up to 2");
}

Test(token_cache, damage_is_reported_and_never_trained_on)
{
    text_put("a.txt", "some text");
    const char *path = tokens_path(corpus_of("path: a.txt", NULL));
    Text bytes = text_get(path);
    bytes_put("cut.h5", bytes.bytes, bytes.size - 1);
    *(char *)memmem(bytes.bytes, (size_t)bytes.size, "s\0o\0m\0e", 7) = 'c';
    bytes_put("flipped.h5", bytes.bytes, bytes.size);
    file_swap(path, "flipped.h5");
    int32_t id = 0;
    cr_expect_not(column_read(corpus_of("path: a.txt", NULL)->token_cache->tokens, (Range){0, 1}, &id, test_error()));
    EXPECT_CONTAINS(test_error()->message, "it is damaged, since 'tokens' has the wrong SHA-256 from value 0; delete");
    *test_error() = (Error){0};
    file_swap(path, "cut.h5");
    cr_expect_null(test_dataset_try_load((DatasetRequest){one_source("path: a.txt")}));
    EXPECT_CONTAINS(test_error()->message, "it is damaged; delete its folder");
}

Test(token_cache, settings_and_shapes_need_no_file)
{
    Dataset dataset;
    ASSERT_OK(dataset_read(test_pool(), yaml_of("{cache: c, chat_template: t, sources: {s: {path: absent}}}"), &dataset,
                           test_error()));
    cr_expect(stage_batch_shape(&(CurriculumStage){0}, &dataset).has_documents && dataset_bytes(&dataset) > 0 &&
              !path_exists("c"));
}
