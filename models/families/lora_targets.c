/* Lists a model's modules, and applies each of the config's keys to that list in turn. */
#include "models/families/lora_targets.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "models/families/lora_tokens.h"
#include "models/families/schemas/schema.h"

enum { MAX_NAMES = 4 };

/* A module that has a weight. */
typedef struct {
    LoraModule module;
    const char *weight_name;
    bool is_linear; /* only the linear layers inside a transformer layer can be adapted */

    /* A tied table has several names. A stack has those of the pieces that it fuses, such as w1 and w3. */
    StringList names;
    bool is_named[MAX_NAMES]; /* by `targets` */
    bool is_parameter_target;
} Candidate;

typedef struct {
    Pool pool;
    const Model *model;
    const LoraConfig *config;
    Schema schema;
    Candidate *candidates;
    int count;
    bool *is_part_saved; /* [parameter, MAX_FUSED_PARTS] */
    bool *is_saved;      /* [parameter] */
    Error *error;
} Selection;

#define FOR_CANDIDATES(candidate, selection)                \
    for (Candidate * (candidate) = (selection)->candidates; \
         (candidate) < (selection)->candidates + (selection)->count; (candidate)++)

static const char *last_word(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static void name_add(Pool *pool, Candidate *candidate, const char *name)
{
    ASSERT(candidate->names.count < MAX_NAMES);
    POOL_APPEND(pool, candidate->names.items, candidate->names.count, name);
}

static void candidate_add(Selection *selection, Parameter weight, Range parts, const HfTensor *tensor)
{
    Pool *pool = &selection->pool;
    const Model *model = selection->model;
    const ParameterSpec *spec = &model->parameters[weight.index];
    const Unit *unit = &model->units[model_first_use(model, (Range){0, model->unit_count}, weight)];
    const char *weight_name = tensor->piece_count ? tensor->parts[0].name : tensor->name;
    const char *name = weight_module_name(pool, weight_name);
    Candidate candidate = {
        .module = {.name = name, .is_parameter = tensor->piece_count > 0, .weight = weight, .parts = parts},
        .weight_name = weight_name,
        .is_linear = unit->is_layer && spec->columns && !spec->keep_row_major,
    };
    for (int i = 0; spec->experts && i < tensor->piece_count / spec->experts; i++) {
        const char *piece = last_word(weight_module_name(pool, tensor[i].name));
        name_add(pool, &candidate, pool_format(pool, "%.*s%s", (int)(last_word(name) - name), name, piece));
    }
    if (!spec->experts)
        name_add(pool, &candidate, name);
    for (int i = 0; i < tensor->tied_names.count; i++)
        name_add(pool, &candidate, weight_module_name(pool, tensor->tied_names.items[i]));
    POOL_APPEND(pool, selection->candidates, selection->count, candidate);
}

static const HfTensor *tensor_of_part(const Selection *selection, ParameterPart part)
{
    return &selection->schema.tensors[schema_tensors_of_part(&selection->schema, part.name).first];
}

static void candidates_list(Selection *selection)
{
    for (Parameter weight = {0}; weight.index < selection->model->parameter_count; weight.index++) {
        const ParameterSpec *spec = &selection->model->parameters[weight.index];
        for (Range parts = {0}; range_end(parts) < parameter_part_count(spec->parts);) {
            const HfTensor *tensor = tensor_of_part(selection, spec->parts[range_end(parts)]);
            parts = (Range){range_end(parts), parameter_part_count(tensor->parts)};
            if (spec->experts || strcmp(last_word(tensor->name), "weight") == 0)
                candidate_add(selection, weight, parts, tensor);
        }
    }
}

/* Matches whole words at the end of a name, or else a regex against all of it. */
typedef struct {
    const char *suffix;
    pcre2_code *regex;
    bool *hit_limit; /* set once the regex has backtracked too much, after which it is not run again */
} NamePattern;

static void regex_free(void *regex)
{
    pcre2_code_free(regex);
}

static bool regex_compile(Selection *selection, const Node *node, const char *text, NamePattern *pattern)
{
    int status = 0;
    PCRE2_SIZE offset = 0;
    *pattern = (NamePattern){.regex = pcre2_compile((PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED,
                                                    PCRE2_ANCHORED | PCRE2_ENDANCHORED, &status, &offset, NULL),
                             .hit_limit = POOL_NEW(&selection->pool, bool, 1)};
    pool_defer(&selection->pool, regex_free, pattern->regex);
    PCRE2_UCHAR reason[256];
    pcre2_get_error_message(status, reason, sizeof reason);
    return pattern->regex || FAIL_NODE(node, selection->error, "is not a regular expression: %s", reason);
}

static bool pattern_matches(NamePattern pattern, const char *name)
{
    if (!pattern.regex) {
        int64_t start = (int64_t)strlen(name) - (int64_t)strlen(pattern.suffix);
        return start >= 0 && strcmp(name + start, pattern.suffix) == 0 && (!start || name[start - 1] == '.');
    }
    if (*pattern.hit_limit)
        return false;
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    int status = pcre2_match(pattern.regex, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, data, NULL);
    pcre2_match_data_free(data);
    *pattern.hit_limit = status < PCRE2_ERROR_NOMATCH;
    return status >= 0;
}

/* Whether a pattern matches the module that holds a tensor, or any module around that one. */
static bool pattern_matches_owner(NamePattern pattern, const char *name)
{
    Pool pool = {0};
    bool matches = false;
    for (const char *dot = strchr(name, '.'); dot && !matches; dot = strchr(dot + 1, '.'))
        matches = pattern_matches(pattern, pool_strndup(&pool, name, (size_t)(dot - name)));
    pool_free(&pool);
    return matches;
}

static StringList linear_last_words(Selection *selection)
{
    StringList words = {0};
    FOR_CANDIDATES (candidate, selection) {
        for (int i = 0; candidate->is_linear && i < candidate->names.count; i++) {
            const char *word = last_word(candidate->names.items[i]);
            if (!string_list_contains(words, word))
                POOL_APPEND(&selection->pool, words.items, words.count, word);
        }
    }
    return words;
}

static bool nothing_matched(Selection *selection, const Node *node)
{
    const Candidate *example = selection->candidates;
    while (!example->is_linear)
        example++;
    return FAIL_NODE(node, selection->error, "matches no module; the linear ones have names such as %s, that end in %s",
                     example->module.name, string_list_format(&selection->pool, linear_last_words(selection)));
}

/* Applies one pattern of a key, and sets `matched` if it matches anything. */
typedef bool PatternApply(Selection *selection, const Node *node, NamePattern pattern, bool *matched);

static bool pattern_apply(Selection *selection, const Node *node, NamePattern pattern, PatternApply *apply)
{
    bool matched = false;
    if (!apply(selection, node, pattern, &matched))
        return false;
    if (pattern.regex && *pattern.hit_limit)
        return FAIL_NODE(node, selection->error, "backtracks too much on the modules' names; simplify it");
    return matched || selection->config->ignores_unmatched || nothing_matched(selection, node);
}

static bool names_apply(Selection *selection, const Node *list, PatternApply *apply)
{
    if (list && list->kind != NODE_LIST)
        return FAIL_NODE(list, selection->error, "must be a list of names");
    for (int i = 0; list && i < list->count; i++) {
        const Node *name = list->children[i];
        if (name->kind != NODE_SCALAR)
            return FAIL_NODE(name, selection->error, "must be a name");
        if (!pattern_apply(selection, name, (NamePattern){.suffix = name->text}, apply))
            return false;
    }
    return true;
}

static bool names_or_regex_apply(Selection *selection, const Node *node, PatternApply *apply)
{
    if (!node || node->kind != NODE_SCALAR)
        return names_apply(selection, node, apply);
    if (!selection->config->ignores_unmatched && string_list_contains(linear_last_words(selection), node->text))
        return FAIL_NODE(node, selection->error, "is a regular expression for whole names; write a list, such as [%s]",
                         node->text);
    NamePattern pattern;
    return regex_compile(selection, node, node->text, &pattern) && pattern_apply(selection, node, pattern, apply);
}

static bool names_mark(Selection *selection, NamePattern pattern, bool is_named)
{
    bool matched = false;
    FOR_CANDIDATES (candidate, selection) {
        for (int i = 0; i < candidate->names.count; i++) {
            if (pattern_matches(pattern, candidate->names.items[i])) {
                candidate->is_named[i] = is_named;
                matched = true;
            }
        }
    }
    return matched;
}

static bool target_apply(Selection *selection, const Node *node, NamePattern pattern, bool *matched)
{
    *matched = names_mark(selection, pattern, true);
    return true;
}

static bool exclusion_apply(Selection *selection, const Node *node, NamePattern pattern, bool *matched)
{
    *matched = names_mark(selection, pattern, false);
    return true;
}

static bool parameter_target_apply(Selection *selection, const Node *node, NamePattern pattern, bool *matched)
{
    FOR_CANDIDATES (candidate, selection) {
        if (pattern_matches(pattern, candidate->weight_name)) {
            candidate->is_parameter_target = true;
            *matched = true;
        }
    }
    return true;
}

/* A fused parameter trains only as a whole. PEFT would untie a tied table, and train a copy for each name. */
static bool saved_module_apply(Selection *selection, const Node *node, NamePattern pattern, bool *matched)
{
    for (int index = 0; index < selection->model->parameter_count; index++) {
        const ParameterSpec *spec = &selection->model->parameters[index];
        for (int part = 0; part < parameter_part_count(spec->parts); part++) {
            const HfTensor *tensor = tensor_of_part(selection, spec->parts[part]);
            bool matches = pattern_matches_owner(pattern, tensor->piece_count ? tensor->parts[0].name : tensor->name);
            for (int i = 0; i < tensor->tied_names.count; i++)
                matches |= pattern_matches_owner(pattern, tensor->tied_names.items[i]);
            if (matches && tensor->tied_names.count && !selection->config->ensure_weight_tying)
                return FAIL_NODE(node, selection->error,
                                 "matches %s, which is tied to %s, and MINX cannot untie them; set "
                                 "ensure_weight_tying to train them as one",
                                 tensor->name, tensor->tied_names.items[0]);
            selection->is_part_saved[index * MAX_FUSED_PARTS + part] |= matches;
            *matched |= matches;
        }
    }
    return true;
}

static bool saved_modules_select(Selection *selection)
{
    const Node *names = selection->config->modules_to_save;
    if (!names_apply(selection, names, saved_module_apply))
        return false;
    for (int index = 0; index < selection->model->parameter_count; index++) {
        const ParameterPart *parts = selection->model->parameters[index].parts;
        int count = parameter_part_count(parts);
        int saved_count = 0;
        for (int part = 0; part < count; part++)
            saved_count += selection->is_part_saved[index * MAX_FUSED_PARTS + part];
        selection->is_saved[index] = saved_count > 0;
        if (saved_count && saved_count < count)
            return FAIL_NODE(names, selection->error,
                             "matches only some of the tensors from %s to %s, and MINX trains them as one; name all "
                             "or none",
                             parts[0].name, parts[count - 1].name);
    }
    return true;
}

/* A module's layer is the first number among the words of its name. */
static int64_t layer_of(const char *name)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        if (isdigit((unsigned char)dot[1]))
            return strtoll(dot + 1, NULL, 10);
    return -1;
}

static bool layers_select(Selection *selection)
{
    const Node *layers = selection->config->layers_to_transform;
    if (!layers || (layers->kind == NODE_LIST && !layers->count))
        return true;
    int64_t last = 0;
    FOR_CANDIDATES (candidate, selection)
        last = max_i64(last, layer_of(candidate->module.name));
    bool *is_listed = POOL_NEW(&selection->pool, bool, last + 1);
    bool is_list = layers->kind == NODE_LIST;
    Field index_field = {.type = FIELD_INTEGER, .max = selection->config->ignores_unmatched ? 1e9 : (double)last};
    for (int i = 0; i < (is_list ? layers->count : 1); i++) {
        int64_t layer = 0;
        if (!field_read(is_list ? layers->children[i] : layers, &index_field, &layer, selection->error))
            return false;
        if (layer <= last)
            is_listed[layer] = true;
    }
    FOR_CANDIDATES (candidate, selection) {
        int64_t layer = layer_of(candidate->module.name);
        if (layer < 0 || !is_listed[layer])
            memset(candidate->is_named, 0, sizeof candidate->is_named);
    }
    return true;
}

static bool targets_select(Selection *selection)
{
    const LoraConfig *config = selection->config;
    const Node *targets = config->targets;
    if (!targets || (targets->kind == NODE_SCALAR && strcasecmp(targets->text, "all-linear") == 0)) {
        FOR_CANDIDATES (candidate, selection)
            for (int i = 0; i < candidate->names.count; i++)
                candidate->is_named[i] = candidate->is_linear;
    } else if (!names_or_regex_apply(selection, targets, target_apply)) {
        return false;
    }
    return names_or_regex_apply(selection, config->exclude_modules, exclusion_apply) && layers_select(selection) &&
           names_apply(selection, config->target_parameters, parameter_target_apply);
}

/* As in PEFT, a stack that is named by its pieces has the rank and alpha of all of them together. */
static bool candidate_resolve(Selection *selection, Candidate *candidate)
{
    const LoraConfig *config = selection->config;
    const Node *node = config->targets ? config->targets : config->node;
    const char *named = candidate->is_parameter_target ? candidate->weight_name : NULL;
    const char *unnamed = NULL;
    int pieces = 0;
    for (int i = 0; i < candidate->names.count; i++) {
        *(candidate->is_named[i] ? &named : &unnamed) = candidate->names.items[i];
        pieces += candidate->is_named[i];
    }
    if (!named || selection->is_saved[candidate->module.weight.index])
        return true;
    if (!candidate->is_linear)
        return FAIL_NODE(node, selection->error,
                         "matches %s, but only the linear modules inside the layers can be adapted; to train it in "
                         "full, name it in modules_to_save",
                         named);
    if (pieces && unnamed)
        return FAIL_NODE(node, selection->error, "matches %s but not %s, which are one matrix; name both or neither",
                         named, unnamed);
    LoraModule *module = &candidate->module;
    module->is_parameter |= candidate->is_parameter_target;
    if (module->is_parameter && config->dropout > 0.0)
        return FAIL_NODE(config->node, selection->error,
                         "has dropout, which PEFT does not define for %s; remove it, or target only the attention",
                         candidate->weight_name);
    module->rank = config->rank * max_i64(1, pieces);
    module->alpha = config->alpha * (double)max_i64(1, pieces);
    return true;
}

/* Sets the rank or the alpha of the modules that one entry of rank_pattern or alpha_pattern matches. */
static bool override_apply(Selection *selection, const Node *entry, NamePattern pattern, bool *matched)
{
    static const Field rank = {FIELD("rank", FIELD_INTEGER, offsetof(LoraModule, rank)), .min = 1,
                               .max = LORA_MAX_RANK};
    static const Field alpha = {FIELD("alpha", FIELD_REAL, offsetof(LoraModule, alpha)), .min = 1e-6, .max = 1e6};
    const Field *field = entry->parent == selection->config->rank_pattern ? &rank : &alpha;
    FOR_CANDIDATES (candidate, selection) {
        LoraModule *module = &candidate->module;
        if (!module->rank || !pattern_matches(pattern, module->is_parameter ? candidate->weight_name : module->name))
            continue;
        if (!field_read(entry, field, module, selection->error))
            return false;
        *matched = true;
    }
    return true;
}

/* The first entry that matches a module counts, so it is applied last. */
static bool overrides_apply(Selection *selection, const Node *map)
{
    if (map && map->kind != NODE_MAP)
        return FAIL_NODE(map, selection->error, "must be a map from names to numbers");
    for (int i = map ? map->count - 1 : -1; i >= 0; i--) {
        const Node *entry = map->children[i];
        NamePattern pattern;
        if (!regex_compile(selection, entry, pool_format(&selection->pool, "(.*\\.)?(%s)", entry->key), &pattern) ||
            !pattern_apply(selection, entry, pattern, override_apply))
            return false;
    }
    return true;
}

static bool modules_select(Selection *selection, LoraModules *modules)
{
    const LoraConfig *config = selection->config;
    candidates_list(selection);
    if (!saved_modules_select(selection) || !targets_select(selection))
        return false;
    FOR_CANDIDATES (candidate, selection)
        if (!candidate_resolve(selection, candidate))
            return false;
    if (!overrides_apply(selection, config->rank_pattern) || !overrides_apply(selection, config->alpha_pattern))
        return false;
    LoraModule *selected = POOL_NEW(&selection->pool, LoraModule, selection->count);
    *modules = (LoraModules){selected, 0};
    FOR_CANDIDATES (candidate, selection)
        if (candidate->module.rank)
            selected[modules->count++] = candidate->module;
    return modules->count || nothing_matched(selection, config->node);
}

bool model_add_lora(Model *model, const LoraConfig *config, Error *error)
{
    if (model->vision)
        return FAIL_NODE(config->node, error, "is not supported for %s, which reads images", model->architecture);
    Selection selection = {.model = model, .config = config, .error = error};
    selection.schema = schema_bind(&selection.pool, model);
    selection.is_part_saved = POOL_NEW(&selection.pool, bool, (int64_t)model->parameter_count *MAX_FUSED_PARTS);
    selection.is_saved = POOL_NEW(&selection.pool, bool, model->parameter_count);
    LoraModules modules;
    TrainableTokensList tokens;
    bool ok = modules_select(&selection, &modules) &&
              lora_tokens_select(model, &selection.schema, config, selection.is_saved, &tokens, error);
    if (ok)
        lora_attach(model, config, modules, tokens, selection.is_saved);
    pool_free(&selection.pool);
    return ok;
}
