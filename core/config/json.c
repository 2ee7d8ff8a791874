/* Converts between jansson's values, nodes and text. */
#include "core/config/json.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/buffer.h"
#include "core/number.h"
#include "core/text.h"

/* A whole number gets ".0", so that it still reads as a real. */
static NumberText real_text(double value)
{
    NumberText number = number_format_real(value);
    if (!strpbrk(number.text, ".e"))
        memcpy(number.text + strlen(number.text), ".0", sizeof ".0");
    return number;
}

static const char *scalar_text(Pool *pool, const json_t *value)
{
    if (json_is_string(value))
        return pool_format(pool, "%s", json_string_value(value));
    if (json_is_integer(value))
        return pool_format(pool, "%lld", json_integer_value(value));
    if (json_is_boolean(value))
        return json_is_true(value) ? "true" : "false";
    return pool_format(pool, "%s", real_text(json_real_value(value)).text);
}

Node *json_to_node(Pool *pool, json_t *value, const Node *location)
{
    const char *key = NULL;
    size_t index = 0;
    json_t *child = NULL;
    Node *node = node_create(pool, NODE_NULL, location);
    if (json_is_object(value)) {
        node->kind = NODE_MAP;
        json_object_foreach (value, key, child)
            node_append(pool, node, pool_format(pool, "%s", key), json_to_node(pool, child, location));
    } else if (json_is_array(value)) {
        node->kind = NODE_LIST;
        json_array_foreach (value, index, child)
            node_append(pool, node, NULL, json_to_node(pool, child, location));
    } else if (!json_is_null(value)) {
        node->kind = NODE_SCALAR;
        node->text = scalar_text(pool, value);
        node->quoted = json_is_string(value);
    }
    return node;
}

/* Returns the token that `text` starts with. */
static Text token_first(Text text)
{
    if (text.bytes[0] != '"') {
        int64_t size = (int64_t)strspn(text.bytes, "+-.0123456789EINaefinty");
        return text_slice(text, 0, max_i64(size, 1));
    }
    int64_t closing_quote = 1;
    while (closing_quote < text.size && text.bytes[closing_quote] != '"')
        closing_quote += text.bytes[closing_quote] == '\\' ? 2 : 1;
    return text_slice(text, 0, min_i64(closing_quote + 1, text.size));
}

Text json_replace_tokens(Pool *pool, Text text, JsonTokenReplacer replace, void *context)
{
    Buffer output = {0};
    int64_t copied = 0;
    for (int64_t at = 0; at < text.size;) {
        Text token = token_first(text_from(text, at));
        const char *replacement = replace(context, token);
        if (replacement) {
            buffer_append(&output, text_slice(text, copied, at));
            buffer_append(&output, text_of(replacement));
            copied = at + token.size;
        }
        at += token.size;
    }
    Text rest = text_from(text, copied);
    if (!output.bytes)
        return text_copy(pool, rest);
    buffer_append(&output, rest);
    return buffer_finish(pool, &output);
}

/* A field's range check refuses each of these replacements. */
static const char *nonfinite_replace(void *unused, Text token)
{
    static const char *const words[][2] = {
        {"Infinity", "1.7976931348623157e308"}, {"-Infinity", "-1.7976931348623157e308"}, {"NaN", "\"NaN\""}};
    for (int i = 0; i < COUNT_OF(words); i++)
        if (text_equal(token, text_of(words[i][0])))
            return words[i][1];
    return NULL;
}

Text json_replace_nonfinite(Pool *pool, Text text)
{
    return json_replace_tokens(pool, text, nonfinite_replace, NULL);
}

bool json_read(Pool *pool, const char *path, Node **root, Error *error)
{
    Text text;
    if (!text_read(pool, path, DOCUMENT_MAX_BYTES, &text, error))
        return false;
    json_error_t json_error;
    json_t *value = json_loads(text.bytes, JSON_REJECT_DUPLICATES, &json_error);
    if (!value)
        value = json_loads(json_replace_nonfinite(pool, text).bytes, JSON_REJECT_DUPLICATES, &json_error);
    if (!value)
        return FAIL_INPUT(error, "%s:%d: not valid JSON: %s", path, json_error.line, json_error.text);
    Node location = {.origin = pool_format(pool, "%s", path), .folder = path_parent(pool, path)};
    *root = json_to_node(pool, value, &location);
    json_decref(value);
    return true;
}

/* jansson 2.14 writes 0.1 as 0.10000000000000001, and later versions do not. JSON_REAL_PRECISION is no remedy, since it
 * sets one precision for all the reals of a document. */
static const char *real_shorten(void *storage, Text token)
{
    bool is_number = token.bytes[0] == '-' || isdigit((unsigned char)token.bytes[0]);
    if (!is_number || text_has_only(token, "-0123456789"))
        return NULL;
    NumberText *shortest = storage;
    *shortest = real_text(strtod(token.bytes, NULL));
    return shortest->text;
}

char *json_format(Pool *pool, const json_t *value, size_t flags)
{
    char *dumped = json_dumps(value, flags);
    ASSERT(dumped);
    NumberText storage;
    Text text = json_replace_tokens(pool, text_of(dumped), real_shorten, &storage);
    free(dumped);
    return text.bytes;
}

bool json_write(const char *path, const json_t *value, Error *error)
{
    Pool pool = {0};
    const char *text = pool_format(&pool, "%s\n", json_format(&pool, value, JSON_INDENT(2)));
    bool ok = file_write_atomic(path, text, (int64_t)strlen(text), error);
    pool_free(&pool);
    return ok;
}

static void json_release(void *value)
{
    json_decref(value);
}

json_t *json_own(Pool *pool, json_t *value)
{
    ASSERT(value);
    pool_defer(pool, json_release, value);
    return value;
}

static json_t *json_from_scalar(const Node *node)
{
    int64_t integer = 0;
    double real = 0;
    if (node->quoted)
        return json_string_lossy(node->text);
    if (!strpbrk(node->text, ".eE") && number_parse_integer(node->text, &integer))
        return json_integer(integer);
    if (number_parse_real(node->text, &real))
        return json_real(real);
    if (strcasecmp(node->text, "true") == 0 || strcasecmp(node->text, "false") == 0)
        return json_boolean(strcasecmp(node->text, "true") == 0);
    return json_string_lossy(node->text);
}

json_t *json_from_node(const Node *node)
{
    if (node->kind == NODE_NULL)
        return json_null();
    if (node->kind == NODE_SCALAR)
        return json_from_scalar(node);
    json_t *value = node->kind == NODE_MAP ? json_object() : json_array();
    for (int i = 0; i < node->count; i++) {
        json_t *child = json_from_node(node->children[i]);
        if (node->kind == NODE_MAP)
            json_object_set_new(value, node->children[i]->key, child);
        else
            json_array_append_new(value, child);
    }
    return value;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

Text json_string_text(const json_t *string)
{
    return json_is_string(string) ? (Text){(char *)json_string_value(string), (int64_t)json_string_length(string)}
                                  : text_of("");
}

json_t *json_string_lossy(const char *bytes)
{
    Pool pool = {0};
    json_t *string = json_string(text_repair_utf8(&pool, text_of(bytes)).bytes);
    pool_free(&pool);
    return string;
}

json_t *json_real_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}
