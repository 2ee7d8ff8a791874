#include "tests/ranks/course.h"

#include <math.h>

#include "core/json.h"
#include "parallel/checkpoint.h"

void course_run(const World *world, Problem problem, Layout layout, Range range, const char *from, const char *to,
                Course *course)
{
    Pool pool = {0};
    Error error;
    Checkpoint checkpoint;
    Rig *rig = rig_open(&pool, world, problem, layout);
    if (rig && from) {
        TrainState *state = &rig->state;
        state->weights->settle(state->weights);
        CHECK(checkpoint_open(&pool, from, &checkpoint, &error) &&
                  checkpoint_load(&rig->world, state->backend, &checkpoint, state->held, &error),
              "%s", error.message);
        state_publish(state);
        state->updates = range.first;
    }
    for (int64_t step = range.first; rig && step < range_end(range); step++) {
        rig_fill_batch(rig, step);
        course->steps[step] = rig_train(rig);
        CHECK(!course->steps[step].diverged, "at %s", course->steps[step].diverged);
    }
    if (rig)
        course->evaluated = step_evaluate(&rig->state, &rig->executor, &rig->batch);
    if (rig && to)
        CHECK(checkpoint_save(&rig->world, rig->state.backend, rig->state.owned, (Assets){0},
                              json_own(&pool, json_object()), to, &error),
              "%s", error.message);
    pool_free(&pool);
    world_broadcast(world, 0, course, sizeof *course);
}

Course course_of(const World *world, Problem problem, Layout layout)
{
    Course course = {0};
    course_run(world, problem, layout, (Range){0, STEPS}, NULL, NULL, &course);
    return course;
}

Course course_expected(const World *world, Problem problem)
{
    Course course = course_of(world, problem, (Layout){.backend = TEST_REFERENCE});
    for (int step = 0; step < STEPS; step++)
        CHECK(course.steps[step].gradient_norm > 0.01 && isfinite(course.steps[step].loss), "clipping should bite");
    CHECK(course.steps[0].fingerprint != course.steps[1].fingerprint, "training should change the state");
    CHECK(course.evaluated < course.steps[STEPS - 1].loss, "a step should lower its own batch's loss");
    return course;
}

void course_check(const Course *found, const Course *expected, Problem problem, Layout layout)
{
    Pool pool = {0};
    const char *name = pool_format(&pool, "seed %d, %s", (int)problem.seed, layout_describe(&pool, layout));
    for (int step = 0; step < STEPS; step++) {
        StepResult a = found->steps[step];
        StepResult b = expected->steps[step];
        CHECK(a.loss == b.loss, "step %d, %s: %a against %a", step, name, a.loss, b.loss);
        CHECK(a.gradient_norm == b.gradient_norm, "step %d, %s: %a against %a", step, name, a.gradient_norm,
              b.gradient_norm);
        CHECK(a.fingerprint == b.fingerprint, "step %d, %s", step, name);
    }
    CHECK(found->evaluated == expected->evaluated, "%s", name);
    pool_free(&pool);
}
