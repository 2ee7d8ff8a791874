/* Every format gives the same records, and a damaged file of each is named. */
#include <ctype.h>

#include "core/math/rng.h"
#include "data/formats/json_record.h"
#include "tests/data/support/data_files.h"

SUITE(formats);

#define TEMPLATE                                                                                                       \
    "\"{% for m in messages %}<{{ m.role }}>{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function | tojson }}" \
    "{% endfor %}</>{% endfor %}\""

static const char *const forms[] = {"messages", "sharegpt", "alpaca", "prompts"};

/* Hashes the batches of enough steps for more than an epoch. */
static Digest batches_digest(const char *path)
{
    const char *data = pool_format(test_pool(), "{chat_template: %s, sources: {s: {path: '%s'}}}", TEMPLATE, path);
    TestDataset *loaded = test_dataset_load(
        (DatasetRequest){data, "[{steps: 2, sequence_length: 256, batch_size: 4, learning_rate: 1}]"});
    Sha256 hash = sha256_init();
    for (int step = 1; step <= 2; step++) {
        Batch batch = batch_at(&loaded->sampler, step);
        const int32_t *parts[] = {batch.input_ids, batch.targets, batch.positions};
        for (int i = 0; i < COUNT_OF(parts); i++)
            sha256_update(&hash, parts[i], 4 * 256 * (int64_t)sizeof(int32_t));
    }
    return sha256_final(&hash);
}

static void text_append(Buffer *buffer, const char *text)
{
    buffer_append(buffer, text_of(text));
}

/* Writes the records in one of JSON's layouts, and returns a name for the file. */
static const char *json_write_random(Rng *rng, json_t *records, Buffer *file)
{
    static const char *const names[] = {"a.jsonl", "a.json", "A.JSON", "a.jsonl-00000-of-00001", "a.ndjson"};
    size_t flags = rng_one_in(rng, 2) ? JSON_ENSURE_ASCII : 0;
    if (rng_one_in(rng, 2))
        flags |= JSON_SORT_KEYS;
    if (rng_one_in(rng, 2))
        flags |= JSON_INDENT(2);
    else if (rng_one_in(rng, 2))
        flags |= JSON_COMPACT;
    bool is_list = rng_one_in(rng, 2);
    for (size_t i = 0; i < (is_list ? 1 : json_array_size(records)); i++) {
        text_append(file, rng_one_in(rng, 5) ? " \n\n" : "");
        text_append(file, json_format(test_pool(), is_list ? records : json_array_get(records, i), flags));
        text_append(file, "\n");
    }
    return names[rng_integer(rng, 0, COUNT_OF(names) - 1)];
}

static const char *case_change(Rng *rng, const char *name)
{
    char *changed = pool_format(test_pool(), "%s", name);
    bool all_capitals = rng_integer(rng, 0, 2) == 2;
    int64_t capitals = all_capitals ? (int64_t)strlen(name) : rng_integer(rng, 0, 1);
    for (int64_t i = 0; i < capitals && name[i]; i++)
        changed[i] = (char)toupper(name[i]);
    return changed;
}

/* Writes the records in one of CSV's dialects, and returns a name for the file. A list of messages is JSON in its cell.
 */
static const char *csv_write_random(Rng *rng, json_t *records, Buffer *file)
{
    char delimiter = ",;\t"[rng_integer(rng, 0, 2)];
    const char *gap = pool_format(test_pool(), "%c", delimiter);
    bool always_quotes = rng_one_in(rng, 3), indexed = rng_one_in(rng, 3);
    if (rng_one_in(rng, 2))
        text_append(file,
                    pool_format(test_pool(), "Chats of July%s\n%s", indexed ? gap : "", always_quotes ? "\n" : ""));
    for (int64_t row = -1; row < (int64_t)json_array_size(records); row++) {
        bool is_header = row < 0;
        if (indexed)
            text_append(file, is_header ? gap : pool_format(test_pool(), "%d%s", (int)row, gap));
        const char *key = NULL, *before = "";
        json_t *value = NULL;
        json_object_foreach (json_array_get(records, (size_t)max_i64(row, 0)), key, value) {
            text_append(file, before);
            before = gap;
            const char *cell = json_is_string(value) ? json_string_value(value) : json_format(test_pool(), value, 0);
            cell_append(file, is_header ? case_change(rng, key) : cell, delimiter, always_quotes);
        }
        text_append(file, rng_one_in(rng, 6) ? pool_format(test_pool(), "\n%s\n\n", indexed ? gap : "") : "\n");
    }
    return delimiter == '\t' && rng_one_in(rng, 2) ? "a.tsv" : "a.csv";
}

