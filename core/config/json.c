#include "core/config/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/number.h"
#include "core/text.h"

/* A whole one still reads as a real. */
static NumberText real_text(double value)
{
    NumberText label = number_format_real(value);
    if (!strpbrk(label.text, ".e"))
        memcpy(label.text + strlen(label.text), ".0", sizeof ".0");
    return label;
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

Node *json_to_node(Pool *pool, json_t *value, const Node *place)
{
    const char *key = NULL;
    size_t index = 0;
    json_t *child = NULL;
    Node *node = node_create(pool, NODE_NULL, place);
    if (json_is_object(value)) {
        node->kind = NODE_MAP;
        json_object_foreach (value, key, child)
            node_append(pool, node, pool_format(pool, "%s", key), json_to_node(pool, child, place));
    } else if (json_is_array(value)) {
        node->kind = NODE_LIST;
        json_array_foreach (value, index, child)
            node_append(pool, node, NULL, json_to_node(pool, child, place));
    } else if (!json_is_null(value)) {
        node->kind = NODE_SCALAR;
        node->text = scalar_text(pool, value);
        node->quoted = json_is_string(value);
    }
    return node;
}

static Text token_at(Text text, int64_t first)
{
    int64_t end = first + (int64_t)strspn(text.bytes + first, "+-.0123456789EINaefinty");
    if (text.bytes[first] != '"')
        return text_slice(text, first, max_i64(end, first + 1));
    for (end++; end < text.size && text.bytes[end] != '"';)
        end += text.bytes[end] == '\\' ? 2 : 1;
    return text_slice(text, first, min_i64(end + 1, text.size));
}

Text json_replace_tokens(Pool *pool, Text text, JsonTokenReplacer stand_in, void *context)
{
    char *bytes = NULL;
    size_t size = 0;
    FILE *memory = open_memstream(&bytes, &size);
    ASSERT(memory);
    int64_t copied = 0;
    for (int64_t at = 0; at < text.size;) {
        Text token = token_at(text, at);
        const char *other = stand_in(context, token);
        if (other) {
            fwrite(text.bytes + copied, 1, (size_t)(at - copied), memory);
            fputs(other, memory);
            copied = at + token.size;
        }
        at += token.size;
    }
    fwrite(text.bytes + copied, 1, (size_t)(text.size - copied), memory);
    ASSERT(!ferror(memory) && fclose(memory) == 0);
    pool_defer(pool, free, bytes);
    return (Text){bytes, (int64_t)size};
}

/* A field's range refuses each of these. */
static const char *finite_stand_in(void *unused, Text token)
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
    return json_replace_tokens(pool, text, finite_stand_in, NULL);
}

bool json_read(Pool *pool, const char *path, Node **root, Error *error)
{
    Text text;
    if (!text_read(pool, path, DOCUMENT_MAX_BYTES, &text, error))
        return false;
    json_error_t problem;
    json_t *value = json_loads(text.bytes, JSON_REJECT_DUPLICATES, &problem);
    if (!value)
        value = json_loads(json_replace_nonfinite(pool, text).bytes, JSON_REJECT_DUPLICATES, &problem);
    if (!value)
        return FAIL_INPUT(error, "%s:%d: not valid JSON: %s", path, problem.line, problem.text);
    Node place = {.origin = pool_format(pool, "%s", path), .folder = path_parent(pool, path)};
    *root = json_to_node(pool, value, &place);
    json_decref(value);
    return true;
}

/* Writes the result and gives its size. With NULL for `text` it gives a bound on that size. */
static int64_t reals_rewrite(const char *dumped, char *text)
{
    int64_t size = 0;
    bool quoted = false;
    for (const char *at = dumped; *at;) {
        size_t digits = quoted ? 0 : strspn(at, "0123456789");
        if (digits && at[digits] && strchr(".eE", at[digits])) {
            size = text ? stpcpy(text + size, real_text(strtod(at, NULL)).text) - text
                        : size + (int64_t)sizeof(NumberText);
            at += strspn(at, "0123456789.eE+-");
            continue;
        }
        quoted ^= *at == '"';
        size_t length = digits ? digits : *at == '\\' ? 2 : 1;
        if (text)
            memcpy(text + size, at, length);
        size += (int64_t)length;
        at += length;
    }
    return size;
}

char *json_format(Pool *pool, const json_t *value, size_t flags)
{
    char *dumped = json_dumps(value, flags);
    ASSERT(dumped);
    char *text = POOL_NEW(pool, char, reals_rewrite(dumped, NULL) + 1);
    reals_rewrite(dumped, text);
    free(dumped);
    return text;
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
