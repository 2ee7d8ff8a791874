/* Reading, repairing and sanitising text. */
#include "core/text.h"

#include "core/io/text_decoder.h"
#include "core/math/rng.h"
#include "tests/support/suite.h"

SUITE(text);

#define BYTES(literal) ((Text){literal, sizeof(literal) - 1})

static bool bytes_read(Text bytes, Text *text)
{
    bytes_put("file", bytes.bytes, bytes.size);
    return text_read(test_pool(), "file", 100, text, test_error());
}

Test(text, files_as_editors_save_them_read_alike)
{
    Text forms[] = {
        BYTES("\xc3\xa9\nz\n"),
        BYTES("\xef\xbb\xbf\xc3\xa9\r\nz\r\n"),
        BYTES("\xc3\xa9\rz\r"),
        BYTES("\xff\xfe\xe9\0\r\0\n\0z\0\r\0\n\0"),
        BYTES("\xfe\xff\0\xe9\0\n\0z\0\n"),
    };
    for (int i = 0; i < COUNT_OF(forms); i++) {
        Text text;
        ASSERT_OK(bytes_read(forms[i], &text));
        cr_expect(text.size == 5 && strcmp(text.bytes, "\xc3\xa9\nz\n") == 0, "form %d", i);
    }
}

Test(text, a_block_may_end_inside_a_character_or_a_line_end)
{
    const Text file = BYTES("\xff\xfez\0\r\0\n\0\x3d\xd8\x00\xde\r\0"); /* "z", CR LF, U+1F600 and CR in UTF-16LE */
    for (int64_t split = strlen(UTF16LE_BOM); split <= file.size; split++) {
        TextDecoder decoder;
        Buffer output = {0};
        Text input = text_slice(file, 0, split);
        ASSERT_OK(text_decoder_open(test_pool(), "file", &input, &decoder, test_error()));
        ASSERT_OK(text_decoder_append(&decoder, &input, false, &output, test_error()));
        input = text_from(file, split - input.size);
        ASSERT_OK(text_decoder_append(&decoder, &input, true, &output, test_error()));
        cr_expect_str_eq(buffer_finish(test_pool(), &output).bytes, "z\n\xf0\x9f\x98\x80\n", "split %d", (int)split);
    }
}

/* The expected values are those of Python's bytes.decode with errors="replace". */
Test(text, overlong_forms_and_surrogates_are_invalid_from_their_first_byte)
{
    static const struct {
        const char *bytes;
        int replacements;
    } cases[] = {
        {"\xc0\x80", 2},         {"\xe0\x9f\xbf", 3}, {"\xed\xa0\x80", 3},
        {"\xf4\x90\x80\x80", 4}, {"\xf0\x9f\x98", 1}, {"\xe0\xa0", 1},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Text repaired = text_repair_utf8(test_pool(), text_of(cases[i].bytes));
        cr_expect_eq(repaired.size, cases[i].replacements * BYTES("\xef\xbf\xbd").size, "case %d", i);
        cr_expect_eq(text_valid_utf8_size(text_of(cases[i].bytes)), 0, "case %d", i);
    }
}

Test(text, other_encodings_are_refused_with_their_line)
{
    Text text;
    expect_refused(bytes_read(BYTES("one\ncaf\xe9 au lait"), &text), "file:2: this is not UTF-8");
    expect_refused(bytes_read(BYTES("a\0b\0"), &text), "file:1: this is not UTF-8 text, having the byte 0x00");
    expect_refused(bytes_read(BYTES("\xff\xfez\0y"), &text), "damaged or cut short");
}

Test(text, broken_characters_become_one_replacement_each)
{
    cr_expect_str_eq(text_repair_utf8(test_pool(), BYTES("x\xe2\x82y\xffz\xe2\x82\xac")).bytes,
                     "x\xef\xbf\xbdy\xef\xbf\xbdz\xe2\x82\xac");
}

Test(text, repairing_in_pieces_gives_the_same_valid_text)
{
    static const char alphabet[] = "a\x80\xbf\xc3\xe0\xe2\xed\xa0\xf0\x90\xf4\xff";
    for (int seed = 0; seed < 2000; seed++) {
        Rng rng = rng_create("repair", seed);
        char bytes[8];
        const char *joined = "";
        for (int64_t size = 1, done = 0; size <= COUNT_OF(bytes); size++) {
            bytes[size - 1] = alphabet[rng_integer(&rng, 0, COUNT_OF(alphabet) - 2)];
            Text pending = {bytes + done, size - done};
            pending.size = size == COUNT_OF(bytes) ? pending.size : text_complete_utf8_size(pending);
            joined = pool_format(test_pool(), "%s%s", joined, text_repair_utf8(test_pool(), pending).bytes);
            done += pending.size;
        }
        cr_assert_str_eq(joined, text_repair_utf8(test_pool(), (Text){bytes, sizeof bytes}).bytes, "seed %d", seed);
        json_t *valid = json_string(joined);
        cr_assert_not_null(valid, "seed %d", seed);
        json_decref(valid);
    }
}

static const char *sanitized(const char *text, const char *allowed)
{
    Text copy = text_copy(test_pool(), text_of(text));
    copy.bytes[text_sanitize(copy, allowed)] = '\0';
    return copy.bytes;
}

Test(text, control_characters_become_question_marks)
{
    static const struct {
        const char *input, *sanitized;
    } rows[] = {
        {"a\033[2J\a\b\r\n\t\x7f", "a?[2J??????"},
        {"\xc2\x9bH \x9bH \xc2\x80 \xc0\x9b", "?H ?H ? ??"},
        {"\xe2\x80\xae|\xe2\x80\xac|\xe2\x81\xa6|\xe2\x81\xa9|\xe2\x80\xa8|\xe2\x80", "?|?|?|?|?|?"},
        {"\xc2\xa0\xc3\x9b שלום 日本 👩\xe2\x80\x8d💻", "\xc2\xa0\xc3\x9b שלום 日本 👩\xe2\x80\x8d💻"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++)
        cr_expect_str_eq(sanitized(rows[i].input, ""), rows[i].sanitized);
    cr_expect_str_eq(sanitized("a\r\n\tb", "\n\t"), "a?\n\tb");
}

Test(text, any_bytes_are_sanitized_and_json_keeps_its_value)
{
    static const char bytes[] = "a\"\\\n\033\x7f\xc2\x9b\xe2\x80\xac\x81\xa6\xf0\x9f";
    Rng rng = rng_create("defuse", 1);
    for (int round = 0; round < 2000; round++) {
        char text[12] = "";
        for (int i = 0; i + 1 < COUNT_OF(text); i++)
            text[i] = bytes[rng_integer(&rng, 0, COUNT_OF(bytes) - 2)];
        json_t *value = json_own(test_pool(), json_pack("[o]", json_string_lossy(text)));
        const char *outputs[] = {text_sanitize_json(test_pool(), text_of(json_format(test_pool(), value, 0))),
                                 sanitized(text, "")};
        cr_assert(json_equal(json_own(test_pool(), json_loads(outputs[0], 0, NULL)), value));
        for (int i = 0; i < COUNT_OF(outputs); i++)
            cr_assert(text_is_utf8(text_of(outputs[i])) && !strpbrk(outputs[i], "\n\033\x7f") &&
                      !strstr(outputs[i], "\xc2\x9b") && !strstr(outputs[i], "\xe2\x80\xac"));
    }
}