Test(formats, the_same_conversations_give_the_same_batches_in_every_text_format_and_form_however_saved)
{
    static const char *const save_commands[] = {
        "cat",
        "head -c -1",
        "sed 's/$/\\r/'",
        "tr '\\n' '\\r'",
        "(printf '\\357\\273\\277'; sed 's/$/\\r/')",
        "(printf '\\377\\376'; sed 's/$/\\r/' | iconv -f UTF-8 -t UTF-16LE)",
        "gzip",
    };
    Digest clean = batches_digest(TABLES "messages.jsonl");
    command_run("tail -n +2 '" TABLES "messages.jsonl' >fewer.jsonl");
    cr_expect_str_neq(batches_digest("fewer.jsonl").hex, clean.hex);
    for (int seed = 0; seed < 96; seed++) {
        Rng rng = rng_create("savings", seed);
        json_t *records = records_of(pool_format(test_pool(), "path: '" TABLES "%s.jsonl'", forms[seed % 4]));
        Buffer file = {0};
        const char *name = (seed / 4 % 2 ? csv_write_random : json_write_random)(&rng, records, &file);
        bytes_put("spelled", file.bytes, file.size);
        free(file.bytes);
        command_run("cat spelled | %s >%s", save_commands[rng_integer(&rng, 0, COUNT_OF(save_commands) - 1)], name);
        cr_expect_str_eq(batches_digest(name).hex, clean.hex, "seed %d:\n%s", seed, text_get("spelled").bytes);
    }
}

Test(formats, parquet_and_arrow_give_the_batches_of_json_lines_in_every_form)
{
    arrow_require();
    Digest clean = batches_digest(TABLES "messages.jsonl");
    for (int i = 0; i < 2 * COUNT_OF(forms); i++) {
        const char *path = pool_format(test_pool(), TABLES "%s.%s", forms[i / 2], i % 2 ? "arrow" : "parquet");
        cr_expect_str_eq(batches_digest(path).hex, clean.hex, "%s", path);
    }
}

Test(formats, arrows_types_read_as_json_and_its_filling_nulls_as_absent_keys)
{
    static const struct {
        const char *path, *expected_path;
    } cases[] = {
        {"calls.parquet", "calls.jsonl"}, {"calls-json.parquet", "calls.jsonl"}, {"calls-json.arrow", "calls.jsonl"},
        {"types.parquet", "types.jsonl"}, {"types.feather", "types.jsonl"},
    };
    arrow_require();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        json_t *expected = records_of(pool_format(test_pool(), "path: '" TABLES "%s'", cases[i].expected_path));
        expect_records(pool_format(test_pool(), "path: '" TABLES "%s'", cases[i].path),
                       json_format(test_pool(), expected, 0));
    }
}

Test(formats, a_long_list_is_split_into_its_records_wherever_the_blocks_end)
{
    Buffer file = {0}, expected = {0};
    for (int i = 0; i < 9000; i++) {
        text_append(&file,
                    pool_format(test_pool(), "%s{\"id\": [%d, {}], \"text\": \"]}\\\"\\\\\"}", i ? "," : "[", i));
        text_append(&expected, "]}\"\\|");
    }
    text_append(&file, "]");
    bytes_put("a.json", file.bytes, file.size);
    expect_read_as("path: a.json", text_copy(test_pool(), buffer_text(&expected)).bytes);
    free(file.bytes);
    free(expected.bytes);
    text_put("joined.json", "[{\"text\": \"a\"},\n]\n[]\n[{\"text\": \"b\"}]");
    expect_read_as("path: joined.json", "a|b|");
    text_put("one.json", "{\"text\": \"a\",\n \"turns\": [{}]}\n");
    expect_read_as("path: one.json", "a|");
}

static const char *parsed(const char *text)
{
    json_t *object = NULL;
    return json_record_parse(test_pool(), text_of(text), &object, test_error()) ? json_format(test_pool(), object, 0)
                                                                                : NULL;
}

