/* Compares two locks section by section. */
#include "models/lock/drift.h"

#include <string.h>

#include "core/config/json.h"
#include "core/text.h"

typedef struct {
    Pool *pool;
    StringList lines;            /* one for each difference */
    StringList skipped_sections; /* sections of the lock file that do not apply here */
} Drift;

/* Values are shown as JSON, so that no character of a lock can act on a terminal. */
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

/* Returns the section of `here` that a section of the lock file is compared with, or NULL if it does not apply. A run
 * may start from a locked model, override its config, and give it the tokenizer that it lacks. */
static json_t *counterpart_find(const char *key, const json_t *locked, const json_t *here)
{
    if (subjects_match(locked, here))
        return json_object_get(here, key);
    if (strcmp(key, "config") == 0 || json_is_null(json_object_get(locked, key)))
        return NULL;
    return json_object_get(here, strcmp(key, "weights") == 0 ? "starting_weights" : key);
}

/* Compares only the libraries that both have loaded, since the device and the layout are free to change. */
static void gpu_libraries_compare(Drift *drift, json_t *locked, json_t *here)
{
    const char *name = NULL;
    json_t *version = NULL;
    json_object_foreach (here, name, version)
        if (json_object_get(locked, name))
            values_compare(drift, pool_format(drift->pool, "gpu_libraries.%s", name), json_object_get(locked, name),
                           version);
}

/* Training samples no tokens, so a run ignores the version of the sampling kernel. */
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
    json_t *section = NULL;
    json_object_foreach (locked, key, section) {
        json_t *counterpart = counterpart_find(key, locked, here);
        if (strcmp(key, "format_version") == 0 || strcmp(key, "subject") == 0 || strcmp(key, "first_step") == 0)
            continue;
        if (strcmp(key, "gpu_libraries") == 0)
            gpu_libraries_compare(&drift, section, counterpart);
        else if (strcmp(key, "operator_versions") == 0)
            values_compare(&drift, key, operators_in_use(pool, section, here),
                           operators_in_use(pool, counterpart, here));
        else if (counterpart)
            values_compare(&drift, key, section, counterpart);
        else
            POOL_APPEND(pool, drift.skipped_sections.items, drift.skipped_sections.count, key_text(pool, key));
    }
    /* Only a vision model or an adapter has these sections, so lock_read cannot require them. */
    json_t *processor = json_object_get(here, "image_processor");
    if (processor && json_object_get(locked, "config") && !json_object_get(locked, "image_processor"))
        values_compare(&drift, "image_processor", NULL, processor);
    /* A run that begins a new adapter on a locked model has had its base compared as its starting weights. */
    json_t *base = json_object_get(here, "base");
    if (base && subjects_match(locked, here) && !json_object_get(locked, "base"))
        values_compare(&drift, "base", NULL, base);
    return drift;
}

StringList lock_drift_list(Pool *pool, json_t *locked, json_t *here)
{
    return drift_find(pool, locked, here).lines;
}

bool lock_drift_check(LockContext context, const char *path, json_t *locked, json_t *here, Error *error)
{
    const World *world = context.world;
    Drift drift = drift_find(context.pool, locked, here);
    if (drift.skipped_sections.count)
        log_notice(context.log, "%s locks a %s, so nothing here is checked against its %s", path,
                   json_string_value(json_object_get(locked, "subject")),
                   string_list_format(context.pool, drift.skipped_sections));

    /* An error is too short for the list, so the first rank that has differences logs them. */
    int count = drift.lines.count;
    int64_t reporting_rank = world_min(world, count ? world->rank : world->size);
    Log *log = world->rank == 0 ? context.log : &(Log){.program = context.log->program, .enabled = true};
    for (int i = 0; world->rank == reporting_rank && i < count; i++)
        log_notice(log, "%s", drift.lines.items[i]);

    const char *where = world->rank ? pool_format(context.pool, " on rank %d", world->rank) : "";
    bool same = !count || FAIL_INPUT(error, "%d %s from %s%s; restore what was locked, or go without --locked", count,
                                     count == 1 ? "value differs" : "values differ", path, where);
    return world_all_ok(world, same, error);
}
