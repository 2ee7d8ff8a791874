/* From files as people save them to tokens. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/math/rng.h"
#include "data/records/split_points.h"
#include "tests/data/support/data_files.h"

SUITE(records);

#define LINES                                                                                                \
    "{\"text\": \"one\"}\n{\"id\": 123456789012345678901234567890, \"text\": \"tw\\u00f6\\n\"}\n{\"text\": " \
    "\"\xf0\x9f\x98\x80\"}\n"
#define LINES_READ "one|tw\xc3\xb6\n|\xf0\x9f\x98\x80|"

static const Corpus *corpus_of(const char *settings)
{
    return &test_dataset_load((DatasetRequest){one_source("%s", settings)})->dataset.sources->train;
}

Test(records, files_read_alike_however_they_were_saved)
{
    static const char *const save_commands[] = {
        "cat",
        "sed 's/$/\\r/'",
        "tr '\\n' '\\r'",
        "(printf '\\357\\273\\277'; cat)",
        "(printf '\\377\\376'; sed 's/$/\\r/' | iconv -f UTF-8 -t UTF-16LE)",
        "(printf '\\376\\377'; iconv -f UTF-8 -t UTF-16BE)",
        "(cat >all; head -c 21 all | gzip; tail -c +22 all | gzip; printf '\\0\\0\\0')",
        "iconv -f UTF-8 -t UTF-16 | gzip",
    };
    /* Odd sizes, so that the blocks of a long file end at every place in a line, a character and a line end. */
    Buffer lines = {0};
    Buffer read = {0};
    for (int i = 0; i < 3000; i++) {
        buffer_append(&lines, text_of(LINES));
        buffer_append(&read, text_of(LINES_READ));
    }
    bytes_put("clean", lines.bytes, lines.size);
    const char *as_text = pool_format(test_pool(), "%.*s|", (int)lines.size, lines.bytes);
    const char *as_lines = text_copy(test_pool(), buffer_text(&read)).bytes;
    for (int i = 0; i < COUNT_OF(save_commands); i++) {
        command_run("cat clean | %s >'my data.jsonl'", save_commands[i]);
        cr_expect(strcmp(corpus_text(corpus_of("path: my data.jsonl")), as_lines) == 0, "%s", save_commands[i]);
        cr_expect(strcmp(corpus_text(corpus_of("path: my data.jsonl, format: text")), as_text) == 0, "%s",
                  save_commands[i]);
    }
    free(lines.bytes);
    free(read.bytes);
    text_put("loose.ndjson", "\n {\"text\": \"a\"} \n\n\t\n\xef\xbb\xbf{\"text\": \"\"}\n{\"text\": \"b\"}");
    cr_expect_str_eq(corpus_text(corpus_of("path: loose.ndjson")), "a|b|");
}

Test(records, zstd_frames_are_joined_and_a_truncated_file_is_refused)
{
    /* By RFC 8878: a skippable frame, a frame with a raw block of "ab", and one with a block that repeats "c". */
    static const char frames[] = "\x50\x2a\x4d\x18\x01\0\0\0?"
                                 "\x28\xb5\x2f\xfd\x20\x02\x11\0\0ab"
                                 "\x28\xb5\x2f\xfd\x20\x03\x1b\0\0c";
    bytes_put("any name", frames, sizeof frames - 1);
    cr_expect_str_eq(corpus_text(corpus_of("path: any name")), "abccc|");
    bytes_put("cut.zst", frames, sizeof frames - 2);
    expect_read_error("path: cut.zst, on_error: skip", "cut.zst is damaged (it is cut short)");
    command_run("seq 1000 | gzip >a.gz; head -c 500 a.gz >cut.gz; (cat a.gz; echo more) >junk.gz");
    expect_read_error("path: cut.gz", "cut.gz is damaged (it is cut short)");
    expect_read_error("path: junk.gz", "junk.gz is damaged");
}

