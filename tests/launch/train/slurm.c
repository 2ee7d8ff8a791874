/* launch/cluster/train.sbatch, with the real mpirun and a stand-in for scontrol that notes its arguments. */
#include <signal.h>

#include "tests/launch/support/shell.h"

SHELL_SUITE(slurm);

/* Outside Slurm, mpirun takes its number of ranks from a hostfile. */
static ShellRun job_start(const char *options)
{
    text_put("hosts", "localhost slots=2\n");
    text_put("bin/scontrol", "#!/bin/sh\necho \"$@\" >>requests\n");
    return shell_start(pool_format(test_pool(),
                                   "chmod +x bin/scontrol && exec env PATH=\"$PWD/bin:$PATH\" SLURM_JOB_ID=41 "
                                   "OMPI_MCA_orte_default_hostfile=hosts OMPI_MCA_odls_base_sigkill_timeout=0 "
                                   "bash \"$PROJECT/launch/cluster/train.sbatch\" recipe.yaml %s",
                                   options));
}

static ShellRun job_signal(int signal)
{
    ShellRun run = job_start("--set curriculum.1.steps=1e9 --set 'checkpoint={every: 3}'");
    file_wait("run/metrics.jsonl");
    kill(run.process, signal);
    shell_finish(&run);
    return run;
}

Test(slurm, the_warning_of_the_time_limit_saves_and_requeues_once)
{
    expect_exit(job_signal(SIGUSR1), 75, "stopped by a signal and saved");
    int saved = (int)json_array_size(run_metrics("run"));
    ShellRun again = job_start(pool_format(test_pool(), "--set curriculum.1.steps=1e9 --stop-after %d", saved + 1));
    shell_finish(&again);
    expect_exit(again, 0, pool_format(test_pool(), "resuming after step %d from", saved));
    cr_expect_str_eq(text_get("requests").bytes, "requeue 41\n");
}

Test(slurm, a_cancelled_job_saves_and_stays_cancelled)
{
    expect_exit(job_signal(SIGTERM), 75, "stopped by a signal and saved");
    cr_expect(path_is_absent("requests"));
}

/* The save takes longer than mpirun would allow by default. */
Test(slurm, a_sigterm_that_reaches_mpirun_too_leaves_time_to_save)
{
    text_put("bin/minx-train",
             "#!/bin/sh\necho $PPID >launcher\necho $$ >>ranks\nexec " ON_FAULTY_DISK
             "DISK_HOLD='*step-*[1-9][0-9]*.partial/rank-00001.h5' " PROGRAM_FOLDER "/minx-train \"$@\"\n");
    text_put("hosts", "localhost slots=2\n");
    ShellRun run =
        shell_start("chmod +x bin/* && exec env PATH=\"$PWD/bin:$PATH\" OMPI_MCA_orte_default_hostfile=hosts "
                    "bash \"$PROJECT/launch/cluster/train.sbatch\" recipe.yaml --set curriculum.1.steps=1e9");
    steps_wait("run", 10);
    shell_ok("kill -TERM %d $(cat launcher)", run.process);
    file_wait("held");
    size_t step = json_array_size(run_metrics("run"));
    shell_ok("sleep 2.5 && touch released");
    file_wait(pool_format(test_pool(), "run/checkpoints/step-%08zu/manifest.json", step));
    /* mpirun would sleep on until its time is up. */
    shell_ok("kill -KILL $(cat launcher ranks)");
    shell_finish(&run);
}

Test(slurm, a_failed_job_is_not_requeued)
{
    ShellRun run = job_start("--set sed=1");
    shell_finish(&run);
    expect_exit(run, 2, "did you mean 'seed'?");
    cr_expect(path_is_absent("requests"));
}
