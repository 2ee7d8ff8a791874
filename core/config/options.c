/* Parses command lines and prints their help. */
#include "core/config/options.h"

#include <string.h>

#include "core/text.h"

typedef struct {
    const Field *field;
    void *target;
    StringList *given;
} Option;

static bool field_is_positional(const Field *field)
{
    return field->key[0] != '-';
}

static const char *option_string(Option option)
{
    return *(const char **)((char *)option.target + option.field->offset);
}

/* Returns the option called `name`, or for NULL the first positional argument that is still unset. */
static Option option_find(const OptionGroup *groups, int group_count, const char *name)
{
    for (int i = 0; i < group_count; i++) {
        for (const Field *field = groups[i].fields; field->key; field++) {
            Option option = {field, groups[i].target, groups[i].given};
            if (name ? strcmp(field->key, name) == 0 : field_is_positional(field) && !option_string(option))
                return option;
        }
    }
    return (Option){0};
}

static bool fail_unknown_option(Pool *pool, const OptionGroup *groups, int group_count, const char *name, Error *error)
{
    for (int i = 0; i < group_count; i++) {
        const char *closest = text_closest_match(name, fields_keys(pool, groups[i].fields));
        if (closest)
            return FAIL_INPUT(error, "unknown option '%s'; did you mean '%s'?", name, closest);
    }
    return FAIL_INPUT(error, "unknown option '%s'; --help lists the options", name);
}

static bool option_store(Pool *pool, Option option, const char *value, Error *error)
{
    if (option.given)
        POOL_APPEND(pool, option.given->items, option.given->count, option.field->key);
    if (option.field->type == FIELD_STRING_LIST) {
        StringList *values = (StringList *)((char *)option.target + option.field->offset);
        POOL_APPEND(pool, values->items, values->count, value);
        return true;
    }
    Node node = {.kind = NODE_SCALAR, .text = value, .key = option.field->key};
    return field_read(&node, option.field, option.target, error);
}

/* Parses the argument at `*next`, with its value if it takes one, and moves past them. */
static bool argument_parse(Pool *pool, StringList arguments, int *next, const OptionGroup *groups, int group_count,
                           Error *error)
{
    const char *word = arguments.items[(*next)++];
    if (strcmp(word, "-h") == 0)
        word = "--help";
    if (word[0] != '-') {
        Option positional = option_find(groups, group_count, NULL);
        if (!positional.field)
            return FAIL_INPUT(error, "unexpected argument '%s'; --help shows the usage", word);
        return option_store(pool, positional, word, error);
    }
    size_t name_size = strcspn(word, "=");
    const char *name = pool_strndup(pool, word, name_size);
    Option option = option_find(groups, group_count, name);
    if (!option.field)
        return fail_unknown_option(pool, groups, group_count, name, error);
    if (word[name_size] == '=')
        return option_store(pool, option, word + name_size + 1, error);
    if (option.field->type == FIELD_BOOLEAN)
        return option_store(pool, option, "true", error);
    if (*next == arguments.count)
        return FAIL_INPUT(error, "%s needs a value", name);
    return option_store(pool, option, arguments.items[(*next)++], error);
}

bool options_parse(Pool *pool, StringList arguments, const OptionGroup *groups, int group_count, Error *error)
{
    for (int i = 0; i < group_count; i++)
        for (const Field *field = groups[i].fields; field->key; field++)
            field_set_default(field, groups[i].target);
    int next = 0;
    while (next < arguments.count)
        if (!argument_parse(pool, arguments, &next, groups, group_count, error))
            return false;
    return true;
}

bool options_check_required(const OptionGroup *groups, int group_count, Error *error)
{
    for (int i = 0; i < group_count; i++)
        for (const Field *field = groups[i].fields; field->key; field++)
            if (field->required && !option_string((Option){field, groups[i].target}))
                return FAIL_INPUT(error, "%s is missing; --help shows the usage", field->key);
    return true;
}

void options_print_help(FILE *stream, const OptionGroup *groups, int group_count)
{
    Pool pool = {0};
    for (int i = 0; i < group_count; i++) {
        for (const Field *field = groups[i].fields; field->key; field++) {
            const char *usage = pool_format(&pool, "%s %s", field->key, field->metavar ? field->metavar : "");
            fprintf(stream, "  %-25s %s", usage, field->help);
            if (field->choices)
                fprintf(stream, ": %s", string_list_format(&pool, field_choices(field)));
            if (field->default_value)
                fprintf(stream, " (default %s)", field->default_value);
            fputc('\n', stream);
        }
    }
    pool_free(&pool);
}
