/* Every answer becomes a regular expression, so PCRE2 does all the matching. */
#include "data/records/answer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>

#include "core/buffer.h"
#include "core/config/json.h"

/* A search is bounded in steps and not in seconds, so that every machine gives up on the same texts. */
enum { MAX_SEARCH_STEPS = 10 * 1000 * 1000 };

/* Scripts that have no case often have no spaces either, so only cased letters and digits join into words. */
#define WORD "[\\p{L&}\\d]"
#define NOT_WITHIN_WORD "(?!(?<=" WORD ")" WORD ")"
/* After an operand, as in 9-4, it is no sign. */
#define MINUS_SIGN "(?<!" WORD "|\\))[-\\x{2212}]"
#define THOUSANDS "\\d{3}(?!\\d)"
#define NUMBER_START "(?<!" WORD "|\\.)(?!(?<=\\d,)" THOUSANDS ")"
#define NUMBER_END "(?!\\d|\\.\\d|," THOUSANDS ")"
#define DIGITS "0123456789"

/* A number such as -1,234.50, which has the parts "1,234" and "5". */
typedef struct {
    bool is_negative;
    Text whole, fraction;
} Decimal;

/* A leading zero makes it a code, such as 007, and not a number. */
static bool whole_part_is_valid(Text whole)
{
    bool is_grouped = memchr(whole.bytes, ',', (size_t)whole.size) != NULL;
    for (int64_t i = 0; is_grouped && i < whole.size; i++)
        if ((whole.bytes[i] == ',') != (i > 0 && (whole.size - i) % 4 == 0))
            return false;
    return whole.size == 1 || (whole.size > 1 && whole.bytes[0] != '0' && (!is_grouped || whole.size % 4 != 0));
}

/* `text` is NUL-terminated. */
static bool decimal_parse(Text text, Decimal *number)
{
    *number = (Decimal){.is_negative = text.bytes[0] == '-'};
    Text rest = text_from(text, number->is_negative);
    number->whole = text_slice(rest, 0, (int64_t)strspn(rest.bytes, DIGITS ","));
    rest = text_from(rest, number->whole.size);
    if (rest.size > 1 && rest.bytes[0] == '.')
        number->fraction = text_from(rest, 1);
    else if (rest.size)
        return false;
    while (number->fraction.size && number->fraction.bytes[number->fraction.size - 1] == '0')
        number->fraction.size--;
    return whole_part_is_valid(number->whole) && text_has_only(number->fraction, DIGITS);
}

/* Matches the number's value, with or without commas and trailing zeros. */
static void number_pattern_write(Buffer *pattern, Decimal number)
{
    buffer_append(pattern, text_of(number.is_negative ? MINUS_SIGN : "(?<!" MINUS_SIGN ")" NUMBER_START));
    bool is_grouped = memchr(number.whole.bytes, ',', (size_t)number.whole.size) != NULL;
    for (int64_t i = 0; i < number.whole.size; i++) {
        if (!is_grouped && i > 0 && (number.whole.size - i) % 3 == 0)
            buffer_append(pattern, text_of(",?"));
        buffer_append(pattern, number.whole.bytes[i] == ',' ? text_of(",?") : text_slice(number.whole, i, i + 1));
    }
    if (number.fraction.size) {
        buffer_append(pattern, text_of(number.whole.bytes[0] == '0' ? "?\\." : "\\."));
        buffer_append(pattern, number.fraction);
    }
    buffer_append(pattern, text_of(number.fraction.size ? "0*" NUMBER_END : "(?:\\.0+)?" NUMBER_END));
}

/* Matches the same words with any white space between them. */
static void words_pattern_write(Buffer *pattern, Text words)
{
    buffer_append(pattern, text_of(NOT_WITHIN_WORD));
    for (int64_t i = 0; i < words.size; i++) {
        unsigned char byte = (unsigned char)words.bytes[i];
        if (ispunct(byte))
            buffer_append(pattern, text_of("\\"));
        if (!isspace(byte))
            buffer_append(pattern, text_slice(words, i, i + 1));
        else if (!isspace((unsigned char)words.bytes[i - 1]))
            buffer_append(pattern, text_of("\\s+"));
    }
    buffer_append(pattern, text_of(NOT_WITHIN_WORD));
}

