/* A source's paths, its validation split, and the errors for those that cannot be used. */
#include <unistd.h>

#include "tests/data/support/datasets.h"

SUITE(dataset);

static bool source_load(const char *settings)
{
    return test_dataset_try_load((DatasetRequest){pool_format(test_pool(), "{sources: {s: %s}}", settings)});
}

static void expect_tokens(const char *settings, const char *train, const char *validation)
{
    const DataSource *source =
        test_dataset_load((DatasetRequest){pool_format(test_pool(), "{sources: {s: %s}}", settings)})->dataset.sources;
    cr_expect_str_eq(corpus_text(&source->train), train);
    cr_expect_str_eq(corpus_text(&source->validation), validation);
}

Test(dataset, each_file_is_a_document_in_a_fixed_order)
{
    text_put("d/b.txt", "bb");
    text_put("d/a.md", "a");
    text_put("d/c/deep.txt", "ccc");
    text_put("d/empty.txt", "");
    text_put("d/.DS_Store", "\xff");
    text_put("odd [1].txt", "o");
    expect_tokens("{path: d}", "a|bb|ccc|", "");
    expect_tokens("{path: 'd/*.txt', validation: d/c}", "bb|", "ccc|");
    expect_tokens("{path: [d/b.txt, 'odd [1].txt', d/a.md]}", "bb|o|a|", "");
    expect_tokens("{path: 'd/**/*.txt'}", "bb|ccc|", "");
    expect_tokens("{path: '**/c/**/*'}", "ccc|", "");
    expect_tokens("{path: 'd/**/*'}", "a|bb|ccc|", "");
    expect_tokens("{path: d, validation: ./d/c/../b.txt}", "a|ccc|", "bb|");
    expect_tokens("{path: d, validation: 0.34}", "a|bb|c", "cc|");
}

Test(dataset, unusable_sources_are_refused_by_name)
{
    text_put("empty.txt", "");
    text_put("short.txt", "0123456789");
    text_put("records.jsonl", "{}");
    text_put("loop/a.txt", "a");
    cr_assert_eq(symlink(".", "loop/again"), 0);
    expect_refused(source_load("{path: nowhere.txt}"), "nowhere.txt does not exist");
    expect_refused(source_load("{path: '*.text'}"), "no file matches *.text");
    expect_refused(source_load("{path: empty.txt}"), "empty.txt is empty");
    expect_refused(source_load("{path: records.jsonl}"), "records.jsonl:1: this record has no 'text'");
    text_put("large.txt", "version https://git-lfs.github.com/spec/v1\n");
    expect_refused(source_load("{path: large.txt}"), "Git LFS pointer");
    expect_refused(source_load("{path: short.txt, validation: short.txt}"), "holds only validation files");
    expect_refused(source_load("{path: 'loop/**/*.txt'}"), "does a link lead in a circle?");
    expect_refused(source_load("{path: loop}"), "does a link lead in a circle?");
    expect_refused(source_load("{path: short.txt, validation: 0.1}"), "too few to hold out");
    expect_refused(source_load("{path: short.txt, validation: 10}"), "a share from 0 to below 1");
}
