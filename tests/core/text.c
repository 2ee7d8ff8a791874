#include "core/text.h"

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
            Text fresh = {bytes + done, size - done};
            fresh.size = size == COUNT_OF(bytes) ? fresh.size : text_complete_utf8_size(fresh);
            joined = pool_format(test_pool(), "%s%s", joined, text_repair_utf8(test_pool(), fresh).bytes);
            done += fresh.size;
        }
        cr_assert_str_eq(joined, text_repair_utf8(test_pool(), (Text){bytes, sizeof bytes}).bytes, "seed %d", seed);
        json_t *valid = json_string(joined);
        cr_assert_not_null(valid, "seed %d", seed);
        json_decref(valid);
    }
}

static const char *defused(const char *text, const char *kept)
{
    Text copy = text_copy(test_pool(), text_of(text));
    copy.bytes[text_sanitize(copy, kept)] = '\0';
    return copy.bytes;
}

Test(text, what_could_steer_a_terminal_becomes_a_question_mark)
{
    const char *rows[][2] = {
        {"a\033[2J\a\b\r\n\t\x7f", "a?[2J??????"},
        {"\xc2\x9bH \x9bH \xc2\x80 \xc0\x9b", "?H ?H ? ??"},
        {"\xe2\x80\xae|\xe2\x80\xac|\xe2\x81\xa6|\xe2\x81\xa9|\xe2\x80\xa8|\xe2\x80", "?|?|?|?|?|?"},
        {"\xc2\xa0\xc3\x9b שלום 日本 👩\xe2\x80\x8d💻", "\xc2\xa0\xc3\x9b שלום 日本 👩\xe2\x80\x8d💻"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++)
        cr_expect_str_eq(defused(rows[i][0], ""), rows[i][1]);
    cr_expect_str_eq(defused("a\r\n\tb", "\n\t"), "a?\n\tb");
}

Test(text, any_bytes_are_defused_and_json_keeps_its_value)
{
    static const char bytes[] = "a\"\\\n\033\x7f\xc2\x9b\xe2\x80\xac\x81\xa6\xf0\x9f";
    Rng rng = rng_create("defuse", 1);
    for (int round = 0; round < 2000; round++) {
        char text[12] = "";
        for (int i = 0; i + 1 < COUNT_OF(text); i++)
            text[i] = bytes[rng_integer(&rng, 0, COUNT_OF(bytes) - 2)];
        json_t *value = json_own(test_pool(), json_pack("[o]", json_string_lossy(text)));
        const char *outputs[] = {text_sanitize_json(test_pool(), text_of(json_format(test_pool(), value, 0))),
                                 defused(text, "")};
        cr_assert(json_equal(json_own(test_pool(), json_loads(outputs[0], 0, NULL)), value));
        for (int i = 0; i < COUNT_OF(outputs); i++)
            cr_assert(text_is_utf8(text_of(outputs[i])) && !strpbrk(outputs[i], "\n\033\x7f") &&
                      !strstr(outputs[i], "\xc2\x9b") && !strstr(outputs[i], "\xe2\x80\xac"));
    }
}
