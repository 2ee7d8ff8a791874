/* The built-in matches of a completion against a record's answer. */
#include "data/records/answer.h"

#include <criterion/criterion.h>

#include "core/config/json.h"
#include "core/math/random.h"

static json_t *record_with(Pool *pool, const char *answer)
{
    return json_own(pool, json_loads(pool_format(pool, "{\"answer\": %s}", answer), 0, NULL));
}

/* `answer` is JSON. */
static AnswerResult match_of(RewardMatch match, const char *answer, const char *completion)
{
    Pool pool = {0};
    Answer compiled;
    Error error;
    cr_assert(answer_compile(&pool, match, record_with(&pool, answer), &compiled, &error), "%s", error.message);
    AnswerResult result = answer_match(&compiled, text_of(completion));
    pool_free(&pool);
    return result;
}

typedef struct {
    const char *answer;
    const char *found[8], *absent[10];
} MatchCase;

static void cases_check(RewardMatch match, const MatchCase *cases, int count)
{
    for (const MatchCase *item = cases; item < cases + count; item++) {
        for (const char *const *text = item->found; *text; text++)
            cr_expect_eq(match_of(match, item->answer, *text), ANSWER_FOUND, "%s in '%s'", item->answer, *text);
        for (const char *const *text = item->absent; *text; text++)
            cr_expect_eq(match_of(match, item->answer, *text), ANSWER_ABSENT, "%s in '%s'", item->answer, *text);
    }
}

Test(answer, contains_finds_whole_words_and_whole_numbers)
{
    static const MatchCase cases[] = {
        {"4",
         {"4", "It is 4.", "9-5=4, so", "9-4", "4.00", "4cm", "答案是4。"},
         {"", "42", "24", "4.5", "0.4", "-4", "x = −4", "4,000", "H4"}},
        {"\" 400 \"", {"$400"}, {"1,400"}},
        {"-3", {"-3", "x = -3.", "(−3)"}, {"3", "5-3", "-30"}},
        {"1234.5", {"1,234.50", "1234.5"}, {"1234.51", "1234"}},
        {"\"1,000\"", {"1000", "1,000.0"}, {"1,000,000", "100"}},
        {"0.5", {"0.5", "about .50"}, {"10.5", "1.5", "5"}},
        {"\"007\"", {"agent 007"}, {"7"}},
        {"\"cat\"", {"a cat.", "\"cat\""}, {"cats", "concatenate", "Cat", "écat"}},
        {"\"New  York\"", {"in New\nYork"}, {"NewYork"}},
        {"\"a.b(\\\\E\"", {"a.b(\\E"}, {"axb(\\E"}},
        {"\"北京\"", {"首都是北京市"}, {"南京"}},
        {"[\"four\", 4]", {"four", "4"}, {"five"}},
    };
    cases_check(MATCH_CONTAINS, cases, COUNT_OF(cases));
}

Test(answer, exact_ignores_only_white_space_and_how_a_number_is_written)
{
    static const MatchCase cases[] = {
        {"42", {"42", " 42\n", "42.0"}, {"42.", "It is 42", "42\n43", ""}},
        {"\"a b\"", {"a b", "\na\tb "}, {"a b c", "A b"}},
        {"\"\u2003a\"", {"\u2003a"}, {"b"}},
    };
    cases_check(MATCH_EXACT, cases, COUNT_OF(cases));
}

Test(answer, a_regex_is_searched_for_and_given_up_on_if_it_backtracks)
{
    static const MatchCase cases[] = {{"\"(?i)ye[sp]\\\\b\"", {"Oh, YES!", "yep"}, {"yesterday"}}};
    cases_check(MATCH_REGEX, cases, COUNT_OF(cases));
    cr_expect_eq(match_of(MATCH_REGEX, "\"(a+)+$\"", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!"),
                 ANSWER_GAVE_UP);
}

Test(answer, a_number_is_found_exactly_if_it_is_the_same)
{
    for (uint64_t i = 0; i < 300; i++) {
        long long answer = (long long)(random_bits(1, i) % 41) - 20;
        long long written = (long long)(random_bits(2, i) % 5) * 10 + answer - 20;
        Pool pool = {0};
        AnswerResult result =
            match_of(MATCH_CONTAINS, pool_format(&pool, "%lld", answer), pool_format(&pool, "So %lld.", written));
        cr_expect_eq(result == ANSWER_FOUND, answer == written, "%lld in %lld", answer, written);
        pool_free(&pool);
    }
}

Test(answer, one_that_cannot_be_matched_is_refused)
{
    static const struct {
        RewardMatch match;
        const char *answer, *message;
    } cases[] = {
        {MATCH_CONTAINS, "null", "there is no 'answer'"},       {MATCH_CONTAINS, "\" \"", "is empty"},
        {MATCH_EXACT, "[]", "must be a string, a number"},      {MATCH_EXACT, "[1, {}]", "must be a string, a number"},
        {MATCH_REGEX, "\"(a\"", "is not a regular expression"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Pool pool = {0};
        Error error;
        cr_assert_not(answer_check(cases[i].match, record_with(&pool, cases[i].answer), &error));
        cr_expect(strstr(error.message, cases[i].message), "%s", error.message);
        pool_free(&pool);
    }
}
