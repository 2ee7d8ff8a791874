/* A few steps of training on some layout, as every rank of the world comes to know them. */
#pragma once

#include "tests/ranks/check.h"
#include "tests/support/rig.h"

enum { STEPS = 3 };

typedef struct {
    StepResult steps[STEPS];
    double evaluated;
} Course;

/* Trains the steps in `range`, from and to the given checkpoints if any. */
void course_run(const World *world, Problem problem, Layout layout, Range range, const char *from, const char *to,
                Course *course);

Course course_of(const World *world, Problem problem, Layout layout);

/* One rank, on the kernels that define the result. */
Course course_expected(const World *world, Problem problem);

/* To the bit. */
void course_check(const Course *found, const Course *expected, Problem problem, Layout layout);
