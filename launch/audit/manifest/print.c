#include "launch/audit/manifest/print.h"

#include <string.h>

static void value_print(const Session *session, const json_t *value)
{
    size_t index = 0;
    json_t *item = NULL;
    json_array_foreach (value, index, item)
        session_print(session, "%s%s", index ? ", " : "", json_string_value(item));
    if (!json_is_array(value))
        session_print(session, "%s", json_is_string(value) ? json_string_value(value) : "unknown");
}

static void rows_print(const Session *session, const char *title, json_t *rows)
{
    size_t index = 0;
    json_t *row = NULL;
    session_print(session, "\n%s\n", title);
    json_array_foreach (rows, index, row) {
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach (row, key, value) {
            if (strcmp(key, "name") == 0)
                session_print(session, "  ");
            else
                session_print(session, "    %-10s", key);
            value_print(session, value);
            session_print(session, "\n");
        }
    }
}

/* Neighbouring backends with the same implementation share a line. */
static void implementations_print(const Session *session, json_t *implementations)
{
    const char *names = "";
    for (void *at = json_object_iter(implementations), *next; at; at = next) {
        json_t *implementation = json_object_iter_value(at);
        next = json_object_iter_next(implementations, at);
        names = pool_format(session->pool, "%s%s%s", names, names[0] ? ", " : "", json_object_iter_key(at));
        if (next && json_equal(implementation, json_object_iter_value(next)))
            continue;
        session_print(session, "    %-22s ", names);
        value_print(session, json_object_get(implementation, "source"));
        size_t index = 0;
        json_t *method = NULL;
        json_array_foreach (json_object_get(implementation, "methods"), index, method)
            session_print(session, "; %s", json_string_value(method));
        session_print(session, "\n");
        names = "";
    }
}

void manifest_print(const Session *session, json_t *manifest)
{
    size_t index = 0;
    json_t *row = NULL;
    session_print(session, "Operators\n");
    json_array_foreach (json_object_get(manifest, "operators"), index, row) {
        session_print(session, "  %s, version %lld\n", json_string_value(json_object_get(row, "name")),
                      json_integer_value(json_object_get(row, "version")));
        implementations_print(session, json_object_get(row, "implementations"));
    }
    rows_print(session, "Backends", json_object_get(manifest, "back_ends"));
    rows_print(session, "Dependencies", json_object_get(manifest, "dependencies"));
    rows_print(session, "Further libraries in the portable archive", json_object_get(manifest, "bundled"));
    rows_print(session, "Borrowed algorithms and formats", json_object_get(manifest, "algorithms"));
    rows_print(session, "Licences, beside MINX's Apache-2.0", json_object_get(manifest, "licences"));
}
