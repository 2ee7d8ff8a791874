/* A small GRPO recipe, for the tests of training and of audits. */
#pragma once

#include "tests/launch/support/audit_fixture.h"

#define GRPO "minx-train grpo.yaml "
#define OBJECTIVE "--set curriculum.0.objective."
#define WITH_COMMAND OBJECTIVE "'reward={command: [./score.sh]}' "

/* Calls shell_enter, and writes grpo.yaml, its prompts, and a score.sh that works. The recipe trains a random MoE for 4
 * steps of 3 groups of 4 samples into "run", and validates on 4 prompts after every second. */
void grpo_fixture_enter(void);
#define GRPO_SUITE(name) TestSuite(name, .init = grpo_fixture_enter, .fini = suite_leave, .timeout = 600)

/* Writes a score.sh that runs `fault` in place of its answer to the line with this number, or to none for 0. */
void score_script_write(int line, const char *fault);

/* Expects two runs to have the same metrics, fingerprints among them, and the same samples. */
void expect_same_runs(const char *a, const char *b);
