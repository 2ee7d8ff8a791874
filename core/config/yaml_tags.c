/* Applies YAML's standard tags to nodes. */
#include "core/config/yaml_tags.h"

#include <string.h>

#include "core/config/fields.h"
#include "core/config/json.h"

#define STANDARD_PREFIX "tag:yaml.org,2002:"

/* Rewrites a scalar in the plain form of its type, which is how later readers know the type. */
static bool scalar_convert(Pool *pool, FieldType type, Node *node)
{
    const Field fields[] = {{.key = "value", .type = type, .min = -0x1p1023, .max = 0x1p1023}, {0}};
    union {
        int64_t integer;
        double real;
        bool boolean;
    } value;
    Error ignored;
    if (!field_read(node, fields, &value, &ignored))
        return false;
    json_t *written = json_own(pool, fields_to_json(fields, &value));
    node->text = json_format(pool, json_object_get(written, "value"), JSON_ENCODE_ANY);
    node->quoted = false;
    return true;
}

static bool as_integer(Pool *pool, Node *node)
{
    return scalar_convert(pool, FIELD_INTEGER, node);
}

static bool as_real(Pool *pool, Node *node)
{
    return scalar_convert(pool, FIELD_REAL, node);
}

static bool as_boolean(Pool *pool, Node *node)
{
    return scalar_convert(pool, FIELD_BOOLEAN, node);
}

static bool as_string(Pool *pool, Node *node)
{
    if (!node->text)
        return false;
    node->kind = NODE_SCALAR;
    node->quoted = true;
    return true;
}

static bool as_null(Pool *pool, Node *node)
{
    if (node->text && (!node->text[0] || strcmp(node->text, "null") == 0))
        node->kind = NODE_NULL;
    return node->kind == NODE_NULL;
}

static bool as_merge_key(Pool *pool, Node *node)
{
    node->quoted = false;
    return node->text && strcmp(node->text, "<<") == 0;
}

static bool as_list(Pool *pool, Node *node)
{
    return node->kind == NODE_LIST;
}

static bool as_map(Pool *pool, Node *node)
{
    return node->kind == NODE_MAP;
}

/* A bare ! makes a scalar text, and says nothing of a list or a map. */
static bool as_untyped(Pool *pool, Node *node)
{
    return !node->text || as_string(pool, node);
}

static const struct {
    const char *name;
    bool (*apply)(Pool *pool, Node *node); /* false if the value does not fit */
} tags[] = {
    {"!!str", as_string},      {"!!int", as_integer}, {"!!float", as_real}, {"!!bool", as_boolean}, {"!!null", as_null},
    {"!!merge", as_merge_key}, {"!!seq", as_list},    {"!!map", as_map},    {"!", as_untyped},
};

bool yaml_tag_apply(Pool *pool, const char *tag, Node *node, Error *error)
{
    bool is_standard = strncmp(tag, STANDARD_PREFIX, strlen(STANDARD_PREFIX)) == 0;
    const char *name = is_standard ? pool_format(pool, "!!%s", tag + strlen(STANDARD_PREFIX)) : tag;
    int i = 0;
    while (i < COUNT_OF(tags) && strcmp(name, tags[i].name) != 0)
        i++;
    if (i == COUNT_OF(tags))
        error_set(error, ERROR_INPUT,
                  "the tag %.200s is not supported; write the value itself, in quotes if it starts with !", name);
    else if (!tags[i].apply(pool, node))
        error_set(error, ERROR_INPUT, "this value does not fit its tag %s; remove the tag", name);
    else
        return true;
    node_prefix_location(node, error);
    return false;
}
