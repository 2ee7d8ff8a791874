/* What `replay` and `verify` make of a GRPO run's samples, honest and forged. */
#include "tests/launch/support/forgery.h"
#include "tests/launch/support/grpo_fixture.h"

GRPO_SUITE(audit_samples);

/* Edits the sample 2 of step 2 in a copy of the run, with sed. A careful forger then mends every digest. */
static void sample_forge(const char *edit, bool is_careful)
{
    shell_ok("rm -rf forged && cp -r run forged && sed -i '/^{\"step\":2,\"split\":\"train\",\"index\":2,/%s' "
             "forged/samples.jsonl && ! cmp run/samples.jsonl forged/samples.jsonl",
             edit);
    if (!is_careful)
        return;
    const char *digest = shell_ok("grep '^{\"step\":2,.split.:.train' forged/samples.jsonl | sha256sum").out;
    line_edit("forged", 2, "samples_sha256", json_stringn(digest, 64));
    digests_restore("forged");
    audit_json(0, "verify forged");
}

/* Returns the reasons. */
static const char *expect_step_2_differs(void)
{
    json_t *result = audit_json(1, "replay forged");
    cr_expect(strcmp(TEXT_AT(result, "verdict"), "differs") == 0 && INTEGER_AT(result, "step") == 2);
    return coverage_text(result, "reasons");
}

Test(audit_samples, a_replay_takes_the_rewards_of_a_command_from_the_log_and_never_runs_it)
{
    shell_ok(GRPO WITH_COMMAND OBJECTIVE "beta=0.1 --set checkpoint.every=2 && rm started");
    EXPECT_CONTAINS(coverage_text(audit_json(0, "verify run"), "proved"), "the samples and rewards have the digests");
    json_t *result = json_parse_or_fail(shell_ok("mpirun -n 2 minx-audit replay run --json").out);
    cr_expect_str_eq(TEXT_AT(result, "verdict"), "identical");
    EXPECT_CONTAINS(coverage_text(result, "proved"), "the samples of 4 GRPO steps: drawn again");
    EXPECT_CONTAINS(coverage_text(result, "not_checked"), "the rewards that a command gave in 4 steps");
    cr_expect_eq(INTEGER_AT(result, "cost.tokens"), INTEGER_AT(run_metrics("run"), "3.total_tokens"));
    cr_expect(!path_exists("started"));

    shell_ok(GRPO WITH_COMMAND OBJECTIVE
             "beta=0.1 --fork run/checkpoints/step-00000002 --set output=fork && rm score.sh");
    cr_expect_str_eq(TEXT_AT(audit_json(0, "replay fork"), "verdict"), "identical");
    cr_expect_str_eq(TEXT_AT(audit_json(0, "replay run --from 2"), "verdict"), "identical");
    audit_json(0, "verify fork");

    sample_forge("s/\"reward\":/&1/", true);
    expect_step_2_differs();
}

Test(audit_samples, forged_samples_and_rewards_are_caught)
{
    shell_ok(GRPO);
    sample_forge("s/\"reward\":.../\"reward\":0.5/", false);
    cr_expect_eq(INTEGER_AT(audit_json(1, "verify forged"), "faults.0.step"), 2);
    EXPECT_CONTAINS(expect_step_2_differs(), "do not have the samples_sha256");
    sample_forge("s/\"reward\":.../\"reward\":0.5/", true);
    EXPECT_CONTAINS(expect_step_2_differs(), "the reward of sample 2 is");
    sample_forge("s/\"completion\":\"/&x/", true);
    EXPECT_CONTAINS(expect_step_2_differs(), "the completion of sample 2 is");
    sample_forge("s/$/\\n{\"step\":1}/", false);
    audit_json(1, "verify forged");

    shell_ok("rm run/samples.jsonl");
    cr_expect_eq(INTEGER_AT(audit_json(1, "verify run"), "faults.0.last_step"), 4);
    cr_expect_str_eq(TEXT_AT(audit_json(1, "replay run"), "verdict"), "unverifiable");
}

Test(audit_samples, where_the_numerics_differ_a_replay_trains_on_the_logged_samples_and_says_so)
{
    shell_emulate_gpus("0");
    shell_ok(GRPO OBJECTIVE "beta=0.1 --device cuda --set numerics=fast --set curriculum.0.steps=2 "
                            "--set model.config.num_experts_per_tok=4 --set curriculum.0.learning_rate=1e-3 "
                            "--set model.config.num_hidden_layers=1 --set curriculum.0.batch_size=1 " OBJECTIVE
                            "max_tokens=3");
    json_t *result = audit_json(0, "replay run --device cpu");
    cr_expect_str_eq(TEXT_AT(result, "verdict"), "within_tolerance");
    EXPECT_CONTAINS(coverage_text(result, "not_checked"), "that the model drew the samples of 2 GRPO steps");
    sample_forge("s/\"ids\":\\[[0-9]*/\"ids\":[99999/", true);
    cr_expect_eq(INTEGER_AT(audit_json(1, "replay forged --device cpu"), "step"), 2);
}
