/* Tables of fields, as read from maps and from command lines. */
#include "core/config/options.h"

#include "tests/support/suite.h"

SUITE(fields);

typedef struct {
    const char *name;
    int64_t steps;
    double rate;
    int mode;
    bool loud;
} ExampleSettings;

static const char *const modes[] = {"slow", "quick", NULL};

static const Field keys[] = {
    {FIELD("name", FIELD_STRING, offsetof(ExampleSettings, name)), .required = true},
    {FIELD("--steps", FIELD_AUTO, offsetof(ExampleSettings, steps)), .default_value = "3", .min = 1, .max = 1e6},
    {FIELD("--rate", FIELD_REAL, offsetof(ExampleSettings, rate)), .max = 1},
    {FIELD("--mode", FIELD_CHOICE, offsetof(ExampleSettings, mode)), .choices = modes},
    {FIELD("--loud", FIELD_BOOLEAN, offsetof(ExampleSettings, loud))},
    {0},
};

static bool map_read(const char *text, ExampleSettings *settings)
{
    *settings = (ExampleSettings){0};
    return fields_read(yaml_of(text), keys, settings, test_error());
}

static bool line_read(const char *line, ExampleSettings *settings)
{
    StringList words = {0};
    for (char *rest = pool_format(test_pool(), "%s", line); rest;)
        POOL_APPEND(test_pool(), words.items, words.count, strsep(&rest, " "));
    *settings = (ExampleSettings){0};
    OptionGroup group = {keys, settings};
    return options_parse(test_pool(), words, &group, 1, test_error()) &&
           options_check_required(&group, 1, test_error());
}

Test(fields, values_are_read_by_their_fields_type)
{
    ExampleSettings settings;
    ASSERT_OK(map_read("{name: 007, --rate: 2e-5, --mode: quick, --loud: Yes, --steps: null}", &settings));
    cr_expect_str_eq(settings.name, "007");
    cr_expect(settings.steps == 3 && settings.rate == 2e-5 && settings.mode == 1 && settings.loud);
}

Test(fields, mistakes_name_the_key_and_a_remedy)
{
    ExampleSettings settings;
    expect_refused(map_read("{name: a, --step: 1}", &settings), "unknown key '--step'; did you mean '--steps'?");
    expect_refused(map_read("{--steps: 1}", &settings), "needs the key 'name'");
    expect_refused(map_read("{name: a, --rate: 2e-5x}", &settings), "--rate must be a number such as");
    expect_refused(map_read("{name: a, --steps: 0}", &settings), "must be at least 1, not 0");
    expect_refused(map_read("{name: a, --mode: fast}", &settings), "must be slow or quick, not 'fast'");
    expect_refused(map_read("{name: [a]}", &settings), "name must be a single value");
}

Test(fields, command_lines_fill_the_same_table)
{
    ExampleSettings settings;
    ASSERT_OK(line_read("--steps=auto --loud a --rate 0.5", &settings));
    cr_expect(strcmp(settings.name, "a") == 0 && settings.steps == AUTOMATIC && settings.rate == 0.5 && settings.loud);
    expect_refused(line_read("a --rat 1", &settings), "did you mean '--rate'?");
    expect_refused(line_read("a --rate", &settings), "--rate needs a value");
    expect_refused(line_read("a b", &settings), "unexpected argument 'b'");
    expect_refused(line_read("--loud", &settings), "name is missing");
}

/* A mixture's keys are its sources' names, which users choose. */
Test(fields, a_known_key_is_taken_however_long_or_like_another)
{
    const char *long_key = pool_format(test_pool(), "%0100d", 7);
    const Field weights[] = {
        {.key = "Web", .type = FIELD_REAL, .offset = 0, .max = 9},
        {FIELD("web", FIELD_REAL, sizeof(double)), .max = 9},
        {.key = long_key, .type = FIELD_REAL, .offset = 2 * sizeof(double), .max = 9},
        {0},
    };
    double values[3] = {0};
    ASSERT_OK(fields_read(yaml_of("{web: 2, Web: 1}"), weights, values, test_error()));
    ASSERT_OK(fields_read(yaml_of(pool_format(test_pool(), "{%s: 3}", long_key)), weights, values, test_error()));
    cr_expect_arr_eq(values, ((double[]){1, 2, 3}), sizeof values);
    expect_refused(fields_read(yaml_of("{WEB: 1}"), weights, values, test_error()), "did you mean 'Web'?");
}
