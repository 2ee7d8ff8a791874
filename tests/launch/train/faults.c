/* Training under signals, killed and stalled ranks, full disks and divergence. */
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/launch/support/shell.h"

SHELL_SUITE(train_faults);

#define ENDLESS "recipe.yaml --set curriculum.1.steps=1e9 "

/* Each rank notes its process id in a file, such as "rank-0". */
static ShellRun ranks_start(int ranks, const char *options)
{
    ShellRun run = shell_start(pool_format(
        test_pool(), "exec mpirun -n %d sh -c 'echo $$ >rank-$OMPI_COMM_WORLD_RANK; exec minx-train " ENDLESS "%s'",
        ranks, options));
    file_wait("run/metrics.jsonl");
    return run;
}

static void rank_signal(int rank, int signal)
{
    pid_t process = (pid_t)strtol(text_get(pool_format(test_pool(), "rank-%d", rank)).bytes, NULL, 10);
    cr_assert(process > 1 && kill(process, signal) == 0);
}

/* Resumes the run for two steps, and compares with a run that was never disturbed. */
static ShellRun expect_recovery(void)
{
    int stop = (int)json_array_size(run_metrics("run")) + 2;
    ShellRun run = shell_ok("minx-train " ENDLESS "--stop-after %d", stop);
    shell_ok("rm -rf unbroken && minx-train " ENDLESS "--stop-after %d --set output=unbroken", stop);
    cr_expect(json_equal(run_metrics("run"), run_metrics("unbroken")));
    return run;
}

Test(train_faults, sigusr1_to_mpirun_saves_and_exits_75)
{
    ShellRun run = ranks_start(2, "");
    kill(run.process, SIGUSR1);
    shell_finish(&run);
    expect_exit(run, 75, "stopped by a signal and saved");
    EXPECT_CONTAINS(expect_recovery().err, "resuming after step");
}

Test(train_faults, sigterm_to_one_rank_saves_on_all)
{
    ShellRun run = ranks_start(2, "--set parallel.pipeline=2");
    rank_signal(1, SIGTERM);
    shell_finish(&run);
    expect_exit(run, 75, "stopped by a signal and saved");
    EXPECT_CONTAINS(expect_recovery().err, "resuming after step");
}

/* Without the SIGTERM that would follow, the job goes on. */
Test(train_faults, ranks_save_at_the_sigcont_with_which_mpirun_begins_to_end_them)
{
    ShellRun run = ranks_start(2, "--set checkpoint.keep=9");
    file_wait("run/checkpoints/step-00000006/manifest.json");
    kill(run.process, SIGCONT);
    shell_ok(
        "timeout 200 sh -c 'until [ $(ls run/checkpoints/*[0-9]/manifest.json | wc -l) -ge 2 ]; do sleep 0.01; done'");
    kill(run.process, SIGUSR1);
    shell_finish(&run);
    expect_exit(run, 75, "stopped by a signal and saved");
}

/* The save takes longer than mpirun itself would allow. The signal goes to the process group, as a terminal's does. */
Test(train_faults, the_archives_mpirun_lets_the_ranks_save_on_sigterm)
{
    ShellRun run = shell_start("exec setsid " PROGRAM_FOLDER
                               "/../libexec/mpirun-supervisor $(command -v mpirun) -n 2 " ON_FAULTY_DISK
                               "DISK_HOLD='*step-*[1-9][0-9]*.partial/rank-00001.h5' minx-train " ENDLESS);
    steps_wait("run", 10);
    kill(-run.process, SIGTERM);
    file_wait("held");
    shell_ok("sleep 2.5 && touch released");
    shell_finish(&run);
    expect_exit(run, 75, "stopped by a signal and saved");
    cr_expect(path_exists(pool_format(test_pool(), "run/checkpoints/step-%08zu", json_array_size(run_metrics("run")))));
}

/* The stand-in for the launcher passes on no signal that comes before its rank, as Open MPI's does. */
Test(train_faults, the_archives_mpirun_holds_a_sigterm_back_until_there_are_ranks)
{
    text_put("launcher", "trap '' USR1; echo >started; read -r line <proceed\n"
                         "trap 'exit 75' USR1; sleep 5 >/dev/null 2>&1 & wait\n");
    shell_ok("mkfifo proceed");
    ShellRun run = shell_start("exec " PROGRAM_FOLDER "/../libexec/mpirun-supervisor /bin/bash launcher");
    file_wait("started");
    kill(run.process, SIGTERM);
    shell_ok("sleep 0.3 && echo >proceed");
    shell_finish(&run);
    cr_expect_eq(run.status, 75);
}

