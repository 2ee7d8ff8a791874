/* A few steps of training on some layout, as every rank of the world comes to know them. */
#pragma once

#include "tests/ranks/check.h"
#include "tests/support/model_fixture.h"

enum { STEPS = 3 };

typedef struct {
    StepResult steps[STEPS];
    double eval_loss;
} ShortRun;

/* Trains the steps in `range`, from and to the given checkpoints if any. */
void short_run_train(const World *world, TestProblem problem, TestLayout layout, Range range, const char *from,
                     const char *to, ShortRun *course);

ShortRun short_run_of(const World *world, TestProblem problem, TestLayout layout);

/* One rank, on the kernels that define the result. */
ShortRun short_run_reference(const World *world, TestProblem problem);

/* To the bit. */
void short_run_check_equal(const ShortRun *found, const ShortRun *expected, TestProblem problem, TestLayout layout);
