/* The lock on a run's output folder: a job has the folder to itself, and what it keeps there stays whole. */
#include <signal.h>

#include "tests/launch/support/shell.h"

SHELL_SUITE(output_lock);

#define ENDLESS \
    "minx-train recipe.yaml --threads 1 --set curriculum.1.steps=1e9 --set 'checkpoint={every: 2, keep: 1}' "
#define WITHOUT_FLOCK ON_FAULTY_DISK "DISK_LOCKS=none "
#define WITH_LOCAL_FLOCK ON_FAULTY_DISK "DISK_LOCKS=local "

/* Returns once the run in `folder` has trained so many more steps. */
static void more_steps_await(const char *folder, int steps)
{
    steps_wait(folder, steps_wait(folder, 1) + steps);
}

static ShellRun job_start(const char *prefix)
{
    ShellRun run = shell_start(pool_format(test_pool(), "exec %s" ENDLESS, prefix));
    more_steps_await("run", 8);
    return run;
}

static void job_stop(ShellRun *run, const char *message)
{
    kill(run->process, SIGUSR1);
    shell_finish(run);
    expect_exit(*run, 75, message);
}

static void expect_unbroken(const char *folder)
{
    json_t *metrics = run_metrics(folder);
    shell_ok("rm -rf unbroken && " ENDLESS "--set output=unbroken --set checkpoint.every=0 --stop-after %zu",
             json_array_size(metrics));
    cr_expect(json_equal(metrics, run_metrics("unbroken")));
    shell_ok("minx-audit verify %s", folder);
}

Test(output_lock, a_job_follows_its_folder_and_leaves_the_next_one_of_that_name_alone)
{
    ShellRun first = job_start("mpirun -n 2 ");
    shell_ok("mv run old && minx-train recipe.yaml --set 'checkpoint={every: 1, keep: 9}' && cp -r run before");
    more_steps_await("old", 10);
    job_stop(&first, "/old/checkpoints/step-");
    shell_ok("diff -r run before");
    expect_unbroken("old");
}

Test(output_lock, a_job_whose_folder_is_removed_ends_and_leaves_the_next_one_alone)
{
    ShellRun first = job_start("");
    kill(first.process, SIGSTOP);
    shell_ok("until rm -rf run; do :; done && minx-train recipe.yaml && cp -r run before");
    kill(first.process, SIGCONT);
    shell_finish(&first);
    cr_expect_eq(first.status, 1, "%s", first.err);
    cr_expect_null(strstr(first.err, "/proc/"), "%s", first.err);
    shell_ok("diff -r run before");
}

Test(output_lock, a_second_job_is_refused_where_there_is_no_flock)
{
    ShellRun first = job_start(WITHOUT_FLOCK);
    expect_exit(shell_run(WITHOUT_FLOCK ENDLESS), 2, "another job is using run (on ");
    job_stop(&first, "stopped by a signal");
    expect_unbroken("run");
}

Test(output_lock, a_job_on_another_host_keeps_the_folder_until_its_lease_expires)
{
    shell_ok(ENDLESS "--stop-after 2 && printf 'its-kernel\\nnode7\\n1\\n' >run/.minx-lease");
    ShellRun heartbeat = shell_start("while touch -c run/.minx-lease; do sleep 0.1; done");
    expect_exit(shell_run(WITH_LOCAL_FLOCK ENDLESS), 2, "another job is using run (on node7)");
    kill(heartbeat.process, SIGKILL);
    shell_finish(&heartbeat);
    ShellRun run = shell_run("sleep 0.2 && touch -d '24 seconds ago' run/.minx-lease && " ENDLESS "--stop-after 4");
    expect_exit(run, 0, "resuming after step 2");
    cr_expect(path_is_absent("run/.minx-lease"));
}

