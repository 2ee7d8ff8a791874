/* Compares two jobs' recipes, data and environments key by key, and says which of the differences can change a
 * result. */
#pragma once

#include "launch/audit/run_reader/run_reader.h"

#define RECIPE_KEY "recipe"

typedef struct {
    const char *key; /* such as "recipe.curriculum[0].steps" */
    json_t *a, *b;   /* NULL on a side that lacks the key */
    bool changes_results;
} ConfigDifference;

typedef struct {
    ConfigDifference *items;
    int count;
} ConfigDiff;

/* Describes a job for config_diff_find: its recipe under RECIPE_KEY, in a form that does not depend on how it was
 * written, and beside that what the manifest records. `checkpoint` is a full one, or NULL. The pool owns the result. */
json_t *job_to_comparable_json(Pool *pool, const TrainJob *job, const RunCheckpoint *checkpoint);

/* Returns a new object with the sections of a run's lock that no manifest repeats. */
json_t *lock_build_json(const json_t *lock);

/* Lists the leaves in which two JSON documents differ. */
ConfigDiff config_diff_find(Pool *pool, json_t *a, json_t *b);

/* Compares two values, where 1 equals 1.0, and null equals an absent value. */
bool json_values_agree(const json_t *a, const json_t *b);

/* Returns a value as JSON, truncated if it is long, or "absent" for NULL. */
const char *json_value_text(Pool *pool, const json_t *value);
