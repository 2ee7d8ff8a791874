#include "models/lock/drift.h"

#include <string.h>

#include "core/config/json.h"
#include "core/text.h"

typedef struct {
    Pool *pool;
    StringList lines;
    StringList left_out; /* parts of the lock that do not apply */
} Drift;

/* As JSON, so that no character of a lock acts on a terminal. */
static const char *value_text(Pool *pool, const json_t *value)
{
    return value ? json_format(pool, value, JSON_ENCODE_ANY) : "absent";
}

static const char *key_text(Pool *pool, const char *key)
{
    const char *quoted = value_text(pool, json_own(pool, json_string(key)));
    return pool_strndup(pool, quoted + 1, strlen(quoted) - 2);
}

static void values_compare(Drift *drift, const char *path, json_t *locked, json_t *here)
{
    Pool *pool = drift->pool;
    if (json_equal(locked, here))
        return;
    if (!json_is_object(locked) || !json_is_object(here)) {
        POOL_APPEND(pool, drift->lines.items, drift->lines.count,
                    pool_format(pool, "%s is %s in the lock and %s here", path, value_text(pool, locked),
                                value_text(pool, here)));
        return;
    }
    json_t *either = json_own(pool, json_copy(locked));
    json_object_update(either, here);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (either, key, value)
        values_compare(drift, pool_format(pool, "%s.%s", path, key_text(pool, key)), json_object_get(locked, key),
                       json_object_get(here, key));
}

static bool subjects_match(const json_t *locked, const json_t *here)
{
    return json_equal(json_object_get(locked, "subject"), json_object_get(here, "subject"));
}

/* What a part of the lock is compared with, or NULL. A run may start from a locked model, override its config, and give
 * it the tokenizer that it lacks. */
static json_t *counterpart_find(const char *key, const json_t *locked, const json_t *here)
{
    if (subjects_match(locked, here))
        return json_object_get(here, key);
    if (strcmp(key, "config") == 0 || json_is_null(json_object_get(locked, key)))
        return NULL;
    return json_object_get(here, strcmp(key, "weights") == 0 ? "starting_weights" : key);
}

/* The device and the layout are free to change, and with them the libraries that are loaded. */
static void gpu_libraries_compare(Drift *drift, json_t *locked, json_t *here)
{
    const char *name = NULL;
    json_t *version = NULL;
    json_object_foreach (here, name, version)
        if (json_object_get(locked, name))
            values_compare(drift, pool_format(drift->pool, "gpu_libraries.%s", name), json_object_get(locked, name),
                           version);
}

/* Training draws no tokens, so the kernel that does is nothing to a run. */
static json_t *operators_in_use(Pool *pool, json_t *operators, const json_t *here)
{
    if (strcmp(json_string_value(json_object_get(here, "subject")), lock_subject_names[LOCK_OF_RUN]) != 0)
        return operators;
    json_t *in_use = json_own(pool, json_copy(operators));
    json_object_del(in_use, "sample");
    return in_use;
}

static Drift drift_find(Pool *pool, json_t *locked, json_t *here)
{
    Drift drift = {pool};
    const char *key = NULL;
    json_t *part = NULL;
    json_object_foreach (locked, key, part) {
        json_t *counterpart = counterpart_find(key, locked, here);
        if (strcmp(key, "format_version") == 0 || strcmp(key, "subject") == 0 || strcmp(key, "first_step") == 0)
            continue;
        if (strcmp(key, "gpu_libraries") == 0)
            gpu_libraries_compare(&drift, part, counterpart);
        else if (strcmp(key, "operator_versions") == 0)
            values_compare(&drift, key, operators_in_use(pool, part, here), operators_in_use(pool, counterpart, here));
        else if (counterpart)
            values_compare(&drift, key, part, counterpart);
        else
            POOL_APPEND(pool, drift.left_out.items, drift.left_out.count, key_text(pool, key));
    }
    /* Only a model that reads images has this part, so reading a lock cannot require it. */
    json_t *processor = json_object_get(here, "image_processor");
    if (processor && json_object_get(locked, "config") && !json_object_get(locked, "image_processor"))
        values_compare(&drift, "image_processor", NULL, processor);
    return drift;
}

StringList lock_drift_list(Pool *pool, json_t *locked, json_t *here)
{
    return drift_find(pool, locked, here).lines;
}

bool lock_drift_check(LockContext site, const char *path, json_t *locked, json_t *here, Error *error)
{
    const World *world = site.world;
    Drift drift = drift_find(site.pool, locked, here);
    if (drift.left_out.count)
        log_notice(site.log, "%s locks a %s, so nothing here is checked against its %s", path,
                   json_string_value(json_object_get(locked, "subject")),
                   string_list_format(site.pool, drift.left_out));
    /* An error is too short for the list. */
    int64_t speaker = world_min(world, drift.lines.count ? world->rank : world->size);
    Log *log = world->rank == 0 ? site.log : &(Log){.program = site.log->program, .enabled = true};
    for (int i = 0; world->rank == speaker && i < drift.lines.count; i++)
        log_notice(log, "%s", drift.lines.items[i]);
    bool same =
        !drift.lines.count || FAIL_INPUT(error, "%d %s from %s%s; restore what was locked, or go without --locked",
                                         drift.lines.count, drift.lines.count == 1 ? "value differs" : "values differ",
                                         path, world->rank ? pool_format(site.pool, " on rank %d", world->rank) : "");
    return world_all_ok(world, same, error);
}
