#include "models/families/schemas/schema.h"

#include <stdlib.h>
#include <string.h>

#include "core/config/fields.h"
#include "core/config/json.h"
#include "core/config/yaml.h"
#include "core/log.h"

typedef struct {
    const Node *ours, *pieces;
    bool transposed;
    const char *tied_to;
} SchemaRule;

static const Field rule_fields[] = {
    {FIELD("ours", FIELD_NODE, offsetof(SchemaRule, ours))},
    {FIELD("pieces", FIELD_NODE, offsetof(SchemaRule, pieces))},
    {FIELD("transposed", FIELD_BOOLEAN, offsetof(SchemaRule, transposed))},
    {FIELD("tied_to", FIELD_STRING, offsetof(SchemaRule, tied_to))},
    {0},
};

static const Field schema_fields[] = {
    {FIELD("prefix", FIELD_STRING, offsetof(Schema, prefix))},
    {FIELD("tensors", FIELD_NODE, offsetof(Schema, rules)), .required = true},
    {FIELD("renamed", FIELD_NODE, offsetof(Schema, renamed))},
    {FIELD("ignored", FIELD_NODE, offsetof(Schema, ignored))},
    {0},
};

/* A schema is compiled in, so an error in it is a bug. Whoever is adding the family is told what to mend. */
static void schema_require(bool holds, const Error *error)
{
    if (holds)
        return;
    log_notice(&(Log){.program = "minx", .enabled = true}, "internal error in %s", error->message);
    abort();
}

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

/* Returns the pattern `to`, with its stars replaced by the words that the stars of `from` match in `name`. */
static const char *name_translate(Pool *pool, const char *name, const char *from, const char *to)
{
    const char *result = "";
    for (const char *star = strchr(to, '*'); star; star = strchr(to, '*')) {
        size_t skipped = strcspn(from, "*");
        int length = (int)strcspn(name + skipped, ".");
        result = pool_format(pool, "%s%.*s%.*s", result, (int)(star - to), to, length, name + skipped);
        from += skipped + 1;
        name += skipped + (size_t)length;
        to = star + 1;
    }
    return pool_format(pool, "%s%s", result, to);
}

static SchemaRule rule_read(const Node *node)
{
    SchemaRule rule = {0};
    Error error;
    schema_require(node->kind == NODE_NULL || fields_read(node, rule_fields, &rule, &error), &error);
    return rule;
}

/* Returns the index of a part within the rule's tensor, which it names, or -1 if the rule is about other parts. */
static int rule_apply(Pool *pool, const Node *node, const char *part, HfTensor *tensor)
{
    SchemaRule rule = rule_read(node);
    for (int i = 0; i < (rule.ours ? rule.ours->count : 1); i++) {
        const char *pattern = rule.ours ? rule.ours->children[i]->text : node->key;
        if (pattern_matches(pattern, part)) {
            *tensor = (HfTensor){.name = name_translate(pool, part, pattern, node->key), .transposed = rule.transposed};
            return i;
        }
    }
    return -1;
}

int schema_find(const Schema *schema, const char *name)
{
    const json_t *index = json_object_get(schema->by_name, schema_bare_name(schema, name));
    return index ? (int)json_integer_value(index) : -1;
}

Range schema_tensors_of_part(const Schema *schema, const char *part)
{
    const json_t *index = json_object_get(schema->by_part, part);
    ASSERT(index);
    return (Range){json_integer_value(index), max_i64(1, schema->tensors[json_integer_value(index)].piece_count)};
}

static void hf_tensor_add(Pool *pool, Schema *schema, HfTensor tensor)
{
    json_object_set_new(schema->by_name, schema_bare_name(schema, tensor.name), json_integer(schema->count));
    POOL_APPEND(pool, schema->tensors, schema->count, tensor);
}

