/* CSV and TSV as they are typed and exported. */
#include "core/math/rng.h"
#include "tests/data/support/data_files.h"

SUITE(csv);

#define PAIR "[{\"prompt\": \"a, b\", \"completion\": \"c\"}]"

Test(csv, the_header_is_found_and_shows_the_delimiter)
{
    static const char *const sheets[] = {
        "prompt,completion\n\"a, b\",c\n",
        "sep=;\nPROMPT;Completion\na, b;c",
        "Text, second draft\nprompt;completion\na, b;c",
        "prompt|completion\na, b|c\n",
        "prompt, completion\n\"a, b\", \"c\" \n",
        "Text\nExported:,today\nprompt ,completion\n\"a, b\",c\n",
        "\"Our\" pairs, one; two\n,,\n,prompt,completion,,\n0,\"a, b\",c,,\n , ,\n",
        "prompt,completion\n\"a, b\",c\n\xef\xbb\xbfprompt,completion\n",
    };
    for (int i = 0; i < COUNT_OF(sheets); i++) {
        text_put("a.csv", sheets[i]);
        expect_records("path: a.csv", PAIR);
    }
    text_put("a.csv", "\ttext\n0\ta\n");
    expect_read_as("path: a.csv", "a|");
    text_put("a.csv", "id;text\n1;\"a\n| Input | Output |\nprompt,completion\"\n");
    expect_read_as("path: a.csv", "a\n| Input | Output |\nprompt,completion|");
    text_put("a.csv", "Quiz\nFRAGE;Antwort\na;b\n");
    expect_records("path: a.csv, columns: {prompt: Frage, completion: Antwort}",
                   "[{\"Frage\": \"a\", \"Antwort\": \"b\"}]");
}

Test(csv, cells_stay_as_they_are_written)
{
    text_put("a.csv", "id,text\n1, 007 \n2,5\" of \"rain\"\n3,NA\n4,\n5,=1+1\n");
    expect_read_as("path: a.csv", " 007 |5\" of \"rain\"|NA|=1+1|");
    text_put("a.csv", "Notes\nText\na, b; c\ntext\n\"d\ne\"\n");
    expect_read_as("path: a.csv", "a, b; c|text|d\ne|");
    text_put("a.tsv", "id\ttext\n1\t\"Rain,\" he said\n2\t\"quoted\tcell\"\n3\t\"open\n4\t\"a\" b\n");
    expect_read_as("path: a.tsv", "\"Rain,\" he said|quoted\tcell|\"open|\"a\" b|");
}

Test(csv, what_is_ambiguous_is_named)
{
    static const struct {
        const char *file, *error;
    } cases[] = {
        {"Quiz\nquestion;answer\na;b\n", "a.csv:2: no header names a column that is read"},
        {"question,answer\na,b\ntext,c\nd,e\n", "choose from 'question' or 'answer' with the source's columns"},
        {"rain,wet\nsnow,white\n", "add a header"},
        {"text,id,Text\na,1,b\n", "a.csv:1: columns 1 and 3 are both named 'text'"},
        {"id,text\n1,a, b\n", "a.csv:2: the header has 2 cells and this row 3"},
        {"id,text\n1;a\n", "a.csv:2: the header has 2 cells and this row 1"},
        {"prompt,completion\na,b\nc,\n", "a.csv:3: this row's 'completion' is empty"},
        {"instruction,output\nc, \n", "a.csv:2: this row's 'output' is empty"},
        {"\"text\n", "a.csv:1: no header"},
        {"text\n", "a.csv is empty"},
        {"\n\n", "a.csv is empty"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put("a.csv", cases[i].file);
        expect_read_error("path: a.csv", cases[i].error);
    }
}

Test(csv, any_cells_come_back_across_the_blocks_of_a_long_file)
{
    static const char *const parts[] = {"a", "text", ",", ";", "\t", "\"", "\n", " ", "\\", "\x01", "\xc3\xa9", "|"};
    for (int seed = 0; seed < 3; seed++) {
        Rng rng = rng_create("cells", seed);
        char delimiter = ",;\t"[seed];
        Buffer sheet = {0};
        json_t *expected = json_own(test_pool(), json_array());
        buffer_append(&sheet, text_of(pool_format(test_pool(), "prompt%ccompletion\n", delimiter)));
        while (sheet.size < 150 * KIB) {
            char cells[2][200] = {"", "x"};
            for (int i = 0; i < 2; i++) {
                char *end = cells[i] + i;
                for (int64_t count = rng_integer(&rng, 0, 40); count > 0; count--)
                    end = stpcpy(end, parts[rng_integer(&rng, 0, COUNT_OF(parts) - 1)]);
                cell_append(&sheet, cells[i], delimiter, false);
                BUFFER_PUSH(&sheet, char, (char)(i ? '\n' : delimiter));
            }
            json_array_append_new(expected, json_pack("{s:s,s:s}", "prompt", cells[0], "completion", cells[1]));
        }
        bytes_put("a.csv", sheet.bytes, sheet.size);
        free(sheet.bytes);
        cr_expect(json_equal(records_of("path: a.csv"), expected), "seed %d", seed);
    }
}