/* Rank 0 is waiting when it is suspended, and goes on waiting for longer than the watchdog waits for answers. */
Test(train_faults, time_spent_suspended_is_no_stall)
{
    ShellRun run = ranks_start(2, "--timeout 7");
    rank_signal(1, SIGSTOP);
    usleep(300000);
    rank_signal(0, SIGSTOP);
    sleep(7);
    rank_signal(0, SIGCONT);
    sleep(4);
    rank_signal(1, SIGCONT);
    rank_signal(0, SIGUSR1);
    shell_finish(&run);
    expect_exit(run, 75, "stopped by a signal and saved");
}

Test(train_faults, a_rank_killed_among_saves_leaves_a_whole_checkpoint_and_no_lock)
{
    ShellRun run = ranks_start(2, "--set checkpoint.every=1");
    file_wait("run/checkpoints/step-00000006/manifest.json");
    expect_exit(shell_run("minx-train " ENDLESS), 2, "another job is using run");
    rank_signal(1, SIGKILL);
    shell_finish(&run);
    cr_expect_neq(run.status, 0);
    EXPECT_CONTAINS(expect_recovery().err, "resuming after step");
}

Test(train_faults, a_killed_save_is_cleared_away_and_a_folder_without_a_manifest_is_kept)
{
    shell_ok("minx-train " ENDLESS
             "--stop-after 3 && cd run/checkpoints && cp -r step-00000003 step-00000004.partial && "
             "mkdir step-00000002 step-00000005 && cp step-00000003/*.h5 step-00000005");
    ShellRun run = expect_recovery();
    EXPECT_CONTAINS(run.err, "ignoring run/checkpoints/step-00000004.partial");
    EXPECT_CONTAINS(run.err, "ignoring run/checkpoints/step-00000005, which has no manifest.json");
    EXPECT_CONTAINS(run.err, "resuming after step 3");
    cr_expect_str_eq(folder_listing("run/checkpoints"),
                     "step-00000002 step-00000003 step-00000005 step-00000005.old-1");
}

Test(train_faults, checkpoints_out_of_reach_cost_no_history)
{
    shell_ok("minx-train recipe.yaml && mv run/checkpoints saved && cp run/metrics.jsonl before && ln -s unmounted "
             "run/checkpoints");
    expect_exit(shell_run("minx-train recipe.yaml"), 2, "cannot list run/checkpoints");
    shell_ok("rm run/checkpoints && mkdir run/checkpoints && ln -s unmounted run/checkpoints/step-00000008");
    expect_exit(shell_run("minx-train recipe.yaml"), 2, "move this checkpoint away");
    shell_ok("rm run/checkpoints/* && cp -r saved/step-00000006 run/checkpoints/step-00000009");
    expect_exit(shell_run("minx-train recipe.yaml"), 2, "step-00000009 holds step 6");
    expect_exit(shell_run("rm -r run/checkpoints && minx-train recipe.yaml"), 0, "now in run/metrics.jsonl.old-1");
    shell_ok("cmp before run/metrics.jsonl.old-1");
}

Test(train_faults, ctrl_c_saves_and_exits_75)
{
    signal(SIGINT, SIG_DFL);
    ShellRun run = shell_start("exec minx-train " ENDLESS);
    file_wait("run/metrics.jsonl");
    kill(run.process, SIGINT);
    shell_finish(&run);
    expect_exit(run, 75, "stopped by a signal and saved");
    EXPECT_CONTAINS(expect_recovery().err, "resuming after step");
}

Test(train_faults, a_closed_pipe_does_not_end_training)
{
    signal(SIGPIPE, SIG_DFL);
    shell_ok("minx-train recipe.yaml 2>&1 | true");
    cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000006 step-00000010");
}

/* Most ranks wait for it only by way of others. */
Test(train_faults, a_stalled_rank_is_named_and_ends_the_job)
{
    ShellRun run = ranks_start(6, "--timeout 10 --set parallel.pipeline=3");
    rank_signal(5, SIGSTOP);
    shell_finish(&run);
    expect_exit(run, 1, ": rank 5 seems to have stalled: ");
}

/* A limit on the size of files fails writes as a full disk does. */
Test(train_faults, a_full_disk_keeps_the_last_checkpoint)
{
    shell_ok("minx-train " ENDLESS "--stop-after 3");
    expect_exit(shell_run("ulimit -f 40; minx-train " ENDLESS "--set checkpoint.keep=1"), 1,
                "rank-00000.h5: File too large");
    cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000003");
    EXPECT_CONTAINS(expect_recovery().err, "resuming after step 3");
}

