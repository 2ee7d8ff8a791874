/* A reward command in a run: what it is given, and that nothing is lost when it fails. */
#include <signal.h>

#include "tests/launch/support/grpo_fixture.h"

GRPO_SUITE(reward_command);

Test(reward_command, it_is_started_once_beside_its_recipe_with_nothing_of_the_job)
{
    score_script_write(1, "env >variables; ls /proc/self/fd >descriptors; echo 1");
    shell_ok("sed -i 's|{match: regex}|{command: [sh, score.sh]}|' grpo.yaml && mkdir elsewhere && cd elsewhere && "
             "mpirun -n 2 minx-train ../grpo.yaml --set output=../run 7</dev/null");
    cr_expect_str_eq(shell_ok("wc -l <started; wc -l <asked").out, "1\n56\n");
    cr_expect_str_eq(shell_run("grep -c '^OMPI_\\|^PMIX_' variables").out, "0\n");
    cr_expect_str_eq(text_get("descriptors").bytes, "0\n1\n2\n3\n", "3 is the one that ls reads the folder through");

    json_t *asked = json_parse_or_fail(shell_ok("sed -n 3p asked").out);
    json_t *logged = json_parse_or_fail(shell_ok("sed -n 3p run/samples.jsonl").out);
    cr_expect(json_equal(json_at(asked, "prompt"), json_at(asked, "record.prompt")) &&
              json_equal(json_at(asked, "prompt"), json_at(logged, "prompt")) &&
              json_equal(json_at(asked, "completion"), json_at(logged, "completion")));
    cr_expect_str_eq(TEXT_AT(asked, "record.answer"), "[a-z]");
    cr_expect_eq(NUMBER_AT(logged, "reward"), (double)((strlen(shell_ok("sed -n 3p asked").out) - 1) % 3) + 0.5);
}

/* Step 3 asks for lines 29 to 40. */
Test(reward_command, a_failure_saves_the_last_step_and_a_mended_command_resumes)
{
    shell_ok(GRPO WITH_COMMAND "--set output=whole");
    score_script_write(31, "exit 3");
    expect_exit(shell_run(GRPO WITH_COMMAND), 1, "./score.sh exited with status 3 after answering 2 of 12 lines");
    cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000002");
    score_script_write(0, ":");
    shell_ok("mv score.sh mended.sh && " GRPO OBJECTIVE "'reward={command: [./mended.sh], timeout: 100}'");
    expect_same_runs("whole", "run");
    cr_expect(json_equal(json_at(json_read_or_fail("whole/checkpoints/step-00000004/manifest.json"), "curriculum_hash"),
                         json_at(json_read_or_fail("run/checkpoints/step-00000004/manifest.json"), "curriculum_hash")));
    audit_json(0, "verify run");
}

/* Step 2 is validated on lines 25 to 28. After a resume from step 1, the last step is validated on lines 41 to 44. */
Test(reward_command, a_failure_in_a_validation_costs_no_validation_and_no_earlier_step)
{
    const char *train = GRPO WITH_COMMAND OBJECTIVE "beta=0.1 %s";
    shell_ok(train, "--set output=whole");
    score_script_write(26, "echo oops");
    expect_exit(shell_run(train, ""), 1, "step 1 is saved");
    score_script_write(42, "exit");
    expect_exit(shell_run(train, ""), 1, "step 3 is saved");
    audit_json(0, "verify run");
    score_script_write(0, ":");
    shell_ok(train, "");
    expect_same_runs("whole", "run");
    cr_expect_str_eq(folder_listing("whole/checkpoints"), "step-00000004");
    cr_expect_str_eq(TEXT_AT(audit_json(0, "replay run"), "verdict"), "identical");
}

Test(reward_command, a_signal_ends_the_wait_for_one_that_hangs_and_no_watchdog_does)
{
    score_script_write(13, "sleep 2.3; kill -USR1 $PPID; cat >/dev/null");
    expect_exit(shell_run("mpirun -n 2 " GRPO WITH_COMMAND "--timeout 2"), 75,
                "while waiting for the reward command; step 1 is saved");
    cr_expect_str_eq(folder_listing("run/checkpoints"), "step-00000001");
}

Test(reward_command, a_broken_one_is_found_before_its_stage_and_a_dry_run_starts_none)
{
    shell_ok(GRPO WITH_COMMAND "--dry-run && minx-data prepare grpo.yaml " WITH_COMMAND "&& test ! -e started");
    const char *later = GRPO "--set curriculum.0.steps=100000 --set 'curriculum.1={steps: 1, sequence_length: 32, "
                             "batch_size: 1, learning_rate: 0.1, objective: {name: grpo, max_tokens: 4, reward: "
                             "{command: [%s]}}}' %s";
    expect_exit(shell_run(later, "./absent.sh", "--dry-run"), 2, "absent.sh: No such file");
    expect_exit(shell_run(later, "./absent.sh", ""), 2, "cannot start ./absent.sh");
    cr_expect(!path_exists("run"));
    expect_exit(shell_run(later, "false", ""), 1, "the reward command false exited with status 1");
}
