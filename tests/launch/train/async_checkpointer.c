/* Async checkpoint saves, with kills and full disks in the middle of them from tests/support/faulty_disk.c. */
#include <signal.h>
#include <stdlib.h>

#include "core/math/random.h"
#include "tests/launch/support/shell.h"

SHELL_SUITE(async_checkpointer);

/* Ranks that outlive a killed one get no second of grace. */
#define MPIRUN "mpirun --mca odls_base_sigkill_timeout 0 "
#define TRAIN "minx-train recipe.yaml --threads 1 --set curriculum.1.steps=40 --set 'checkpoint={every: 10, keep: 1}' "

/* Resumes the run and trains it to the end, where every step must be as in a run that was never disturbed. */
static ShellRun expect_recovery(void)
{
    ShellRun run = shell_ok(TRAIN);
    if (!path_exists("unbroken"))
        shell_ok(TRAIN "--set output=unbroken --set checkpoint.every=0");
    cr_expect(json_equal(run_metrics("run"), run_metrics("unbroken")));
    cr_expect_null(strstr(run.err, "warning"), "%s", run.err);
    return run;
}

Test(async_checkpointer, training_goes_on_while_one_rank_writes_and_a_signal_waits_for_it)
{
    ShellRun run =
        shell_start("exec " MPIRUN "-n 2 " ON_FAULTY_DISK "DISK_HOLD='*10.partial/rank-00001.h5' "
                    "sh -c 'echo $$ >rank-$OMPI_COMM_WORLD_RANK; exec \"$@\"' - " TRAIN "--set checkpoint.keep=2");
    file_wait("held");
    steps_wait("run", 20);
    cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000006 step-00000010.partial");
    cr_expect(path_is_absent("run/checkpoints/step-00000010.partial/manifest.json"));
    shell_ok("kill -USR1 $(cat rank-1) && touch released");
    shell_finish(&run);
    expect_exit(run, 75, "stopped by a signal and saved");
    EXPECT_CONTAINS(run.err, pool_format(test_pool(), "step-%08zu;", json_array_size(run_metrics("run"))));
    cr_expect_null(strstr(folder_listing("run/checkpoints"), "partial"));
    EXPECT_CONTAINS(expect_recovery().err, "resuming after step 2");
}

Test(async_checkpointer, nothing_is_pruned_before_the_next_checkpoint_is_whole)
{
    ShellRun run = shell_start("exec " ON_FAULTY_DISK "DISK_HOLD='*20.partial/manifest*' " TRAIN);
    file_wait("held");
    steps_wait("run", 30);
    cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000006 step-00000010 step-00000020.partial");
    kill(run.process, SIGKILL);
    shell_finish(&run);
    EXPECT_CONTAINS(expect_recovery().err, "resuming after step 10");
}

Test(async_checkpointer, a_full_disk_in_the_background_ends_the_job_and_keeps_the_last_checkpoint)
{
    static const char *const files[] = {"rank-00001.h5", "manifest.json.partial"};
    for (int i = 0; i < COUNT_OF(files); i++) {
        ShellRun run = shell_run(MPIRUN "-n 2 " ON_FAULTY_DISK "DISK_FULL='*20.partial/%s' " TRAIN, files[i]);
        expect_exit(run, 1, "step 20 was not saved: ");
        expect_exit(run, 1, "No space left on device");
        expect_exit(run, 1, "the last whole checkpoint is run/checkpoints/step-00000010");
        EXPECT_CONTAINS(run.err, files[i]);
        cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000006 step-00000010");
    }
    expect_recovery();
}

Test(async_checkpointer, a_rank_that_stalls_in_a_save_is_named)
{
    ShellRun run =
        shell_start("exec " MPIRUN "-n 3 " ON_FAULTY_DISK "DISK_HOLD='*10.partial/rank-00002.h5' " TRAIN "--timeout 8");
    shell_finish(&run);
    expect_exit(run, 1, ": rank 2 seems to have stalled: ");
}

Test(async_checkpointer, without_host_memory_for_a_copy_saves_block_and_the_files_are_the_same)
{
    const char *options = "--set 'parallel={micro_batch: 1, recompute: none}' --set checkpoint.keep=9 "
                          "--set curriculum.1.sequence_length=41";
    long long needed = INTEGER_AT(json_parse_or_fail(shell_ok(TRAIN "%s --dry-run --json", options).out), "peak_bytes");
    expect_exit(shell_run(TRAIN "%s --memory %lld", options, needed), 0,
                "training waits while checkpoints are written");
    cr_expect_null(strstr(shell_ok(TRAIN "%s --set output=roomy", options).err, "training waits"));
    cr_expect_str_eq(folder_listing("run/checkpoints"), folder_listing("roomy/checkpoints"));
    shell_ok("cd run && for file in checkpoints/*/*.h5; do cmp $file ../roomy/$file || exit; done");
}

static bool a_save_was_cut_short(void)
{
    return path_exists("run/checkpoints") && strstr(folder_listing("run/checkpoints"), ".partial");
}

/* The steps from 21 hold an async save, a blocking one, and a pruning after each. */
Test(async_checkpointer, a_kill_before_any_change_to_the_disk_loses_nothing)
{
    const char *train = TRAIN "--set curriculum.1.steps=26";
    shell_ok("%s --set output=unbroken && %s --stop-after 21 && mv run before", train, train);
    int kills = 0;
    int kills_inside_saves = 0;
    for (;;) {
        shell_ok("rm -rf run && cp -r before run");
        bool survived = shell_run(ON_FAULTY_DISK "DISK_KILL_AT=%d %s", kills + 1, train).status == 0;
        if (survived)
            break;
        kills++;
        cr_assert_lt(kills, 100);
        if (a_save_was_cut_short())
            kills_inside_saves++;
        ShellRun run = shell_ok("%s", train);
        cr_expect(json_equal(run_metrics("run"), run_metrics("unbroken")), "after call %d", kills);
        cr_expect_null(strstr(run.err, "warning"), "%s", run.err);
    }
    cr_expect_geq(kills_inside_saves, 10);
}

/* The long form is tests/faults/run.sh. */
Test(async_checkpointer, kills_at_random_calls_and_resumes_on_random_layouts_change_nothing)
{
    static const struct {
        int ranks;
        const char *layout;
    } layouts[] = {{1, "recompute: full"}, {2, "tensor: 2"},   {3, "pipeline: 3"},
                   {2, "context: 2"},      {3, "shard: full"}, {4, "tensor: 2, pipeline: 2"}};
    uint64_t key = random_key(1, "kills");
    int kills_inside_saves = 0;
    for (uint64_t round = 0; round < 6; round++) {
        int choice = (int)random_permute(key, COUNT_OF(layouts), round);
        int victim = round % 2 ? layouts[choice].ranks - 1 : 0;
        /* Rank 0 makes about a dozen calls for each save, and the others one. */
        int call = 1 + (int)(random_bits(key, round) % (victim ? 3 : 30));
        ShellRun run = shell_run(MPIRUN "-n %d " ON_FAULTY_DISK "DISK_KILL_RANK=%d DISK_KILL_AT=%d " TRAIN
                                        "--set checkpoint.every=2 --set 'parallel={%s}'",
                                 layouts[choice].ranks, victim, call, layouts[choice].layout);
        cr_assert_eq(run.status, 128 + SIGKILL, "%s: %s", run.command, run.err);
        if (a_save_was_cut_short())
            kills_inside_saves++;
    }
    cr_expect_geq(kills_inside_saves, 3);
    EXPECT_CONTAINS(expect_recovery().err, "resuming after step");
}
