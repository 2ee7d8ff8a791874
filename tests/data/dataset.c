#include "data/dataset.h"

#include <unistd.h>

#include "tests/support/suite.h"

SUITE(dataset);

static bool source_load(const char *settings, int64_t room, Source *source)
{
    Tokenizer tokenizer;
    Dataset dataset;
    Node *node = yaml_of(pool_format(test_pool(), "{sources: {s: %s}}", settings));
    bool ok = tokenizer_open(test_pool(), TOKENIZER_BYTES, &tokenizer, test_error()) &&
              dataset_read(test_pool(), node, &dataset, test_error()) &&
              dataset_load(test_pool(), &dataset, &tokenizer, room, test_error());
    *source = ok ? dataset.sources[0] : (Source){0};
    return ok;
}

/* With | for the end token. */
static const char *corpus_text(Corpus corpus)
{
    char *text = POOL_NEW(test_pool(), char, corpus.count + 1);
    for (int64_t i = 0; i < corpus.count; i++)
        text[i] = (char)(corpus.tokens[i] == 256 ? '|' : corpus.tokens[i]);
    return text;
}

static void expect_tokens(const char *settings, const char *training, const char *held_out)
{
    Source source;
    ASSERT_OK(source_load(settings, MIB, &source));
    cr_expect_str_eq(corpus_text(source.training), training);
    cr_expect_str_eq(corpus_text(source.held_out), held_out);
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
    Source source;
    text_put("empty.txt", "");
    text_put("short.txt", "0123456789");
    text_put("records.jsonl", "{}");
    text_put("loop/a.txt", "a");
    cr_assert_eq(symlink(".", "loop/again"), 0);
    expect_refused(source_load("{path: nowhere.txt}", MIB, &source), "nowhere.txt does not exist");
    expect_refused(source_load("{path: '*.text'}", MIB, &source), "no file matches *.text");
    expect_refused(source_load("{path: empty.txt}", MIB, &source), "empty.txt is empty");
    expect_refused(source_load("{path: records.jsonl}", MIB, &source), "not a plain text file");
    text_put("large.txt", "version https://git-lfs.github.com/spec/v1\n");
    expect_refused(source_load("{path: large.txt}", MIB, &source), "Git LFS pointer");
    expect_refused(source_load("{path: short.txt, validation: short.txt}", MIB, &source),
                   "holds only validation files");
    expect_refused(source_load("{path: 'loop/**/*.txt'}", MIB, &source), "does a link lead in a circle?");
    expect_refused(source_load("{path: loop}", MIB, &source), "does a link lead in a circle?");
    expect_refused(source_load("{path: short.txt, validation: 0.1}", MIB, &source), "too few to hold out");
    expect_refused(source_load("{path: short.txt, validation: 10}", MIB, &source), "a share from 0 to below 1");
    expect_refused(source_load("{path: short.txt}", 30, &source), "short.txt does not fit");
}
