#include "models/families/schema.h"

#include <string.h>

#include "core/fields.h"
#include "core/yaml.h"

typedef struct {
    const Node *ours;
    bool transposed;
    const char *tied_to;
} Rule;

static const Field rule_fields[] = {
    {"ours", FIELD_NODE, offsetof(Rule, ours)},
    {"transposed", FIELD_BOOLEAN, offsetof(Rule, transposed)},
    {"tied_to", FIELD_TEXT, offsetof(Rule, tied_to)},
    {0},
};

static bool pattern_matches(const char *pattern, const char *name)
{
    for (; *pattern; pattern++) {
        if (*pattern == '*')
            name += strcspn(name, ".");
        else if (*pattern != *name++)
            return false;
    }
    return !*name;
}

/* `to`, with its stars replaced by the words that those of `from` match in `name`. */
static const char *name_translate(Pool *pool, const char *name, const char *from, const char *to)
{
    const char *result = "";
    for (const char *star; (star = strchr(to, '*')); to = star + 1) {
        size_t skipped = strcspn(from, "*");
        int length = (int)strcspn(name + skipped, ".");
        result = pool_format(pool, "%s%.*s%.*s", result, (int)(star - to), to, length, name + skipped);
        from += skipped + 1;
        name += skipped + (size_t)length;
    }
    return pool_format(pool, "%s%s", result, to);
}

static Rule rule_read(const Node *node)
{
    Rule rule = {0};
    Error error;
    ASSERT(node->kind == NODE_NULL || fields_read(node, rule_fields, &rule, &error));
    return rule;
}

/* Gives the index of a part in its upstream tensor, or -1 if the rule is about others. */
static int rule_apply(Pool *pool, const Node *node, const char *part, Upstream *upstream)
{
    Rule rule = rule_read(node);
    for (int i = 0; i < (rule.ours ? rule.ours->count : 1); i++) {
        const char *pattern = rule.ours ? rule.ours->children[i]->text : node->key;
        if (pattern_matches(pattern, part)) {
            *upstream = (Upstream){name_translate(pool, part, pattern, node->key), .transposed = rule.transposed};
            return i;
        }
    }
    return -1;
}

static Upstream *schema_find(const Schema *schema, const char *name)
{
    for (int i = schema->count - 1; i >= 0; i--)
        if (strcmp(schema->tensors[i].name, name) == 0)
            return &schema->tensors[i];
    return NULL;
}

static void part_bind(Pool *pool, const Node *rules, Part part, int64_t columns, Schema *schema)
{
    Upstream fresh;
    int index = -1;
    for (int i = 0; index < 0; i++) {
        ASSERT(i < rules->count);
        index = rule_apply(pool, rules->children[i], part.name, &fresh);
    }
    if (index == 0)
        POOL_APPEND(pool, schema->tensors, schema->count, fresh);
    Upstream *upstream = schema_find(schema, fresh.name);
    ASSERT(upstream);
    upstream->parts[index] = part;
    upstream->rows += part.rows;
    upstream->columns = columns;
    upstream->transposed &= columns > 0;
}

Schema schema_bind(Pool *pool, const Model *model)
{
    Node *root = NULL;
    Error error;
    ASSERT(yaml_parse_argument(pool, model->schema, "schema", &root, &error));
    const Node *rules = node_get(root, "tensors");
    Schema schema = {.prefix = node_get(root, "prefix")->text, .ignored = node_get(root, "ignored")};
    for (const ParameterSpec *spec = model->parameters; spec < model->parameters + model->parameter_count; spec++)
        for (int i = 0; i < MOST_PARTS && spec->parts[i].name; i++)
            part_bind(pool, rules, spec->parts[i], spec->columns, &schema);
    for (int i = 0; i < rules->count; i++) {
        const char *original = rule_read(rules->children[i]).tied_to;
        if (original && !schema_find(&schema, rules->children[i]->key))
            schema_find(&schema, original)->copy = rules->children[i]->key;
    }
    return schema;
}

const char *schema_bare_name(const Schema *schema, const char *name)
{
    return name + (strncmp(name, schema->prefix, strlen(schema->prefix)) == 0 ? strlen(schema->prefix) : 0);
}

bool schema_ignores(const Schema *schema, const char *name)
{
    for (int i = 0; i < schema->ignored->count; i++)
        if (pattern_matches(schema_bare_name(schema, schema->ignored->children[i]->text),
                            schema_bare_name(schema, name)))
            return true;
    return false;
}
