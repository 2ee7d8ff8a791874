/* Which files of a folder or a glob are read. */
#include <sys/stat.h>
#include <unistd.h>

#include "data/files/paths.h"
#include "data/files/selection.h"
#include "tests/data/support/data_files.h"

SUITE(dataset_folders);

/* Creates the files in `names`, which spaces separate. Each holds one document, whose text is the file's name. */
static void files_put(const char *folder, const char *names)
{
    char *rest = pool_format(test_pool(), "%s", names);
    while (rest) {
        const char *name = strsep(&rest, " ");
        const char *content = name;
        if (strstr(name, ".json"))
            content = pool_format(test_pool(), "{\"text\": \"%s\"}\n", name);
        else if (strstr(name, ".csv"))
            content = pool_format(test_pool(), "text\n%s", name);
        text_put(path_join(test_pool(), folder, name), content);
    }
}

static const char *description_of(const char *paths, DataSplit split)
{
    InputFiles files;
    ASSERT_OK(input_files_find(test_pool(), yaml_of(paths), &(ReadOptions){0}, split, &files, test_error()));
    return input_files_describe(test_pool(), files);
}

Test(dataset_folders, a_data_set_gives_its_training_files_alone)
{
    static const struct {
        const char *files, *trained;
    } cases[] = {
        {"README.md train.jsonl test.jsonl", "train.jsonl|"},
        {"LICENSE load.py logo.png raw.zip all.jsonl data/train-00000.jsonl data/train-00001.jsonl data/dev.jsonl",
         "data/train-00000.jsonl|data/train-00001.jsonl|"},
        {"train/a.csv train/test.csv test/a.csv", "train/a.csv|train/test.csv|"},
        {"train_test_split/qa_train.json train_test_split/qa_val.json", "train_test_split/qa_train.json|"},
        {"README.md chats.jsonl chats_test.jsonl", "chats.jsonl|"},
        {"README.md alpaca_eval.json", "alpaca_eval.json|"},
        {"README.md train.txt valid.txt", "train.txt|"},
        {"logo.png train.txt test.txt", "train.txt|"},
        /* These have no splits. */
        {"a.jsonl b.txt train.com.jsonl contest.jsonl", "a.jsonl|b.txt|contest.jsonl|train.com.jsonl|"},
        {"README.md a.txt test.txt train.txt", "README.md|a.txt|test.txt|train.txt|"},
        {"evaluation.md training.md", "evaluation.md|training.md|"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *folder = pool_format(test_pool(), "test-%d", i);
        files_put(folder, cases[i].files);
        expect_read_as(pool_format(test_pool(), "path: %s", folder), cases[i].trained);
        expect_read_as(pool_format(test_pool(), "path: '%s/**/*'", folder), cases[i].trained);
    }
    expect_read_as("path: 'test-0/*.jsonl'", "test.jsonl|train.jsonl|");
    expect_read_as("path: [test-0/README.md, test-0/test.jsonl]", "README.md|test.jsonl|");
    files_put("twice", "train.csv train.jsonl");
    expect_read_error("path: twice", "twice/train.csv and twice/train.jsonl look like the same data in two formats");
}

Test(dataset_folders, the_choice_is_described_and_one_folder_can_give_both_splits)
{
    files_put("d", "README.md train.jsonl test.jsonl");
    cr_expect_str_eq(description_of("d", SPLIT_TRAINING),
                     "d/train.jsonl as JSON Lines, leaving out d/README.md and d/test.jsonl");
    cr_expect_str_eq(
        corpus_text(
            &test_dataset_load((DatasetRequest){one_source("path: d, validation: d")})->dataset.sources->validation),
        "test.jsonl|");
    files_put("unnamed", "chats.jsonl test.jsonl");
    const DataSource *source =
        test_dataset_load((DatasetRequest){one_source("path: unnamed, validation: unnamed")})->dataset.sources;
    cr_expect_str_eq(corpus_text(&source->train), "chats.jsonl|");
    cr_expect_str_eq(corpus_text(&source->validation), "test.jsonl|");
    files_put("d", "val/1.csv val/2.csv val/3.csv val/4.csv val/5.csv");
    EXPECT_CONTAINS(description_of("d", SPLIT_VALIDATION),
                    "d/val/1.csv, d/val/2.csv, d/val/3.csv and 2 more as CSV, leaving");
}

Test(dataset_folders, a_card_names_the_default_config_and_its_splits)
{
#define CONFIG(name, more)                                                               \
    "- config_name: " name "\n" more "  data_files:\n  - {split: train_sft, path: " name \
    "/a*}\n  - {split: test_sft, path: [" name "/**/b*]}\n"
    files_put("d", "one/a.jsonl one/b.jsonl two/a.jsonl two/b.jsonl");
    text_put("d/README.md",
             "---\nlicense: mit\nconfigs:\n" CONFIG("one", "") CONFIG("two", "  default: true\n") "---\n# Card: {\n");
    expect_read_as("path: d", "two/a.jsonl|");
    EXPECT_CONTAINS(description_of("d", SPLIT_VALIDATION), "d/two/b.jsonl as JSON Lines");
    text_put("d/README.md", "---\nconfigs:\n" CONFIG("one", "") CONFIG("two", "") "---\n");
    expect_read_error("path: d",
                      "has several configs or splits, and no default; name one, such as 'd/one/a*' or 'd/two/a*'");
    expect_read_as("path: 'd/one/a*'", "one/a.jsonl|");
    command_run("rm -r d/two");
    expect_read_as("path: d", "one/a.jsonl|");
    files_put("plain", "plays.txt download.py");
    text_put("plain/README.md", "---\nlicense: mit\n---\n");
    expect_read_as("path: plain", "plays.txt|");
}

Test(dataset_folders, a_saved_data_set_gives_the_shards_that_it_lists)
{
    arrow_require();
    command_run("cp -r '" TABLES "saved' d && chmod -R u+w d && cp d/test/*.arrow d/train/cache-0123.arrow");
    expect_read_as("path: d", "one|two|three|");
    expect_read_as("path: d/train", "one|two|three|");
    expect_read_as("path: d/test", "held|");
    command_run("rm d/train/data-00001-*");
    expect_read_error("path: d", "d/train/state.json lists d/train/data-00001-of-00002.arrow, which is missing");
}

Test(dataset_folders, source_code_is_text_throughout)
{
    text_put("code/README.md", "r");
    text_put("code/a.json", "{\"b\": 1}");
    text_put("code/index.js", "console.log('a longer file');");
    text_put("code/package.json", "{\"name\": \"x\"}");
    text_put("code/test/train.csv", "text,label");
    expect_read_as("path: code", "r|{\"b\": 1}|console.log('a longer file');|{\"name\": \"x\"}|text,label|");
    expect_read_as("path: code/package.json", "{\"name\": \"x\"}|");
}

Test(dataset_folders, an_object_that_is_no_record_is_never_trained_on)
{
    files_put("d", "a.txt");
    text_put("d/meta.json", "{\n\"rows\": 1\n}");
    expect_read_as("path: d", "a.txt|");
    text_put("wrapped/README.md", "r");
    text_put("wrapped/all.json", "{\"data\": [{\"text\": \"a\"}]}");
    expect_read_error("path: wrapped", "wrapped/all.json is one JSON object");
}

Test(dataset_folders, a_glob_enters_no_run)
{
    files_put("d",
              "a.jsonl deep/b.jsonl .hidden/c.jsonl runs/x/metrics.jsonl runs/x/more/d.jsonl runs/x/" RESOLVED_RECIPE);
    expect_read_as("path: '**/*.jsonl'", "a.jsonl|deep/b.jsonl|");
    expect_read_error("path: 'd/runs/*/*.jsonl'", "no file matches");
    expect_read_as("path: 'd/.h*/*.jsonl'", ".hidden/c.jsonl|");
}

Test(dataset_folders, an_unreadable_folder_is_an_error)
{
    static const char *const patterns[] = {"d", "d/**/*.jsonl", "d/*/*.jsonl", "d/*/a.jsonl"};
    const uid_t nobody = 65534;
    files_put("d", "closed/a.jsonl open/a.jsonl");
    command_run("chmod -R a+rX . && chmod 0 d/closed");
    bool is_root = getuid() == 0;
    cr_assert(!is_root || setresuid(nobody, nobody, 0) == 0);
    for (int i = 0; i < COUNT_OF(patterns); i++)
        expect_refused(paths_expand(test_pool(), yaml_of(patterns[i]), &(PathListings){0}, test_error()),
                       "cannot list d/closed: Permission denied");
    cr_assert(!is_root || setresuid(0, 0, 0) == 0);
    cr_assert_eq(chmod("d/closed", 0700), 0);
}
