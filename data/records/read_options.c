/* The recipe keys of the read options. What read_options_write gives is part of a token cache's key. */
#include "data/records/read_options.h"

#include "core/config/json.h"

static const char *const on_error_names[] = {"stop", "skip", NULL};

const Field read_options_fields[] = {
    {FIELD("format", FIELD_CHOICE, offsetof(ReadOptions, format)), .choices = file_format_names},
    {FIELD("field", FIELD_STRING, offsetof(ReadOptions, field))},
    {FIELD("columns", FIELD_MAP, offsetof(ReadOptions, columns)), .fields = column_fields},
    {FIELD("filters", FIELD_NODE, offsetof(ReadOptions, filters_node))},
    {FIELD("on_error", FIELD_CHOICE, offsetof(ReadOptions, on_error)), .choices = on_error_names},
    {0},
};

StringList read_options_columns(Pool *pool, const ReadOptions *options)
{
    StringList names = {0};
    if (options->field)
        POOL_APPEND(pool, names.items, names.count, options->field);
    ColumnId end = options->objective == OBJECTIVE_SFT ? COLUMN_CHOSEN : COLUMN_ROLE;
    for (ColumnId column = 0; column < end; column++) {
        const char *name = column_mapping_name(&options->columns, column);
        if (name[0] && (!options->field || column == COLUMN_IMAGES))
            POOL_APPEND(pool, names.items, names.count, name);
    }
    POOL_APPEND(pool, names.items, names.count, "image");
    POOL_APPEND(pool, names.items, names.count, "file_name");
    return names;
}

json_t *read_options_write(const ReadOptions *options)
{
    json_t *object = fields_to_json(read_options_fields, options);
    json_object_set_new(object, "filters", filters_write(&options->filters));
    if (!json_object_size(json_object_get(object, "columns")))
        json_object_del(object, "columns");
    return object;
}

static const char *member_difference(json_t *a, const json_t *b)
{
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (a, key, value)
        if (!json_equal(value, json_object_get(b, key)))
            return key;
    return NULL;
}

const char *read_options_difference(Pool *pool, const ReadOptions *a, const ReadOptions *b)
{
    json_t *first = json_own(pool, filters_write(&a->filters));
    json_t *second = json_own(pool, filters_write(&b->filters));
    const char *filter = member_difference(first, second);
    filter = filter ? filter : member_difference(second, first);
    return filter ? pool_format(pool, "filters.%s", filter) : fields_first_difference(read_options_fields, a, b);
}
