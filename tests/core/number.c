/* Parsing and formatting of numbers. */
#include "core/number.h"

#include "core/math/rng.h"
#include "tests/support/suite.h"

SUITE(number);

Test(number, integers_are_read_as_people_write_them)
{
    static const char *const ten_thousands[] = {"10000", "10_000", "1e4", "1.0E+4", "+10000", "010000"};
    static const char *const wrong[] = {"",     "2e-5x", "1.5", "0x10", "1,000", "_1", "1__0", "9223372036854775808",
                                        "1e30", "nan",   "-"};
    int64_t value = 0;
    for (int i = 0; i < COUNT_OF(ten_thousands); i++)
        cr_expect(number_parse_integer(ten_thousands[i], &value) && value == 10000, "%s", ten_thousands[i]);
    for (int i = 0; i < COUNT_OF(wrong); i++)
        cr_expect_not(number_parse_integer(wrong[i], &value), "%s", wrong[i]);
}

Test(number, sizes_take_binary_and_decimal_units)
{
    int64_t bytes = 0;
    cr_expect(number_parse_size("600MiB", &bytes) && bytes == 629145600);
    cr_expect(number_parse_size("1.5 gb", &bytes) && bytes == 1500000000);
    cr_expect_not(number_parse_size("5 parsecs", &bytes) || number_parse_size("GiB", &bytes) ||
                  number_parse_size("99999999TiB", &bytes));
}

Test(number, reals_read_back_to_the_same_bits)
{
    for (uint64_t i = 0; i < 20000; i++) {
        uint64_t bits = random_bits(1, i);
        double value = 0.0;
        double again = 0.0;
        memcpy(&value, &bits, sizeof value);
        cr_assert(!isfinite(value) || (number_parse_real(number_format_real(value).text, &again) && again == value),
                  "%a", value);
    }
    cr_expect_str_eq(number_format_real(0.1).text, "0.1");
}

Test(number, counts_sizes_and_durations_are_formatted_for_people)
{
    cr_expect_str_eq(number_format_count(-1234567).text, "-1,234,567");
    cr_expect_str_eq(number_format_size(3 * GIB / 2).text, "1.5 GiB");
    cr_expect_str_eq(number_format_duration(7500).text, "2h 05m");
}
