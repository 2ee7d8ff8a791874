/* A few training steps on some layout. Every rank of the world gets their results, also those outside the layout. */
#pragma once

#include "tests/ranks/check.h"
#include "tests/support/model_fixture.h"

enum { STEPS = 3 };

typedef struct {
    StepResult steps[STEPS];
    double eval_loss; /* on the last step's batch, after that step */
} ShortRun;

/* Trains the steps in `range`. It resumes from the checkpoint `from` and saves to `to`, unless those are NULL. */
void short_run_train(const World *world, TestProblem problem, TestLayout layout, Range range, const char *from,
                     const char *to, ShortRun *run);

/* Trains all the steps. */
ShortRun short_run_of(const World *world, TestProblem problem, TestLayout layout);

/* Trains them on one rank with the reference kernels, which define the result. */
ShortRun short_run_reference(const World *world, TestProblem problem);

/* Checks that two runs agree bit for bit. The problem and the layout are for the message. */
void short_run_check_equal(const ShortRun *found, const ShortRun *expected, TestProblem problem, TestLayout layout);

/* Trains all the steps on each layout, and checks each run against `expected`. */
void short_run_check_layouts(const World *world, const ShortRun *expected, TestProblem problem,
                             const TestLayout *layouts, int count);
