/* Trains the tests' model fixture for a few steps, and compares such runs. */
#include "tests/ranks/short_run.h"

#include <math.h>

#include "core/config/json.h"
#include "parallel/checkpoint/checkpoint.h"

void short_run_train(const World *world, TestProblem problem, TestLayout layout, Range range, const char *from,
                     const char *to, ShortRun *run)
{
    Pool pool = {0};
    Error error;
    Checkpoint checkpoint;
    ModelFixture *fixture = model_fixture_open(&pool, world, problem, layout);
    if (fixture && from) {
        TrainState *state = &fixture->state;
        state->store->wait(state->store);
        CHECK(checkpoint_open(&pool, from, &checkpoint, &error) &&
                  checkpoint_load(&fixture->world, state->backend, &checkpoint, state->local_slices, &error),
              "%s", error.message);
        train_state_publish_weights(state);
        state->optimizer_steps = range.first;
    }
    for (int64_t step = range.first; fixture && step < range_end(range); step++) {
        model_fixture_fill_batch(fixture, step);
        run->steps[step] = model_fixture_train(fixture);
        CHECK(!run->steps[step].diverged_tensor, "at %s", run->steps[step].diverged_tensor);
    }
    if (fixture)
        run->eval_loss = eval_step(&fixture->state, &fixture->executor, &fixture->batch);
    if (fixture && to)
        CHECK(checkpoint_save(&fixture->world, fixture->state.backend, fixture->state.owned_slices,
                              (CheckpointAssets){0}, json_own(&pool, json_object()), to, &error),
              "%s", error.message);
    pool_free(&pool);
    world_broadcast(world, 0, run, sizeof *run);
}

ShortRun short_run_of(const World *world, TestProblem problem, TestLayout layout)
{
    ShortRun run = {0};
    short_run_train(world, problem, layout, (Range){0, STEPS}, NULL, NULL, &run);
    return run;
}

ShortRun short_run_reference(const World *world, TestProblem problem)
{
    ShortRun run = short_run_of(world, problem, (TestLayout){.backend = TEST_REFERENCE});
    for (int step = 0; step < STEPS; step++)
        CHECK(run.steps[step].grad_norm > 0.01 && isfinite(run.steps[step].loss), "gradient clipping should apply");
    CHECK(run.steps[0].fingerprint != run.steps[1].fingerprint, "training should change the state");
    CHECK(run.eval_loss < run.steps[STEPS - 1].loss, "a step should lower its own batch's loss");
    return run;
}

void short_run_check_equal(const ShortRun *found, const ShortRun *expected, TestProblem problem, TestLayout layout)
{
    Pool pool = {0};
    const char *name = pool_format(&pool, "seed %d, %s", (int)problem.seed, layout_describe(&pool, layout));
    for (int step = 0; step < STEPS; step++) {
        StepResult a = found->steps[step];
        StepResult b = expected->steps[step];
        CHECK(a.loss == b.loss, "step %d, %s: %a against %a", step, name, a.loss, b.loss);
        CHECK(a.grad_norm == b.grad_norm, "step %d, %s: %a against %a", step, name, a.grad_norm, b.grad_norm);
        CHECK(a.fingerprint == b.fingerprint, "step %d, %s", step, name);
    }
    CHECK(found->eval_loss == expected->eval_loss, "%s", name);
    pool_free(&pool);
}

void short_run_check_layouts(const World *world, const ShortRun *expected, TestProblem problem,
                             const TestLayout *layouts, int count)
{
    for (int i = 0; i < count; i++) {
        ShortRun found = short_run_of(world, problem, layouts[i]);
        short_run_check_equal(&found, expected, problem, layouts[i]);
    }
}