Test(records, a_bad_record_names_its_line_or_is_counted)
{
    static const struct {
        const char *record, *error;
    } cases[] = {
        {"{\"text\": \"cut", "this record is not a JSON object"},
        {"{\"text\": 1}", "'text' must be a string"},
        {"{\"text\": null}", "'text' must be a string"},
        {"{\"text\": \"caf\xe9\"}", "this is not UTF-8 text, having the byte 0xe9"},
        {"{\"id\": 1, \"body\": \"a\"}", "this record has no 'text'"},
        {"{\"prompt\": \"a\", \"completion\": []}", "prompt and completion must both be strings"},
        {"{\"prompt\": \"a\", \"completion\": \"b\"}", "this is a conversation among documents"},
        {"{\"messages\": [{\"from\": \"human\"}]}", "messages[0] must be an object with a role and content"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put("in.jsonl",
                 pool_format(test_pool(), "{\"text\": \"a\"}\r\n\r\n%s\n{\"text\": \"b\"}", cases[i].record));
        expect_read_error("path: in.jsonl", pool_format(test_pool(), "in.jsonl:3: %s", cases[i].error));
        const Corpus *corpus = corpus_of("path: in.jsonl, on_error: skip");
        cr_expect_str_eq(corpus_text(corpus), "a|b|");
        cr_expect_eq(corpus->token_cache->result_counts[RECORD_BAD], 1);
    }
    text_put("in.jsonl", "{\"body\": \"a\", \"messages\": []}");
    cr_expect_str_eq(corpus_text(corpus_of("path: in.jsonl, field: body")), "a|");
    expect_read_error("path: in.jsonl, field: no, on_error: skip", "has no record left to use (skipped 1)");
}

Test(records, a_long_file_is_kept_or_dropped_whole)
{
    command_run(
        "mkdir d; echo a >d/1; seq 300000 >d/2; cp d/2 d/3; (cat d/2; printf '\\351'; cat d/2) >d/4; echo z >d/5");
    expect_read_error("path: d", "d/4:300001: this is not UTF-8");
    cr_expect_str_eq(corpus_text(corpus_of("path: d, on_error: skip, filters: {max_chars: 1e6}")), "a\n|z\n|");
    const char *once = pool_format(test_pool(), "a\n|%s|z\n|", text_get("d/2").bytes);
    cr_expect(strcmp(corpus_text(corpus_of("path: d, on_error: skip, filters: {deduplicate: true}")), once) == 0);
    cr_expect_str_eq(corpus_text(corpus_of("path: d, on_error: skip, filters: {exclude: '(?s)^1\\n.*300000$'}")),
                     "a\n|z\n|");
}

Test(records, a_pipe_is_read_too)
{
    cr_assert_eq(mkfifo("pipe", 0600), 0);
    command_run("printf piped >pipe &");
    cr_expect_str_eq(corpus_text(corpus_of("path: pipe")), "piped|");
}

Test(records, filters_count_what_they_drop)
{
    static const char *const texts[] = {"ab",  "abcde", "\xc3\xa9\xc3\xa9\xc3\xa9\xc3\xa9", "123", "bad", "abc", "",
                                        "abc", "x12"};
    const char *lines = "";
    for (int i = 0; i < COUNT_OF(texts); i++)
        lines = pool_format(test_pool(), "%s{\"text\": \"%s\", \"id\": %d}\n", lines, texts[i], i);
    text_put("in.jsonl", lines);
    const Corpus *corpus = corpus_of("path: in.jsonl, filters: {min_chars: 3, max_chars: 4, include: ['^\\pL+$', x], "
                                     "exclude: (?i)BAD, deduplicate: true}");
    cr_expect_str_eq(corpus_text(corpus), "\xc3\xa9\xc3\xa9\xc3\xa9\xc3\xa9|abc|x12|");
    const int64_t expected[FILTER_RESULT_COUNT] = {
        [RECORD_KEPT] = 3,         [RECORD_EMPTY] = 1,    [RECORD_TOO_SHORT] = 1, [RECORD_TOO_LONG] = 1,
        [RECORD_NOT_INCLUDED] = 1, [RECORD_EXCLUDED] = 1, [RECORD_DUPLICATE] = 1,
    };
    cr_expect_arr_eq(corpus->token_cache->result_counts, expected, sizeof expected);
    cr_expect_eq(corpus->token_cache->characters, 10);
    expect_read_error("path: in.jsonl, filters: {include: '('}", "filters.include is not a regular expression");
    expect_read_error("path: in.jsonl, filters: {min_chars: 3, max_chars: 2}", "must be at least min_chars");
    text_put("slow.txt", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!");
    expect_read_error("path: slow.txt, filters: {include: '^(a|aa)+$'}", "backtracks too much");
}

Test(records, the_first_of_each_duplicate_stays_on_any_threads)
{
    enum { VALUES = 5000 };
    Rng rng = rng_create("duplicates", 1);
    bool seen[VALUES] = {0};
    Buffer lines = {0};
    Buffer expected = {0};
    for (int i = 0; i < 3 * VALUES; i++) {
        int value = (int)rng_integer(&rng, 0, VALUES - 1);
        buffer_append(&lines, text_of(pool_format(test_pool(), "{\"text\": \"%d\"}\n", value)));
        buffer_append(&expected, text_of(seen[value] ? "" : pool_format(test_pool(), "%d|", value)));
        seen[value] = true;
    }
    bytes_put("in.jsonl", lines.bytes, lines.size);
    for (int threads = 1; threads <= 3; threads += 2) {
        const char *data = pool_format(
            test_pool(), "{cache: c%d, sources: {s: {path: in.jsonl, filters: {deduplicate: true}}}}", threads);
        const DataSource *source =
            test_dataset_load((DatasetRequest){.data = data, .threads = threads})->dataset.sources;
        cr_expect(text_equal(text_of(corpus_text(&source->train)), buffer_text(&expected)));
    }
    free(lines.bytes);
    free(expected.bytes);
}

static const char *const tokenizers[] = {"gpt2",    "llama2", "llama2-model", "llama3", "minimax",
                                         "mistral", "qwen",   "smollm2",      "t5",     "t5-model"};

/* Returns a text full of what makes a split risky: runs, contractions, combining marks and added tokens. */
static Text awkward_text(int64_t seed, int64_t bytes, bool with_added)
{
    static const char *const parts[] = {
        "the", " sum", "'s",       "'",   " ", "  ",        "\n",           "\t",           "7",
        "123", ".",    "==",       "l",   "-", "e\xcc\x81", "\xe4\xb8\xad", "\xe3\x80\x82", "<",
        "Of",  " a",   "\xc2\xa0", "</s>"};
    Rng rng = rng_create("awkward", seed);
    Buffer text = {0};
    while (text.size < bytes) {
        const char *part = parts[rng_integer(&rng, 0, COUNT_OF(parts) - 1 - !with_added)];
        for (int64_t i = rng_one_in(&rng, 60) ? rng_integer(&rng, 2, 700) : 1; i > 0; i--)
            buffer_append(&text, text_of(part));
    }
    Text copy = text_copy(test_pool(), buffer_text(&text));
    free(text.bytes);
    return copy;
}

static bool tokens_equal(Tokens a, Tokens b)
{
    return a.count == b.count && memcmp(a.ids, b.ids, (size_t)a.count * sizeof *a.ids) == 0;
}

/* Splits the text at every split point, checks each piece's ids, and returns the number of pieces. */
static int pieces_check(const char *name, Text text)
{
    Tokenizer tokenizer;
    ASSERT_OK(tokenizer_open(test_pool(), name, &tokenizer, test_error()));
    Tokens whole = tokenizer_encode_lossy(test_pool(), &tokenizer, text);
    int64_t done = 0;
    int pieces = 0;
    for (SplitPoint from = {0}, to = {0}; from.offset < text.size; from = to, pieces++) {
        if (!split_point_find(&tokenizer, text, from.offset + SPLIT_POINT_CONTEXT, &to))
            to.offset = text.size;
        Tokens piece = tokenizer_encode_lossy(test_pool(), &tokenizer,
                                              text_slice(text, from.offset - from.context_bytes, to.offset));
        Tokens own = {piece.ids + from.context_tokens, piece.count - from.context_tokens};
        cr_assert(tokens_equal(own, (Tokens){whole.ids + done, min_i64(own.count, whole.count - done)}),
                  "%s, between bytes %lld and %lld", name, (long long)from.offset, (long long)to.offset);
        done += own.count;
    }
    cr_expect_eq(done, whole.count);
    return pieces;
}

Test(records, no_split_point_changes_an_id)
{
    for (int i = 0; i < COUNT_OF(tokenizers); i++)
        cr_expect_gt(pieces_check(path_join(test_pool(), TOKENIZERS, tokenizers[i]), awkward_text(i, 100 * KIB, true)),
                     5, "%s", tokenizers[i]);
}

Test(records, no_split_point_lies_in_a_token_that_spans_repeats)
{
    text_put(
        "tokenizer.json",
        "{\"model\": {\"vocab\": {\"a\": 0, \".\": 1, \"a.\": 2, \"a.a.\": 3}, \"merges\": [\"a .\", \"a. a.\"]}}");
    const char *text = "";
    for (int i = 0; i < 1500; i++)
        text = pool_format(test_pool(), "%sa.", text);
    for (int shift = 0; shift < 4; shift++)
        pieces_check("tokenizer.json", text_of(pool_format(test_pool(), "%.*s%s", shift, "...", text)));
    cr_expect_gt(pieces_check(TOKENIZERS "gpt2", text_of(text)), 3);
}

/* A unigram .model decides between paths that tie by rounding errors, which depend on where it began. */
Test(records, a_file_in_pieces_gets_the_ids_of_the_whole)
{
    static const char *const names[] = {TOKENIZERS "llama2", "with-added", TOKENIZERS "t5-model"};
    command_run("cp -r '" TOKENIZERS "t5-model' with-added && chmod u+w with-added");
    text_put("with-added/tokenizer_config.json", "{\"eos_token\": \"</s>\"}");
    for (int i = 0; i < COUNT_OF(names); i++) {
        Text text = awkward_text(i, 700 * KIB, i < 2);
        bytes_put("long.txt", text.bytes, text.size);
        TestDataset *loaded = test_dataset_load(
            (DatasetRequest){.data = one_source("path: long.txt"), .tokenizer = names[i], .threads = 2});
        const Tokenizer *tokenizer = &loaded->tokenizer;
        Tokens stored = corpus_tokens(&loaded->dataset.sources->train);
        int first = i == 0;
        cr_expect((!first || stored.ids[0] == tokenizer->prefix_token_id) &&
                  stored.ids[stored.count - 1] == tokenizer->eos_token_id);
        cr_expect(tokens_equal((Tokens){stored.ids + first, stored.count - first - 1},
                               tokenizer_encode_lossy(test_pool(), tokenizer, text)),
                  "%s", names[i]);
    }
}
