/* How two jobs' settings and surroundings differ, key by key, and which of the differences can change a result. */
#pragma once

#include "launch/audit/dossier/dossier.h"

#define RECIPE_FACTS "recipe"

typedef struct {
    const char *key; /* such as "recipe.curriculum[0].steps" */
    json_t *a, *b;   /* NULL where it is absent */
    bool matters;
} Difference;

typedef struct {
    Difference *items;
    int count;
} Differences;

/* A job's recipe under RECIPE_FACTS, in a form that does not depend on how it was written, and the manifest's facts
 * beside it. `saved` is whole, or NULL. The pool owns the result. */
json_t *facts_describe(Pool *pool, const Job *job, const Saved *saved);

/* The parts of a run's lock that no manifest repeats, as a new object. */
json_t *build_describe(const json_t *lock);

/* Between two descriptions. */
Differences differences_find(Pool *pool, json_t *a, json_t *b);

/* 1 and 1.0 agree, and so do null and nothing. */
bool values_agree(const json_t *a, const json_t *b);

/* As JSON, and cut short if it is long; "absent" for NULL. */
const char *value_text(Pool *pool, const json_t *value);
