/* JSON as MINX writes it. The expected texts are those of Python's json.dumps. */
#include "core/config/json.h"

#include "tests/support/suite.h"

SUITE(json);

Test(json, each_real_gets_its_shortest_digits_and_strings_stay_as_they_are)
{
    const char *text =
        "{\"0.10000000000000001\": [0.1, -0.30000000000000004, 1e+20, 2.0, -0.0, 1e-05, -7, true, false, "
        "null], \"a\\\"1.50\\\\\": \"2.50\"}";
    json_t *value = json_own(test_pool(), json_loads(text, 0, NULL));
    cr_expect_str_eq(json_format(test_pool(), value, 0), text);
}

Test(json, pythons_words_for_nonfinite_numbers_are_replaced_only_outside_strings)
{
    Text text = json_replace_nonfinite(test_pool(), text_of("[NaN, \"NaN \\\" Infinity\", -Infinity]"));
    cr_expect_str_eq(text.bytes, "[\"NaN\", \"NaN \\\" Infinity\", -1.7976931348623157e308]");
}

Test(json, a_large_whole_real_keeps_its_point_in_compact_output)
{
    json_t *value = json_own(test_pool(), json_pack("[f,f,f,i,s,b]", 0.1, -1e-6, 1e14, 10, "\"0.10\\", 1));
    cr_expect_str_eq(json_format(test_pool(), value, JSON_COMPACT),
                     "[0.1,-1e-06,100000000000000.0,10,\"\\\"0.10\\\\\",true]");
}
