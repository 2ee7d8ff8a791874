#include "launch/audit/manifest/operators.h"

#include <string.h>

#include "core/config/json.h"
#include "models/weights/checkpoint/provenance.h"

typedef struct {
    const char *name, *file;
    const char *calls; /* each after a space */
} Definition;

static const Definition definitions[] = {
#include "launch/audit/manifest/definitions.h"
};

static const char *text_at(const json_t *row, const char *key)
{
    return json_string_value(json_object_get(row, key));
}

static const Definition *definition_find(const char *name, const char *folder)
{
    for (int i = 0; i < COUNT_OF(definitions); i++)
        if (strcmp(definitions[i].name, name) == 0 && strncmp(definitions[i].file, folder, strlen(folder)) == 0)
            return &definitions[i];
    return NULL;
}

static bool method_applies(Pool *pool, const json_t *method, const Definition *definition, const json_t *back_end)
{
    size_t index = 0;
    json_t *name = NULL;
    json_array_foreach (json_object_get(method, "back_ends"), index, name)
        if (json_equal(name, json_object_get(back_end, "name")))
            return strstr(definition->calls, pool_format(pool, " %s", text_at(method, "calls")));
    return false;
}

static json_t *implementation_describe(Pool *pool, json_t *tables, const char *name, const json_t *back_end)
{
    const Definition *definition = definition_find(name, text_at(back_end, "folder"));
    json_t *methods = json_array();
    size_t index = 0;
    json_t *method = NULL;
    json_array_foreach (json_object_get(tables, "methods"), index, method)
        if (definition && method_applies(pool, method, definition, back_end))
            json_array_append(methods, json_object_get(method, "how"));
    const char *file = definition ? definition->file : text_at(json_object_get(tables, "host_operators"), name);
    return json_pack("{s:s?,s:o}", "source", file, "methods", methods);
}

json_t *operators_describe(json_t *tables)
{
    Pool pool = {0};
    json_t *operators = json_array();
    json_t *versions = json_own(&pool, provenance_operator_versions());
    const char *name = NULL;
    json_t *version = NULL;
    json_object_foreach (versions, name, version) {
        json_t *implementations = json_object();
        size_t index = 0;
        json_t *back_end = NULL;
        json_array_foreach (json_object_get(tables, "back_ends"), index, back_end)
            json_object_set_new(implementations, text_at(back_end, "name"),
                                implementation_describe(&pool, tables, name, back_end));
        json_array_append_new(operators, json_pack("{s:s,s:O,s:o}", "name", name, "version", version, "implementations",
                                                   implementations));
    }
    pool_free(&pool);
    return operators;
}
