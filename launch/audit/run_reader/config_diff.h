/* How two jobs' settings and surroundings differ, key by key, and which of the differences can change a result. */
#pragma once

#include "launch/audit/run_reader/run_reader.h"

#define RECIPE_KEY "recipe"

typedef struct {
    const char *key; /* such as "recipe.curriculum[0].steps" */
    json_t *a, *b;   /* NULL where it is absent */
    bool changes_results;
} ConfigDifference;

typedef struct {
    ConfigDifference *items;
    int count;
} ConfigDiff;

/* A job's recipe under RECIPE_KEY, in a form that does not depend on how it was written, and the manifest's facts
 * beside it. `saved` is whole, or NULL. The pool owns the result. */
json_t *job_to_comparable_json(Pool *pool, const TrainJob *job, const RunCheckpoint *saved);

/* The parts of a run's lock that no manifest repeats, as a new object. */
json_t *lock_build_json(const json_t *lock);

/* Between two descriptions. */
ConfigDiff config_diff_find(Pool *pool, json_t *a, json_t *b);

/* 1 and 1.0 agree, and so do null and nothing. */
bool json_values_agree(const json_t *a, const json_t *b);

/* As JSON, and cut short if it is long; "absent" for NULL. */
const char *json_value_text(Pool *pool, const json_t *value);