static Text literal_pattern(Pool *pool, RewardMatch match, Text answer)
{
    Text trimmed = text_copy(pool, text_trim(answer));
    Buffer pattern = {0};
    Decimal number;
    buffer_append(&pattern, text_of(match == MATCH_EXACT ? "\\A\\s*" : ""));
    if (decimal_parse(trimmed, &number))
        number_pattern_write(&pattern, number);
    else
        words_pattern_write(&pattern, trimmed);
    buffer_append(&pattern, text_of(match == MATCH_EXACT ? "\\s*\\z" : ""));
    return buffer_finish(pool, &pattern);
}

static void pattern_free(void *pattern)
{
    pcre2_code_free(pattern);
}

static bool pattern_compile(Pool *pool, RewardMatch match, const json_t *value, pcre2_code **code, Error *error)
{
    if (!json_is_string(value) && !json_is_number(value))
        return FAIL_INPUT(error, "'answer' must be a string, a number, or a list of those");
    Text text = json_is_string(value) ? json_string_text(value) : text_of(json_format(pool, value, JSON_ENCODE_ANY));
    if (!text_trim(text).size)
        return FAIL_INPUT(error, "'answer' is empty");

    bool is_regex = match == MATCH_REGEX;
    Text pattern = is_regex ? text : literal_pattern(pool, match, text);
    uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C | (is_regex ? PCRE2_AUTO_CALLOUT : 0);
    int status = 0;
    PCRE2_SIZE offset = 0;
    *code = pcre2_compile((PCRE2_SPTR)pattern.bytes, (size_t)pattern.size, options, &status, &offset, NULL);
    pool_defer(pool, pattern_free, *code);
    if (*code)
        return true;
    PCRE2_UCHAR reason[256];
    pcre2_get_error_message(status, reason, sizeof reason);
    if (is_regex)
        return FAIL_INPUT(error, "'answer' is not a regular expression: %s, at offset %zu", reason, offset);
    return FAIL_INPUT(error, "'answer' is too long for a built-in match; use a reward command");
}

bool answer_compile(Pool *pool, RewardMatch match, const json_t *record, Answer *answer, Error *error)
{
    const json_t *value = json_member(record, "answer");
    if (!value)
        return FAIL_INPUT(error, "there is no 'answer' for the reward to match; if it has another name, give that in "
                                 "the source's `columns`");
    bool is_list = json_array_size(value) > 0;
    answer->count = is_list ? (int)json_array_size(value) : 1;
    answer->patterns = POOL_NEW(pool, pcre2_code *, answer->count);
    for (int i = 0; i < answer->count; i++)
        if (!pattern_compile(pool, match, is_list ? json_array_get(value, (size_t)i) : value, &answer->patterns[i],
                             error))
            return false;
    return true;
}

bool answer_check(RewardMatch match, const json_t *record, Error *error)
{
    Pool pool = {0};
    bool ok = answer_compile(&pool, match, record, &(Answer){0}, error);
    pool_free(&pool);
    return ok;
}

/* PCRE2's own match limit starts again at each position of the text, so it does not bound a search. */
static int step_count(pcre2_callout_block *block, void *steps)
{
    return ++*(int64_t *)steps > MAX_SEARCH_STEPS ? PCRE2_ERROR_MATCHLIMIT : 0;
}

AnswerResult answer_match(const Answer *answer, Text completion)
{
    int64_t steps = 0;
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    pcre2_match_context *context = pcre2_match_context_create(NULL);
    ASSERT(data && context);
    pcre2_set_callout(context, step_count, &steps);
    int status = PCRE2_ERROR_NOMATCH;
    for (int i = 0; i < answer->count && status == PCRE2_ERROR_NOMATCH; i++)
        status = pcre2_match(answer->patterns[i], (PCRE2_SPTR)completion.bytes, (size_t)completion.size, 0,
                             PCRE2_NO_UTF_CHECK, data, context);
    pcre2_match_context_free(context);
    pcre2_match_data_free(data);
    if (status >= 0)
        return ANSWER_FOUND;
    return status == PCRE2_ERROR_NOMATCH ? ANSWER_ABSENT : ANSWER_GAVE_UP;
}