Test(output_lock, a_suspended_job_that_was_taken_for_dead_stops_and_changes_nothing)
{
    ShellRun first = job_start(WITHOUT_FLOCK);
    kill(first.process, SIGSTOP);
    shell_ok("sleep 0.2 && touch -d '1 hour ago' run/.minx-lease");
    ShellRun second = job_start(WITHOUT_FLOCK);
    kill(first.process, SIGCONT);
    shell_finish(&first);
    cr_expect_eq(first.status, 1, "%s", first.err);
    EXPECT_CONTAINS(first.err, "another job has taken over run");
    more_steps_await("run", 4);
    job_stop(&second, "stopped by a signal");
    expect_unbroken("run");
}

Test(output_lock, a_suspended_job_stops_even_if_the_one_that_took_over_has_ended)
{
    ShellRun first = shell_start("exec " WITHOUT_FLOCK ENDLESS "--set checkpoint.every=0");
    steps_wait("run", 2);
    kill(first.process, SIGSTOP);
    shell_ok("sleep 0.2 && touch -d '1 hour ago' run/.minx-lease && " WITHOUT_FLOCK ENDLESS
             "--stop-after 4 && cp -r run before");
    kill(first.process, SIGUSR1);
    kill(first.process, SIGCONT);
    shell_finish(&first);
    expect_exit(first, 1, "another job has taken over run");
    shell_ok("diff -r run/checkpoints before/checkpoints");
}

/* The shell stands for a job that was suspended just before it wrote a line. */
Test(output_lock, a_job_that_was_taken_for_dead_cannot_reach_the_metrics_through_its_descriptor)
{
    shell_ok(ENDLESS "--stop-after 2 && echo other-kernel >run/.minx-lease && touch -d '1 hour ago' run/.minx-lease");
    shell_ok("exec 3>>run/metrics.jsonl && " ENDLESS "--stop-after 4 && echo late >&3");
    expect_unbroken("run");
}

Test(output_lock, of_the_copies_that_srun_starts_without_pmi_one_trains_and_the_rest_say_why_not)
{
    ShellRun copies =
        shell_start("for i in 1 2 3 4; do (SLURM_STEP_NUM_TASKS=4 " WITHOUT_FLOCK "sh -c 'echo $$ >pid-'$i'; "
                    "exec \"$@\"' - " ENDLESS "; echo $? >>statuses; rm pid-$i) & done; wait");
    shell_ok("until [ \"$(cat statuses | wc -l)\" = 3 ] && [ -s run/metrics.jsonl ]; do sleep 0.05; done; "
             "kill -USR1 $(cat pid-*); true");
    shell_finish(&copies);
    cr_expect_str_eq(text_get("statuses").bytes, "2\n2\n2\n75\n");
    EXPECT_CONTAINS(copies.err, "srun has started copies that know nothing of each other");
    expect_unbroken("run");
}

Test(output_lock, the_metrics_stay_whole_whatever_is_done_to_them_during_the_run)
{
    static const char *const edits[] = {
        "sed -i s/nothing/new/ run/metrics.jsonl", "rm run/metrics.jsonl",
        "truncate -s 1000 run/metrics.jsonl",      "mv run/metrics.jsonl moved",
        "sed -i 1s/short/mine/ run/metrics.jsonl",
    };
    ShellRun run = job_start("");
    for (int i = 0; i < COUNT_OF(edits); i++) {
        shell_ok("%s", edits[i]);
        more_steps_await("run", 3);
    }
    job_stop(&run, "the edit is now in run/metrics.jsonl.old-");
    shell_ok("grep -q mine run/metrics.jsonl.old-*");
    expect_unbroken("run");
}

Test(output_lock, resuming_a_copy_made_of_hard_links_leaves_the_original_alone)
{
    shell_ok(ENDLESS "--stop-after 2 && cp -al run copy && " ENDLESS "--stop-after 6 && cp -r run before");
    shell_ok("cp -al run other && " ENDLESS "--set output=copy --stop-after 3 && " //
             ENDLESS "--set output=other --stop-after 7");
    shell_ok("diff -r run before");
    expect_unbroken("copy");
    expect_unbroken("other");
}

Test(output_lock, closed_standard_streams_put_no_text_into_the_runs_files)
{
    shell_ok(ENDLESS "--stop-after 5 <&- >&- 2>&-");
    expect_unbroken("run");
    cr_expect_eq(path_size("run/.lock"), 0);
}
