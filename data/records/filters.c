/* Filters by length and by regular expressions. data/cache/deduplicated_cache.h does the deduplication. */
#include "data/records/filters.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/config/json.h"

const char *const filter_result_names[FILTER_RESULT_COUNT] = {"kept",         "empty",    "too_short",  "too_long",
                                                              "not_included", "excluded", "duplicates", "in_validation",
                                                              "identical",    "skipped"};

static const Field filter_fields[] = {
    {FIELD("min_chars", FIELD_INTEGER, offsetof(Filters, min_chars)), .max = 1e18},
    {FIELD("max_chars", FIELD_INTEGER, offsetof(Filters, max_chars)), .min = 1, .max = 1e18},
    {FIELD("include", FIELD_NODE, offsetof(Filters, include.node))},
    {FIELD("exclude", FIELD_NODE, offsetof(Filters, exclude.node))},
    {FIELD("deduplicate", FIELD_BOOLEAN, offsetof(Filters, deduplicate))},
    {0},
};

static const Node *regex_node(const RegexList *regexes, int index)
{
    return regexes->node->kind == NODE_LIST ? regexes->node->children[index] : regexes->node;
}

static void code_free(void *code)
{
    pcre2_code_free(code);
}

static bool regexes_compile(Pool *pool, RegexList *regexes, Error *error)
{
    const Node *all = regexes->node;
    regexes->count = 0;
    if (all)
        regexes->count = all->kind == NODE_LIST ? all->count : 1;
    regexes->compiled = POOL_NEW(pool, pcre2_code *, regexes->count);
    for (int i = 0; i < regexes->count; i++) {
        const Node *node = regex_node(regexes, i);
        if (node->kind != NODE_SCALAR)
            return FAIL_NODE(node, error, "must be a regular expression or a list of them");
        int status = 0;
        PCRE2_SIZE offset = 0;
        PCRE2_UCHAR reason[256];
        pcre2_code *code = pcre2_compile((PCRE2_SPTR)node->text, PCRE2_ZERO_TERMINATED,
                                         PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &status, &offset, NULL);
        pcre2_get_error_message(status, reason, sizeof reason);
        if (!code)
            return FAIL_NODE(node, error, "is not a regular expression: %s, at offset %zu", reason, offset);
        pool_defer(pool, code_free, code);
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
        regexes->compiled[i] = code;
    }
    return true;
}

bool filters_read(Pool *pool, const Node *node, Filters *filters, Error *error)
{
    if (!fields_read(node, filter_fields, filters, error))
        return false;
    if (filters->max_chars && filters->max_chars < filters->min_chars)
        return FAIL_NODE(node_get(node, "max_chars"), error, "must be at least min_chars, which is %lld",
                         (long long)filters->min_chars);
    return regexes_compile(pool, &filters->include, error) && regexes_compile(pool, &filters->exclude, error);
}

static json_t *regexes_write(const RegexList *regexes)
{
    json_t *list = json_array();
    for (int i = 0; i < regexes->count; i++)
        json_array_append_new(list, json_string_lossy(regex_node(regexes, i)->text));
    return list;
}

json_t *filters_write(const Filters *filters)
{
    json_t *object = fields_to_json(filter_fields, filters);
    json_object_set_new(object, "include", regexes_write(&filters->include));
    json_object_set_new(object, "exclude", regexes_write(&filters->exclude));
    return object;
}

FilterResult filters_check_length(const Filters *filters, int64_t characters)
{
    if (characters < filters->min_chars)
        return RECORD_TOO_SHORT;
    return filters->max_chars && characters > filters->max_chars ? RECORD_TOO_LONG : RECORD_KEPT;
}

static bool regexes_search(const RegexList *regexes, Text text, bool *found, Error *error)
{
    int status = PCRE2_ERROR_NOMATCH;
    int i = 0;
    for (; status == PCRE2_ERROR_NOMATCH && i < regexes->count; i++) {
        const pcre2_code *code = regexes->compiled[i];
        PCRE2_SPTR subject = (PCRE2_SPTR)text.bytes;
        pcre2_match_data *data = pcre2_match_data_create(1, NULL);
        status = pcre2_match(code, subject, (size_t)text.size, 0, PCRE2_NO_UTF_CHECK, data, NULL);
        if (status == PCRE2_ERROR_JIT_STACKLIMIT)
            status = pcre2_match(code, subject, (size_t)text.size, 0, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, data, NULL);
        pcre2_match_data_free(data);
    }
    *found = status >= 0;
    return *found || status == PCRE2_ERROR_NOMATCH ||
           FAIL_INPUT(error, "the filter '%s' backtracks too much on this text; simplify it",
                      regex_node(regexes, i - 1)->text);
}

FilterResult filters_check_text(const Filters *filters, Text text, Error *error)
{
    bool found = false;
    if (!regexes_search(&filters->include, text, &found, error))
        return RECORD_BAD;
    if (filters->include.count && !found)
        return RECORD_NOT_INCLUDED;
    if (!regexes_search(&filters->exclude, text, &found, error))
        return RECORD_BAD;
    return found ? RECORD_EXCLUDED : RECORD_KEPT;
}
