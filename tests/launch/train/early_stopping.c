/* `eval.patience` and RUN@best, on a run that overfits. */
#include <math.h>

#include "tests/launch/support/shell.h"

/* The training text has only two letters, so the loss on the held-out one falls at first and then rises. */
static void overfitting_enter(void)
{
    shell_enter();
    shell_ok("yes ab | head -c 2000 >few.txt && yes 'ab ba cab' | head -c 200 >held.txt");
}

TestSuite(early_stopping, .init = overfitting_enter, .fini = suite_leave, .timeout = 600);

#define TRAIN                                                                                                      \
    "minx-train recipe.yaml --set 'data.sources={few: {path: few.txt, validation: held.txt}}' --set eval.every=2 " \
    "--set 'curriculum=[{sequence_length: 16, batch_size: 4, steps: 60, learning_rate: 2e-2}]' "                   \
    "--set 'checkpoint={keep: 1}' "

static int lowest_step(const char *run)
{
    int best = 0;
    double lowest = INFINITY;
    size_t index = 0;
    json_t *line = NULL;
    json_t *lines = run_metrics(run);
    json_array_foreach (lines, index, line) {
        if (json_object_get(line, "val_loss") && NUMBER_AT(line, "val_loss") < lowest) {
            lowest = NUMBER_AT(line, "val_loss");
            best = (int)INTEGER_AT(line, "step");
        }
    }
    return best;
}

Test(early_stopping, a_run_ends_so_many_evaluations_after_its_best_and_keeps_that)
{
    json_t *result = json_parse_or_fail(shell_ok(TRAIN "--set eval.patience=3 --json").out);
    int best = lowest_step("run");
    cr_assert(best > 2 && best < 50, "the best is step %d", best);
    cr_expect_eq(INTEGER_AT(result, "step"), best + 6);
    cr_expect(json_is_true(json_at(result, "stopped_early")) && json_is_true(json_at(result, "finished")));
    shell_ok("minx-audit verify run && minx-audit diff run@best run/checkpoints/step-%08d", best);
    EXPECT_CONTAINS(shell_ok("minx-audit verify run@best/").out, pool_format(test_pool(), "step %d has", best));
    shell_ok("minx-convert run@best a --to hf && minx-convert run/checkpoints/step-%08d b --to hf && "
             "cmp a/model.safetensors b/model.safetensors",
             best);

    expect_exit(shell_run(TRAIN "--set eval.patience=3"), 0, "raise or remove eval.patience");
    cr_expect_eq(json_array_size(run_metrics("run")), (size_t)best + 6);
    shell_ok(TRAIN "--set eval.patience=4");
    cr_expect_eq(json_array_size(run_metrics("run")), (size_t)best + 8);

    /* The count goes on across a stop, and on other ranks. */
    shell_ok(TRAIN "--set eval.patience=4 --set output=again --stop-after %d", best + 3);
    shell_ok("mpirun -n 2 " TRAIN "--set eval.patience=4 --set output=again && minx-audit diff run again");
    cr_expect_eq(json_array_size(run_metrics("again")), (size_t)best + 8);
}

Test(early_stopping, the_best_checkpoint_can_be_forked_and_tuned)
{
    shell_ok(TRAIN "--set checkpoint.every=2");
    const char *step = pool_format(test_pool(), "step-%08d", lowest_step("run"));
    shell_ok(TRAIN "--set output=fork --fork run@best --stop-after %d", lowest_step("run") + 1);
    shell_ok("grep -q %s fork/recipe.resolved.yaml", step);
    shell_ok(TRAIN "--set output=tuned --set 'model={from: run@best}' --stop-after 1");
    shell_ok("grep -q %s tuned/recipe.resolved.yaml", step);

    /* Neither needs its parent once it has a checkpoint. */
    shell_ok("rm -r run && " TRAIN "--set output=fork --fork run@best && minx-audit verify fork");
    shell_ok(TRAIN "--set output=tuned --set 'model={from: run@best}' --stop-after 2");
}

Test(early_stopping, a_better_step_without_a_checkpoint_is_named)
{
    shell_ok(TRAIN);
    expect_exit(shell_run("minx-generate run@best --prompt a --max-tokens 1"), 0,
                pool_format(test_pool(), "step %d had", lowest_step("run")));
}

Test(early_stopping, what_cannot_work_is_refused)
{
    expect_exit(shell_run(TRAIN "--set eval.patience=2 --set eval.every=0"), 2, "so needs eval.every");
    expect_exit(shell_run(TRAIN "--set eval.patience=2 --set data.sources.few.validation=null"), 2,
                "needs a validation loss");
    shell_ok(TRAIN "--set data.sources.few.validation=null --stop-after 2");
    expect_exit(shell_run("minx-generate run@best --prompt a"), 2, "has no val_loss");
}
