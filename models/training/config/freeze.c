/* Matches the patterns against Hugging Face's tensor names, and maps the matches to MINX's fused parameters. */
#include "models/training/config/freeze.h"

#include <fnmatch.h>
#include <string.h>

#include "models/families/schemas/schema.h"

/* A dot is appended to the name as it was to the pattern, so that a pattern matches only whole components. */
static bool name_matches(const char *pattern, const char *name)
{
    Pool pool = {0};
    bool matches = fnmatch(pattern, pool_format(&pool, "%s.", name), 0) == 0;
    pool_free(&pool);
    return matches;
}

/* A tensor that files store in pieces, such as one for each expert, also has the name of transformers' stacked one. */
static bool tensor_matches(const Schema *schema, const HfTensor *tensor, const char *pattern)
{
    bool matches = name_matches(pattern, tensor->name) ||
                   name_matches(pattern, schema_bare_name(schema, tensor->name)) ||
                   (tensor->piece_count && name_matches(pattern, tensor->parts[0].name));
    for (int i = 0; i < tensor->tied_names.count; i++)
        matches |= name_matches(pattern, tensor->tied_names.items[i]);
    return matches;
}

/* Sets `matched` for each of the schema's tensors that one pattern matches. */
static bool pattern_apply(Pool *pool, const Schema *schema, const Node *node, bool *matched, Error *error)
{
    if (node->kind != NODE_SCALAR || !node->text[0])
        return FAIL_NODE(node, error, "must be a pattern for the names of tensors, or a list of them");
    bool ends_in_dot = node->text[strlen(node->text) - 1] == '.';
    const char *pattern = pool_format(pool, "%s%s*", node->text, ends_in_dot ? "" : ".");
    const char *canonical = schema_canonical_name(pool, schema, pattern);
    bool any = false;
    for (int i = 0; i < schema->count; i++) {
        const HfTensor *tensor = &schema->tensors[i];
        if (tensor_matches(schema, tensor, pattern) || tensor_matches(schema, tensor, canonical)) {
            matched[i] = true;
            any = true;
        }
    }
    return any || FAIL_NODE(node, error, "is '%s', which matches no tensor; they have names such as %s and %s",
                            node->text, schema->tensors[0].name, schema->tensors[schema->count - 1].name);
}

/* A fused parameter, such as Q, K and V together, can only be frozen as a whole. */
static bool parameter_freeze(const Schema *schema, const bool *matched, const Node *patterns, ParameterSpec *spec,
                             Error *error)
{
    const char *matched_name = NULL;
    const char *unmatched_name = NULL;
    for (int part = 0; part < parameter_part_count(spec->parts); part++) {
        Range tensors = schema_tensors_of_part(schema, spec->parts[part].name);
        for (int64_t i = tensors.first; i < range_end(tensors); i++) {
            if (matched[i])
                matched_name = schema->tensors[i].name;
            else
                unmatched_name = schema->tensors[i].name;
        }
    }
    if (matched_name && unmatched_name && !spec->frozen)
        return FAIL_NODE(patterns, error, "matches %s but not %s, and MINX trains them as one; freeze both or neither",
                         matched_name, unmatched_name);
    if (matched_name)
        spec->frozen = true;
    return true;
}

bool model_freeze(Model *model, const Node *patterns, Error *error)
{
    if (!patterns)
        return true;
    Pool pool = {0};
    Schema schema = schema_bind(&pool, model);
    bool *matched = POOL_NEW(&pool, bool, schema.count);
    bool is_list = patterns->kind == NODE_LIST;
    int pattern_count = is_list ? patterns->count : 1;
    bool ok = true;
    for (int i = 0; ok && i < pattern_count; i++)
        ok = pattern_apply(&pool, &schema, is_list ? patterns->children[i] : patterns, matched, error);
    bool any_trainable = false;
    for (int i = 0; ok && i < model->parameter_count; i++) {
        ok = parameter_freeze(&schema, matched, patterns, &model->parameters[i], error);
        any_trainable |= !model->parameters[i].frozen;
    }
    pool_free(&pool);
    model->frozen_units = model_count_frozen_units(model);
    return ok && (any_trainable || FAIL_NODE(patterns, error, "leaves no tensor to train"));
}

bool model_freezes_same_tensors(const Model *a, const Model *b)
{
    for (int i = 0; i < a->parameter_count && i < b->parameter_count; i++)
        if (a->parameters[i].frozen != b->parameters[i].frozen)
            return false;
    return true;
}