Test(formats, numbers_that_python_writes_are_read_and_change_no_others)
{
    cr_expect_str_eq(
        parsed("{\"text\": \"NaN \\\" NaN\", \"a\": NaN, \"b\": [-Infinity, Infinity, 1e999], \"tools\": NaN}"),
        "{\"text\": \"NaN \\\" NaN\", \"a\": null, \"b\": [null, null, null], \"tools\": null}");
    cr_expect_str_eq(parsed("{\"arguments\": {\"n\": 3, \"x\": 3.0, \"t\": true}, \"id\": 9223372036854775808}"),
                     "{\"arguments\": {\"n\": 3, \"x\": 3.0, \"t\": true}, \"id\": \"9223372036854775808\"}");
    expect_refused(parsed("{\"arguments\": {\"n\": [9223372036854775808]}}"), "the number 9223372036854775808");
    expect_refused(parsed("{\"tools\": [{\"most\": Infinity}]}"), "the number Infinity");
    text_put("a.jsonl", "{\"text\": \"a\", \"score\": NaN}");
    expect_read_as("path: a.jsonl", "a|");
}

Test(formats, a_damaged_text_file_is_refused_with_its_line_even_when_bad_records_are_skipped)
{
    static const struct {
        const char *name, *content, *error;
    } cases[] = {
        {"a.json", "[\n{\"text\": \"a\"},\n{\"text\": \"b", "a.json:3: the file ends inside row 2"},
        {"a.json", "[{\"text\": \"a\"},\n", "a.json:2: the file ends before its list does"},
        {"a.json", "[{\"text\": \"a\"},\n{\"text\": \"b},\n{\"text\": \"c\"}]",
         "a.json:2: a string does not end on its line"},
        {"a.json", "{\n\"text\": \"a\"\n}}", "a.json:3: this bracket closes nothing"},
        {"a.json", "{\"version\": 1, \"data\": [{\"text\": \"a\"}]}", "take them out with jq -c '.[\"data\"][]'"},
        {"a.json", "{\"text\": {\"0\": \"a\"}}", "write it with to_json(orient='records')"},
        {"a.csv", "id,text\n1,a\n2,\"b\nc", "a.csv:3: the file ends inside this row's quotes"},
        {"a.csv", "id,text\n1,\"a\n2,\"b\"\n", "a.csv:2: a cell starts with a quote that closes before the cell ends"},
        {"a.xlsx", "", "a.xlsx is a workbook; save its sheet as CSV"},
        {"a.csv", "PK\x03\x04", "a.csv is a zip archive"},
        {"a.jsonl.xz", "", "a.jsonl.xz is compressed with xz"},
        {"a.jsonl.gz", "\xfd\x37zXZ\n{\"text\": \"a\"}\n", "a.jsonl.gz is compressed with xz"},
        {"a.jsonl", "BZh91AY&SY\n{\"text\": \"a\"}\n", "a.jsonl is compressed with bzip2"},
        {"a.txt", "BZh11AY&SY", "a.txt is compressed with bzip2"},
        {"a.parquet", "version https://git-lfs.github.com/spec/v1\n", "a.parquet is a Git LFS pointer"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put(cases[i].name, cases[i].content);
        expect_read_error(pool_format(test_pool(), "path: %s, on_error: skip", cases[i].name), cases[i].error);
    }
}

Test(formats, a_bad_row_is_named_and_the_others_can_still_be_read)
{
    static const struct {
        const char *name, *content, *error;
    } cases[] = {
        {"a.json", "[{\"text\": \"a\"}, 7, {\"text\": \"b\"}]", "a.json:1: row 2: this record is not a JSON object"},
        {"a.json", "[{\"text\": \"a\"},\n{\n\"text\" 1},{\"text\": \"b\"}]",
         "a.json:2: row 2: this record is not a JSON"},
        {"a.json", "{\"text\": \"a\n{\"text\": \"a\"}\n{\"text\": \"b\"}", "a.json:1: this record is not a JSON"},
        {"a.csv", "id,text\n\"1\n\",a\n2,x,y\n3,b", "a.csv:4: row 3: the header has 2 cells and this row 3"},
        {"a.tsv", "text\tid\na\t1\nb\t2\ncut", "a.tsv:4: the header has 2 cells and this row 1"},
        {"a.csv", "text\na\ncaf\xe9\nb\n", "a.csv:3: this is not UTF-8"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put(cases[i].name, cases[i].content);
        expect_read_error(pool_format(test_pool(), "path: %s", cases[i].name), cases[i].error);
        expect_read_as(pool_format(test_pool(), "path: %s, on_error: skip", cases[i].name), "a|b|");
    }
}

Test(formats, a_file_under_another_formats_name_is_told_the_format_that_reads_it)
{
    static const char *const formats[] = {"json", "csv", "parquet", "arrow"};
    static const char *const endings[] = {"txt", "jsonl", "csv", "parquet", "arrow"};
    arrow_require();
    text_put("true.json", "{\"instruction\": \"a\", \"output\": \"b\"}\n");
    text_put("true.csv", "Instruction\tOutput\na\tb\n");
    command_run("cp '" TABLES "alpaca.parquet' true.parquet && cp '" TABLES "alpaca.arrow' true.arrow");
    for (int i = 0; i < COUNT_OF(formats); i++)
        for (int j = 0; j < COUNT_OF(endings); j++) {
            if (j == i + 1)
                continue;
            command_run("cp -f true.%s false.%s", formats[i], endings[j]);
            expect_read_error(pool_format(test_pool(), "path: false.%s", endings[j]),
                              pool_format(test_pool(), "; set the source's format to %s", formats[i]));
            cr_expect(
                json_equal(records_of(pool_format(test_pool(), "path: false.%s, format: %s", endings[j], formats[i])),
                           records_of(pool_format(test_pool(), "path: true.%s", formats[i]))));
        }
    text_put("spaced.jsonl", "{\"text\" : \"a\",\"b\":[\"input\",\"output\"]}");
    text_put("prose.txt", "The \"input\" and \"output\"");
    expect_read_as("path: [spaced.jsonl, prose.txt]", "a|The \"input\" and \"output\"|");
    expect_read_as("path: true.csv, format: text", "Instruction\tOutput\na\tb\n|");
    command_run("gzip true.parquet");
    expect_read_error("path: true.parquet.gz", "true.parquet.gz is compressed as a whole");
}

Test(formats, parquet_and_arrow_that_are_truncated_anywhere_are_refused)
{
    static const char *const names[] = {"alpaca.parquet", "alpaca.arrow", "types.feather"};
    arrow_require();
    for (int i = 0; i < COUNT_OF(names); i++) {
        Text whole = text_get(path_join(test_pool(), TABLES, names[i]));
        Rng rng = rng_create("cuts", i);
        int64_t sizes[12] = {0, whole.size - 8};
        for (int j = 2; j < COUNT_OF(sizes); j++)
            sizes[j] = rng_integer(&rng, 1, whole.size - 1);
        for (int j = 0; j < COUNT_OF(sizes); j++) {
            bytes_put(names[i], whole.bytes, sizes[j]);
            expect_read_error(pool_format(test_pool(), "path: %s, on_error: skip", names[i]),
                              "fetch or export it again");
            EXPECT_CONTAINS(test_error()->message, pool_format(test_pool(), "%s cannot be read as", names[i]));
        }
    }
}

Test(formats, damage_inside_parquet_and_arrow_is_named_by_its_row)
{
    arrow_require();
    Text checked = text_get(TABLES "calls.parquet");
    *(char *)memmem(checked.bytes, (size_t)checked.size, "Cork", 4) = 'Y';
    bytes_put("a.parquet", checked.bytes, checked.size);
    expect_read_error("path: a.parquet",
                      "a.parquet cannot be read as Parquet from row 1 on (could not verify page integrity");

    /* This damages the offsets of the strings "one" and "two". */
    Text stream = text_get(TABLES "saved/train/data-00000-of-00002.arrow");
    ((char *)memmem(stream.bytes, (size_t)stream.size, "\0\0\0\0\3\0\0\0\6\0\0\0", 12))[6] = 0x7f;
    bytes_put("a.arrow", stream.bytes, stream.size);
    expect_read_error("path: a.arrow", "a.arrow cannot be read as Arrow from row 1 on");
    expect_read_error("path: '" TABLES "types.parquet'", "types.parquet: row 1: ");
}
