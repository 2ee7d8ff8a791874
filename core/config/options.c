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

static const char *option_text(Option option)
{
    return *(const char **)((char *)option.target + option.field->offset);
}

/* The option called `name`, or with NULL the first positional argument that is still empty. */
static Option option_find(const OptionGroup *groups, int group_count, const char *name)
{
    for (int i = 0; i < group_count; i++) {
        for (const Field *field = groups[i].fields; field->key; field++) {
            Option option = {field, groups[i].target, groups[i].given};
            if (name ? strcmp(field->key, name) == 0 : field_is_positional(field) && !option_text(option))
                return option;
        }
    }
    return (Option){0};
}

static bool option_refuse(Pool *pool, const OptionGroup *groups, int group_count, const char *name, Error *error)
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

bool options_parse(Pool *pool, StringList arguments, const OptionGroup *groups, int group_count, Error *error)
{
    for (int i = 0; i < group_count; i++)
        for (const Field *field = groups[i].fields; field->key; field++)
            field_set_default(field, groups[i].target);

    for (int i = 0; i < arguments.count; i++) {
        const char *word = strcmp(arguments.items[i], "-h") == 0 ? "--help" : arguments.items[i];
        const char *name = word[0] == '-' ? pool_strndup(pool, word, strcspn(word, "=")) : NULL;
        Option option = option_find(groups, group_count, name);
        if (!option.field && name)
            return option_refuse(pool, groups, group_count, name, error);
        if (!option.field)
            return FAIL_INPUT(error, "unexpected argument '%s'; --help shows the usage", word);

        const char *value = word;
        if (name && word[strlen(name)] == '=')
            value = word + strlen(name) + 1;
        else if (name && option.field->type == FIELD_BOOLEAN)
            value = "true";
        else if (name && ++i < arguments.count)
            value = arguments.items[i];
        else if (name)
            return FAIL_INPUT(error, "%s needs a value", name);
        if (!option_store(pool, option, value, error))
            return false;
    }
    return true;
}

bool options_check_required(const OptionGroup *groups, int group_count, Error *error)
{
    for (int i = 0; i < group_count; i++)
        for (const Field *field = groups[i].fields; field->key; field++)
            if (field->required && !option_text((Option){field, groups[i].target}))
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
