#include "data/records/json_record.h"

#include <errno.h>
#include <math.h>

#include "core/json.h"
#include "data/tokenizers/buffer.h"

/* What lies under these keys reaches the model as JSON, so no other value may stand in for a number there. */
static const char *const verbatim_keys[] = {"\"arguments\"", "\"tools\"", "\"tool_calls\"", "\"function_call\""};

static bool key_is_verbatim(Text key)
{
    for (int i = 0; i < COUNT_OF(verbatim_keys); i++)
        if (text_equal(key, text_of(verbatim_keys[i])))
            return true;
    return false;
}

/* A string, a bare word or number, or one other character. `text` ends with a NUL. */
static Text token_at(Text text, int64_t first)
{
    int64_t end = first + (int64_t)strspn(text.bytes + first, "+-.0123456789EINaefinty");
    if (text.bytes[first] != '"')
        return text_slice(text, first, max_i64(end, first + 1));
    for (end++; end < text.size && text.bytes[end] != '"';)
        end += text.bytes[end] == '\\' ? 2 : 1;
    return text_slice(text, first, min_i64(end + 1, text.size));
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

/* The same text without the numbers that jansson cannot hold. */
static bool numbers_replace(Text text, Buffer *plain, Error *error)
{
    Text previous = {0};
    int64_t depth = 0;
    int64_t verbatim_depth = 0; /* of the outermost list or object under such a key, or 0 outside */
    for (int64_t at = 0; at < text.size;) {
        Text token = token_at(text, at);
        char first = token.bytes[0];
        bool is_blank = first == ':' || first == ' ' || first == '\t' || first == '\n';
        NumberFit fit = first && strchr("-0123456789IN", first) ? number_fit(token) : NUMBER_FITS;
        if (fit != NUMBER_FITS && verbatim_depth)
            return FAIL_INPUT(error,
                              "a tool or a call has the number %.*s, which cannot be kept as it is; put it in quotes",
                              (int)min_i64(token.size, 40), token.bytes);
        const char *quote = fit == NUMBER_TOO_WIDE ? "\"" : "";
        buffer_append(plain, text_of(quote));
        buffer_append(plain, fit == NUMBER_NOT_FINITE ? text_of("null") : token);
        buffer_append(plain, text_of(quote));
        bool opens = first == '{' || first == '[';
        depth += opens - (first == '}' || first == ']');
        if (depth < verbatim_depth)
            verbatim_depth = 0;
        if (opens && !verbatim_depth && key_is_verbatim(previous))
            verbatim_depth = depth;
        previous = is_blank ? previous : token;
        at += token.size;
    }
    return true;
}

bool json_record_parse(Pool *pool, Text text, json_t **object, Error *error)
{
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY;
    json_error_t fault;
    *object = json_loadb(text.bytes, (size_t)text.size, flags, &fault);
    if (!*object) {
        Buffer plain = {0};
        bool replaced = numbers_replace(text_copy(pool, text), &plain, error);
        *object = replaced ? json_loadb(plain.bytes, (size_t)plain.size, flags, &fault) : NULL;
        free(plain.bytes);
        if (!replaced)
            return false;
    }
    if (!*object && fault.line > 1)
        return FAIL_INPUT(error, "this record is not a JSON object: %s, on its line %d; correct it", fault.text,
                          fault.line);
    if (!*object)
        return FAIL_INPUT(error, "this record is not a JSON object: %s; correct it", fault.text);
    json_own(pool, *object);
    return json_is_object(*object) ||
           FAIL_INPUT(error, "this record is not a JSON object, but %s; put it under a key, as in {\"%s\": ...}",
                      json_is_array(*object) ? "a list" : "a single value",
                      json_is_array(*object) ? "messages" : "text");
}

bool json_record_has_any(const json_t *object, Names keys)
{
    for (int i = 0; i < keys.count; i++)
        if (json_object_get(object, keys.items[i]))
            return true;
    return false;
}
