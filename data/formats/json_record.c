/* Parses a record with jansson, and if that fails, once more with stand-ins for Python's numbers. */
#include "data/formats/json_record.h"

#include <errno.h>
#include <math.h>

#include "core/config/json.h"
#include "core/text.h"

/* What lies under these keys reaches the model as JSON, so no other value may stand in for a number there. */
static const char *const verbatim_keys[] = {"\"arguments\"", "\"tools\"", "\"tool_calls\"", "\"function_call\""};

static bool key_is_verbatim(Text key)
{
    for (int i = 0; i < COUNT_OF(verbatim_keys); i++)
        if (text_equal(key, text_of(verbatim_keys[i])))
            return true;
    return false;
}

typedef enum { NUMBER_FITS, NUMBER_NOT_FINITE, NUMBER_TOO_WIDE } NumberFit;

static NumberFit number_fit(Text token)
{
    char *end = NULL;
    errno = 0;
    long long integer = strtoll(token.bytes, &end, 10);
    if (end == token.bytes + token.size)
        return integer && errno == ERANGE ? NUMBER_TOO_WIDE : NUMBER_FITS;
    return !isfinite(strtod(token.bytes, &end)) && end == token.bytes + token.size ? NUMBER_NOT_FINITE : NUMBER_FITS;
}

typedef struct {
    Pool *pool;
    Text previous; /* the last token that is no colon or space */
    int64_t depth;
    int64_t verbatim_depth; /* of the outermost list or object under such a key, or 0 outside */
    Text refused;           /* the first number in there that would need a stand-in */
} NumberRewriter;

static const char *number_stand_in(void *context, Text token)
{
    NumberRewriter *rewriter = context;
    char first = token.bytes[0];
    bool opens = first == '{' || first == '[';
    if (opens)
        rewriter->depth++;
    else if (first == '}' || first == ']')
        rewriter->depth--;
    if (rewriter->depth < rewriter->verbatim_depth)
        rewriter->verbatim_depth = 0;
    if (opens && !rewriter->verbatim_depth && key_is_verbatim(rewriter->previous))
        rewriter->verbatim_depth = rewriter->depth;
    if (!text_has_only(token, WHITESPACE ":"))
        rewriter->previous = token;
    NumberFit fit = first && strchr("-0123456789IN", first) ? number_fit(token) : NUMBER_FITS;
    if (fit == NUMBER_FITS)
        return NULL;
    if (rewriter->verbatim_depth && !rewriter->refused.size)
        rewriter->refused = token;
    return fit == NUMBER_NOT_FINITE ? "null" : pool_format(rewriter->pool, "\"%.*s\"", (int)token.size, token.bytes);
}

bool json_record_parse(Pool *pool, Text text, json_t **object, Error *error)
{
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY;
    json_error_t parse_error;
    *object = json_loadb(text.bytes, (size_t)text.size, flags, &parse_error);
    if (!*object) {
        NumberRewriter rewriter = {pool};
        Text plain = json_replace_tokens(pool, text_copy(pool, text), number_stand_in, &rewriter);
        if (rewriter.refused.size)
            return FAIL_INPUT(error,
                              "a tool or a call has the number %.*s, which cannot be kept as it is; put it in quotes",
                              (int)min_i64(rewriter.refused.size, 40), rewriter.refused.bytes);
        *object = json_loadb(plain.bytes, (size_t)plain.size, flags, &parse_error);
    }
    if (!*object && parse_error.line > 1)
        return FAIL_INPUT(error, "this record is not a JSON object: %s, on its line %d; correct it", parse_error.text,
                          parse_error.line);
    if (!*object)
        return FAIL_INPUT(error, "this record is not a JSON object: %s; correct it", parse_error.text);
    json_own(pool, *object);
    return json_is_object(*object) ||
           FAIL_INPUT(error, "this record is not a JSON object, but %s; put it under a key, as in {\"%s\": ...}",
                      json_is_array(*object) ? "a list" : "a single value",
                      json_is_array(*object) ? "messages" : "text");
}

bool json_record_has_any(const json_t *object, StringList keys)
{
    for (int i = 0; i < keys.count; i++)
        if (json_object_get(object, keys.items[i]))
            return true;
    return false;
}
