#include "launch/audit/manifest/operators.h"

#include <string.h>

#include "core/config/json.h"
#include "kernels/ops.h"
#include "models/weights/checkpoint/provenance.h"

static const char *text_at(const json_t *row, const char *key)
{
    return json_string_value(json_object_get(row, key));
}

static bool list_contains(const json_t *list, const char *name)
{
    size_t index = 0;
    json_t *item = NULL;
    json_array_foreach (list, index, item)
        if (strcmp(json_string_value(item), name) == 0)
            return true;
    return false;
}

/* Returns the file in which a backend defines an operator. An operator that is no kernel has one file for all. */
static const char *source_find(Pool *pool, const json_t *tables, const char *name, const json_t *backend)
{
    const char *folder = text_at(backend, "folder");
    const char *extension = strcmp(folder, "kernels/cuda/") == 0 ? "cu" : "c";
    for (KernelId id = 0; id < KERNEL_COUNT; id++)
        if (strcmp(kernel_infos[id].operator_name, name) == 0)
            return pool_format(pool, "%s%s.%s", folder, kernel_infos[id].file, extension);
    return text_at(json_object_get(tables, "host_operators"), name);
}

static json_t *implementation_describe(Pool *pool, json_t *tables, const char *name, const json_t *backend)
{
    json_t *methods = json_array();
    size_t index = 0;
    json_t *method = NULL;
    json_array_foreach (json_object_get(tables, "methods"), index, method) {
        if (list_contains(json_object_get(method, "operators"), name) &&
            list_contains(json_object_get(method, "back_ends"), text_at(backend, "name")))
            json_array_append(methods, json_object_get(method, "how"));
    }
    return json_pack("{s:s?,s:o}", "source", source_find(pool, tables, name, backend), "methods", methods);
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
        json_t *backend = NULL;
        json_array_foreach (json_object_get(tables, "back_ends"), index, backend)
            json_object_set_new(implementations, text_at(backend, "name"),
                                implementation_describe(&pool, tables, name, backend));
        json_array_append_new(operators, json_pack("{s:s,s:O,s:o}", "name", name, "version", version, "implementations",
                                                   implementations));
    }
    pool_free(&pool);
    return operators;
}
