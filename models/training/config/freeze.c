#include "models/training/config/freeze.h"

#include <fnmatch.h>
#include <string.h>

#include "models/families/schemas/schema.h"

/* With a dot behind both, a pattern can be renamed and end on a whole word as names do. */
static bool name_matches(const char *pattern, const char *name)
{
    Pool pool = {0};
    bool matches = fnmatch(pattern, pool_format(&pool, "%s.", name), 0) == 0;
    pool_free(&pool);
    return matches;
}

/* A tensor in pieces has its own name in transformers' memory. */
static bool tensor_matches(const Schema *schema, const HfTensor *tensor, const char *pattern)
{
    bool matches = name_matches(pattern, tensor->name) ||
                   name_matches(pattern, schema_bare_name(schema, tensor->name)) ||
                   (tensor->piece_count && name_matches(pattern, tensor->parts[0].name));
    for (int i = 0; i < tensor->tied_names.count; i++)
        matches |= name_matches(pattern, tensor->tied_names.items[i]);
    return matches;
}

static bool pattern_mark(Pool *pool, const Schema *schema, const Node *node, bool *marks, Error *error)
{
    if (node->kind != NODE_SCALAR || !node->text[0])
        return FAIL_NODE(node, error, "must be a pattern for the names of tensors, or a list of them");
    const char *dot = node->text[strlen(node->text) - 1] == '.' ? "" : ".";
    const char *pattern = pool_format(pool, "%s%s*", node->text, dot);
    const char *renamed = schema_canonical_name(pool, schema, pattern);
    bool any = false;
    for (int i = 0; i < schema->count; i++)
        if (tensor_matches(schema, &schema->tensors[i], pattern) ||
            tensor_matches(schema, &schema->tensors[i], renamed))
            any = marks[i] = true;
    return any || FAIL_NODE(node, error, "is '%s', which matches no tensor; they have names such as %s and %s",
                            node->text, schema->tensors[0].name, schema->tensors[schema->count - 1].name);
}

static bool parameter_freeze(const Schema *schema, const bool *marks, const Node *patterns, ParameterSpec *spec,
                             Error *error)
{
    const char *names[2] = {NULL, NULL}; /* one that is not marked, and one that is */
    for (int part = 0; part < parameter_part_count(spec->parts); part++) {
        Range holders = schema_tensors_of_part(schema, spec->parts[part].name);
        for (int64_t i = holders.first; i < range_end(holders); i++)
            names[marks[i]] = schema->tensors[i].name;
    }
    if (names[0] && names[1] && !spec->frozen)
        return FAIL_NODE(patterns, error, "matches %s but not %s, and MINX trains them as one; freeze both or neither",
                         names[1], names[0]);
    spec->frozen |= names[1] != NULL;
    return true;
}

/* Experts add their balancing loss in the backward pass, so that must reach them even if they are frozen. */
static int frozen_units_count(const Model *model)
{
    for (int unit = 0; unit < model->unit_count; unit++) {
        for (int i = 0; i < model->units[unit].parameter_count; i++) {
            const ParameterSpec *spec = &model->parameters[model->units[unit].parameters[i].index];
            if (!spec->frozen || spec->experts)
                return unit;
        }
    }
    return model->unit_count;
}

bool model_freeze(Model *model, const Node *patterns, Error *error)
{
    if (!patterns)
        return true;
    Pool pool = {0};
    Schema schema = schema_bind(&pool, model);
    bool *marks = POOL_NEW(&pool, bool, schema.count);
    bool is_list = patterns->kind == NODE_LIST;
    bool ok = true;
    for (int i = 0; ok && i < (is_list ? patterns->count : 1); i++)
        ok = pattern_mark(&pool, &schema, is_list ? patterns->children[i] : patterns, marks, error);
    bool learns = false;
    for (ParameterSpec *spec = model->parameters; ok && spec < model->parameters + model->parameter_count; spec++) {
        ok = parameter_freeze(&schema, marks, patterns, spec, error);
        learns |= !spec->frozen;
    }
    pool_free(&pool);
    model->frozen_units = frozen_units_count(model);
    return ok && (learns || FAIL_NODE(patterns, error, "leaves no tensor to train"));
}

bool model_freezes_same_tensors(const Model *a, const Model *b)
{
    for (int i = 0; i < a->parameter_count && i < b->parameter_count; i++)
        if (a->parameters[i].frozen != b->parameters[i].frozen)
            return false;
    return true;
}