/* An expert's number is one more word behind the part's name. */
static void pieces_bind(Pool *pool, const Node *rule, const ParameterSpec *spec, ParameterPart part, Schema *schema)
{
    const Node *names = rule_read(rule).pieces;
    ASSERT(names);
    const char *pattern = pool_format(pool, "%s.*", rule->key);
    int count = names->count * (int)max_i64(1, spec->experts);
    json_object_set_new(schema->by_part, part.name, json_integer(schema->count));
    for (int i = 0; i < count; i++) {
        const char *numbered = pool_format(pool, "%s.%d", part.name, i / names->count);
        HfTensor piece = {.name = name_translate(pool, numbered, pattern, names->children[i % names->count]->text),
                          .parts = {part},
                          .rows = part.rows / count,
                          .columns = spec->columns,
                          .piece_count = count,
                          .first_row = part.rows / count * i,
                          .experts = spec->experts};
        hf_tensor_add(pool, schema, piece);
    }
}

static void part_bind(Pool *pool, const ParameterSpec *spec, ParameterPart part, Schema *schema)
{
    const Node *rules = schema->rules;
    Error error;
    HfTensor matched;
    const Node *rule = NULL;
    int index = -1;
    for (int i = 0; index < 0; i++) {
        schema_require(i < rules->count || FAIL_NODE(rules, &error, "has no rule for %s", part.name), &error);
        rule = rules->children[i];
        index = rule_apply(pool, rule, part.name, &matched);
    }
    if (rule_read(rule).pieces) {
        pieces_bind(pool, rule, spec, part, schema);
        return;
    }
    if (index == 0)
        hf_tensor_add(pool, schema, matched);
    int holder = schema_find(schema, matched.name);
    ASSERT(holder >= 0 && schema->tensors);
    json_object_set_new(schema->by_part, part.name, json_integer(holder));
    HfTensor *tensor = &schema->tensors[holder];
    tensor->parts[index] = part;
    tensor->rows += part.rows;
    tensor->columns = spec->columns;
    tensor->shape = spec->stored_shape[0] ? spec->stored_shape : NULL;
    /* A rule for a matrix may also match its bias. */
    if (!spec->columns)
        tensor->transposed = false;
}

Schema schema_bind(Pool *pool, const Model *model)
{
    Node *root = NULL;
    Error error;
    Schema schema = {.prefix = ""};
    schema_require(yaml_parse_argument(pool, model->schema, "the family's schema", &root, &error) &&
                       fields_read(root, schema_fields, &schema, &error),
                   &error);
    const Node *rules = schema.rules;
    schema.by_name = json_own(pool, json_object());
    schema.by_part = json_own(pool, json_object());
    NamedTensors all = model_named_tensors(pool, model);
    for (int i = 0; i < all.count; i++)
        part_bind(pool, all.items[i].spec, all.items[i].part, &schema);
    for (int i = 0; i < rules->count; i++) {
        const char *original = rule_read(rules->children[i]).tied_to;
        if (original && schema_find(&schema, rules->children[i]->key) < 0) {
            int holder = schema_find(&schema, original);
            ASSERT(holder >= 0 && schema.tensors);
            StringList *tied_names = &schema.tensors[holder].tied_names;
            POOL_APPEND(pool, tied_names->items, tied_names->count, rules->children[i]->key);
        }
    }
    return schema;
}

const char *schema_bare_name(const Schema *schema, const char *name)
{
    size_t length = strlen(schema->prefix);
    return strncmp(name, schema->prefix, length) == 0 ? name + length : name;
}

const char *schema_canonical_name(Pool *pool, const Schema *schema, const char *name)
{
    for (int i = 0; schema->renamed && i < schema->renamed->count; i++) {
        const Node *rule = schema->renamed->children[i];
        const char *found = strstr(name, rule->key);
        if (found)
            name = pool_format(pool, "%.*s%s%s", (int)(found - name), name, rule->text, found + strlen(rule->key));
    }
    return name;
}

bool schema_ignores(const Schema *schema, const char *name)
{
    for (int i = 0; schema->ignored && i < schema->ignored->count; i++)
        if (pattern_matches(schema_bare_name(schema, schema->ignored->children[i]->text),
                            schema_bare_name(schema, name)))
            return true;
    return false;
}
