/* A trained run for minx-audit to check, and helpers for the edits that it must catch. */
#pragma once

#include "core/math/rng.h"
#include "tests/launch/support/shell.h"

#define TRAIN "minx-train recipe.yaml "
#define STEP_4 "run/checkpoints/step-00000004"
#define STEP_6 "run/checkpoints/step-00000006"
#define STEP_10 "run/checkpoints/step-00000010"

/* Calls shell_enter, and trains "run", with checkpoints at steps 4, 6, 8 and 10. */
void audit_fixture_enter(void);
#define AUDIT_SUITE(name) TestSuite(name, .init = audit_fixture_enter, .fini = suite_leave, .timeout = 600)

/* Returns the result of `minx-audit ARGUMENTS --json`, which must exit with `status`. */
json_t *audit_json(int status, const char *arguments);

void bit_flip(const char *path, int64_t bit);

/* Sets a key in one step's line of the metrics. It takes the value's reference, and NULL removes the key. */
void line_edit(const char *run, int64_t step, const char *key, json_t *value);

/* Writes a manifest, and restores its digest of itself, as a forger would. */
void manifest_rewrite(const char *checkpoint, json_t *manifest);

/* Sets or removes the key at a dotted path in a manifest, and rewrites it. */
void manifest_edit(const char *checkpoint, const char *path, json_t *value);

/* Returns the first item of a list that has this text under `key`, or NULL. */
json_t *json_find_item(const json_t *list, const char *key, const char *text);

/* Returns a text that changes with any name, time or byte in a folder. */
const char *folder_state(const char *folder);

/* Returns how many random cases to try: MINX_TEST_DRAWS if that is set, or else `usual`. */
int64_t random_case_count(int64_t usual);

/* Returns a new value with the smallest change that its type allows. */
json_t *value_nudge(Rng *rng, const json_t *value);

/* Returns one of a verdict's lists, such as `not_checked`, as a single text. */
const char *coverage_text(json_t *result, const char *key);