Test(train_faults, a_damaged_checkpoint_with_none_before_it_is_refused_and_left_alone)
{
    shell_ok("minx-train recipe.yaml --stop-after 3 && truncate -s -1 run/checkpoints/*/*.h5 && cp -r run before");
    expect_exit(shell_run("mpirun -n 2 minx-train recipe.yaml"), 2, "rank-00000.h5 is damaged");
    shell_ok("diff -r run before");
}

Test(train_faults, five_diverged_steps_end_the_run_and_touch_nothing)
{
    ShellRun run = shell_run("mpirun -n 2 minx-train " ENDLESS
                             "--set curriculum.1.learning_rate.peak=1e30 --set 'checkpoint={every: 1, keep: 1}'");
    expect_exit(run, 1, "5 steps in a row diverged");
    json_t *metrics = run_metrics("run");
    size_t healthy = json_array_size(metrics) - 5;
    for (size_t i = healthy; i < json_array_size(metrics); i++) {
        json_t *line = json_array_get(metrics, i);
        cr_expect(json_is_null(json_at(line, "grad_norm")) && strstr(TEXT_AT(line, "diverged"), "model."));
        cr_expect_str_eq(TEXT_AT(line, "fingerprint"), TEXT_AT(json_array_get(metrics, healthy - 1), "fingerprint"));
    }
    cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000006 step-00000007");
}

/* Step 2 wrecks the weights. Its checkpoint must not replace step 1's, and a stage's end is saved all the same. */
Test(train_faults, a_wrecked_state_prunes_nothing)
{
    const char *stage = "{sequence_length: 16, batch_size: 2, learning_rate:";
    ShellRun run = shell_run("minx-train recipe.yaml --set 'checkpoint={every: 1, keep: 1}' --set 'curriculum=["
                             "%s {peak: 0, final: 1e30, warmup_steps: 1, decay: linear}, steps: 3}, %s 0, steps: 2}]'",
                             stage, stage);
    expect_exit(run, 1, "the run ends at step 5, which diverged");
    cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000001 step-00000002 step-00000003 step-00000005");
}

#define AT_LR(steps, lr)                                                                           \
    "minx-train recipe.yaml --set 'curriculum=[{sequence_length: 16, batch_size: 2, steps: " steps \
    ", learning_rate: " lr "}]'"

Test(train_faults, a_run_that_ends_on_a_diverged_step_fails_every_time_it_is_asked)
{
    for (int i = 0; i < 2; i++)
        expect_exit(shell_run(AT_LR("4", "1e30")), 1, "the run ends at step 4, which diverged");
}

/* Steps 1 and 2 have an lr of 0, so no step diverges, and only the last update wrecks the weights. */
Test(train_faults, a_run_whose_last_validation_loss_is_not_finite_fails_and_keeps_the_checkpoint_before)
{
    const char *train = "minx-train recipe.yaml --set 'checkpoint={every: 1, keep: 1}' --set eval.every=1 "
                        "--set 'curriculum=[{sequence_length: 16, batch_size: 2, steps: 3, "
                        "learning_rate: {peak: 0, final: 1e15, warmup_steps: 2, decay: linear}}]'";
    for (int ranks = 2; ranks > 0; ranks--)
        expect_exit(shell_run("mpirun -n %d %s", ranks, train), 1, "step 3, whose validation loss is not finite");
    cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000002 step-00000003");
}

Test(train_faults, weights_that_are_not_finite_are_never_saved)
{
    expect_exit(shell_run(AT_LR("1", "1e38")), 1, "holds values that are not finite");
    expect_exit(shell_run("mpirun -n 2 " AT_LR("4", "1e38")), 1, "step 4 was not saved");
    cr_expect_str_eq(folder_listing("run/checkpoints"), "");
}

Test(train_faults, weights_that_are_not_finite_are_never_converted)
{
    static const char *const targets[] = {"hf", "torch", "checkpoint", "container"};
    shell_ok("minx-train recipe.yaml --stop-after 1 && minx-convert run model --to hf");
    Text file = text_get("model/model.safetensors");
    memcpy(file.bytes + file.size - sizeof(float), &(float){INFINITY}, sizeof(float));
    bytes_put("model/model.safetensors", file.bytes, file.size);
    for (int i = 0; i < COUNT_OF(targets); i++) {
        expect_exit(shell_run("minx-convert model out --to %s", targets[i]), 1, "holds values that are not finite");
        cr_expect(path_is_absent("out"));
    }
}
