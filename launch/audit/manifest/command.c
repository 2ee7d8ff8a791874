/* minx-audit manifest: lists the operators, the dependencies and the borrowed algorithms. */
#include "launch/audit/commands.h"

#include "core/config/json.h"
#include "core/config/yaml.h"
#include "launch/audit/manifest/operators.h"
#include "launch/audit/manifest/print.h"
#include "launch/audit/manifest/tables.h"
#include "models/lock/libraries.h"
#include "models/weights/checkpoint/provenance.h"

/* A library that is linked has the revision that is loaded now. */
static void revisions_fill(Pool *pool, json_t *dependencies)
{
    json_t *libraries = json_own(pool, host_library_versions());
    size_t index = 0;
    json_t *row = NULL;
    json_array_foreach (dependencies, index, row) {
        json_t *version = json_object_get(libraries, json_string_value(json_object_get(row, "name")));
        if (version)
            json_object_set(row, "revision", version);
    }
}

static bool manifest_run(const Session *session, const void *settings, Error *error)
{
    Pool *pool = session->pool;
    Node *root = NULL;
    ASSERT(yaml_parse_argument(pool, manifest_yaml, "manifest.yaml", &root, error));
    json_t *tables = json_own(pool, json_from_node(root));
    json_t *manifest = json_own(pool, json_pack("{s:o,s:s,s:o}", "source", provenance_source(), "licence", "Apache-2.0",
                                                "operators", operators_describe(tables)));
    revisions_fill(pool, json_object_get(tables, "dependencies"));
    const char *const shown[] = {"back_ends", "dependencies", "bundled", "algorithms", "licences"};
    for (int i = 0; i < COUNT_OF(shown); i++)
        json_object_set(manifest, shown[i], json_object_get(tables, shown[i]));
    if (session->json)
        session_print_json(session, json_incref(manifest));
    else
        manifest_print(session, manifest);
    return true;
}

const Program manifest_command = {
    .name = "manifest",
    .usage = "[OPTION]...",
    .summary = "Lists the operators, the dependencies and the borrowed algorithms.\n"
               "An operator has its version and its implementation in each backend. The others have their source, "
               "revision\nand licence, and how MINX differs.",
    .examples = "  minx-audit manifest\n"
                "  minx-audit manifest --json | jq '.operators[] | select(.name == \"matmul\")'\n",
    .run = manifest_run,
};
