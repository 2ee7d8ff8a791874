/* Runs for minx-audit to look at, and the edits that it must catch. */
#pragma once

#include "core/math/rng.h"
#include "tests/launch/support/shell.h"

#define TRAIN "minx-train recipe.yaml "
#define STEP_4 "run/checkpoints/step-00000004"
#define STEP_6 "run/checkpoints/step-00000006"
#define STEP_10 "run/checkpoints/step-00000010"

/* As shell_enter, and trains "run", with checkpoints at steps 4, 6, 8 and 10. */
void audit_fixture_enter(void);
#define AUDIT_SUITE(name) TestSuite(name, .init = audit_fixture_enter, .fini = suite_leave, .timeout = 600)

/* The result of `minx-audit ARGUMENTS --json`, which must exit with `status`. */
json_t *audit_json(int status, const char *arguments);

void bit_flip(const char *path, int64_t bit);

/* Both take the value's reference, and with NULL remove the key. */
void line_edit(const char *run, int64_t step, const char *key, json_t *value);
/* As a forger would, these two also restore the manifest's digest of itself. */
void manifest_rewrite(const char *checkpoint, json_t *manifest);
void manifest_edit(const char *checkpoint, const char *path, json_t *value);

/* The first item of a list that has this text under `key`, or NULL. */
json_t *json_find_item(const json_t *list, const char *key, const char *text);

/* Of the names, times and bytes of all in a folder. */
const char *folder_state(const char *folder);

/* MINX_TEST_DRAWS, if that is set. */
int64_t random_case_count(int64_t usual);

/* A new value with the least change that its kind allows. */
json_t *value_nudge(Rng *rng, const json_t *value);

/* A list of a verdict's, such as `not_checked`, as one text. */
const char *coverage_text(json_t *result, const char *key);
