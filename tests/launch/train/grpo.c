/* GRPO: its loss, that its sampler equals its trainer, and that neither a layout nor a kill changes a run. */
#include <math.h>
#include <stdlib.h>

#include "tests/launch/support/grpo_fixture.h"

GRPO_SUITE(grpo);

#define WITH_KL OBJECTIVE "beta=0.1 " OBJECTIVE "temperature=0.7 "

static json_t *samples_of(const char *run, int step, const char *split)
{
    return json_parse_or_fail(
        shell_ok("echo [ $(grep '^{\"step\":%d,\"split\":\"%s' %s/samples.jsonl | sed 's/,\"prompt\".*,\"truncated\"/,"
                 "\"truncated\"/' | paste -s -d ,) ]",
                 step, split, run)
            .out);
}

static double sample_number(json_t *samples, int index, const char *key)
{
    json_t *value = json_at(json_array_get(samples, (size_t)index), key);
    return json_is_array(value) ? (double)json_array_size(value) : json_number_value(value) + json_is_true(value);
}

static double samples_mean(json_t *samples, const char *key)
{
    double sum = 0.0;
    for (int i = 0; i < (int)json_array_size(samples); i++)
        sum += sample_number(samples, i, key);
    return sum / (double)json_array_size(samples);
}

static void expect_on_policy(const char *run)
{
    size_t index = 0;
    json_t *line = NULL;
    json_t *metrics = run_metrics(run);
    cr_expect_eq(json_array_size(metrics), 4);
    json_array_foreach (metrics, index, line)
        cr_expect(json_is_real(json_at(line, "logprob_gap")) && NUMBER_AT(line, "logprob_gap") == 0.0 &&
                      NUMBER_AT(line, "grad_norm") > 0.0,
                  "%s: %s", run, json_format(test_pool(), line, 0));
}

Test(grpo, the_metrics_follow_from_the_logged_samples)
{
    shell_ok(GRPO);
    expect_on_policy("run");
    json_t *line = json_at(run_metrics("run"), "1");
    json_t *samples = samples_of("run", 2, "train");
    cr_assert_eq(json_array_size(samples), 12);
    double loss = 0.0;
    for (int first = 0; first < 12; first += 4) {
        /* Of 4 rewards of 0 or 1, k are 1. Their variance is then k (4 - k) / 12. */
        double k = 0.0;
        for (int i = first; i < first + 4; i++)
            k += sample_number(samples, i, "reward");
        for (int i = first; i < first + 4; i++)
            loss -= (sample_number(samples, i, "reward") - k / 4) / (sqrt(k * (4 - k) / 12) + 1e-4) *
                    sample_number(samples, i, "ids") / NUMBER_AT(line, "counted_tokens");
    }
    cr_expect(fabs(loss) > 1e-3);
    cr_expect_float_eq(NUMBER_AT(line, "loss"), loss, 1e-12);
    cr_expect_float_eq(NUMBER_AT(line, "reward"), samples_mean(samples, "reward"), 1e-12);
    cr_expect_float_eq(NUMBER_AT(line, "completion_length"), samples_mean(samples, "ids"), 1e-12);
    cr_expect_float_eq(NUMBER_AT(line, "truncated"), samples_mean(samples, "truncated"), 1e-12);
    cr_expect_eq(NUMBER_AT(line, "val_reward"), samples_mean(samples_of("run", 2, "validation"), "reward"));
    cr_expect_eq(NUMBER_AT(line, "val_losses.prompts"), -NUMBER_AT(line, "val_reward"));
}

Test(grpo, the_reward_rises)
{
    shell_ok(GRPO "--set curriculum.0.steps=25 --set curriculum.0.learning_rate=3e-2 --set eval.every=0 --threads 1");
    json_t *metrics = run_metrics("run");
    cr_expect(NUMBER_AT(metrics, "0.reward") < 0.7 && NUMBER_AT(metrics, "24.reward") > 0.9);
}

Test(grpo, steps_draw_other_samples_and_validations_the_same)
{
    shell_ok("head -n 1 prompts.jsonl >one.jsonl && " GRPO "--set data.sources.prompts.path=one.jsonl "
             "--set curriculum.0.learning_rate=1e-30");
    const char *distinct = "grep '\"%s\"' run/samples.jsonl | sed 's/.*\"ids\"//' | sort -u | wc -l";
    cr_expect_geq(atoi(shell_ok(distinct, "train").out), 45);
    cr_expect_eq(atoi(shell_ok(distinct, "validation").out), 4);
}

Test(grpo, every_layout_and_the_emulated_gpu_give_one_run)
{
    shell_ok(GRPO WITH_KL);
    expect_on_policy("run");
    json_t *metrics = run_metrics("run");
    cr_expect(NUMBER_AT(metrics, "0.kl") == 0.0 && NUMBER_AT(metrics, "3.kl") > 0.0);
    shell_ok("mpirun -n 4 " GRPO WITH_KL "--set output=a --set 'parallel={tensor: 2, pipeline: 2}'");
    expect_same_runs("run", "a");
    shell_ok("mpirun -n 4 " GRPO WITH_KL
             "--set output=b --set 'parallel={data: 2, context: 2, expert: 2, shard: full}'");
    expect_same_runs("run", "b");
    shell_emulate_gpus("0");
    shell_ok(GRPO WITH_KL "--set output=c --device cuda --set numerics=exact --stop-after 1");
    cr_expect(json_equal(json_at(metrics, "0"), json_at(run_metrics("c"), "0")));
}

Test(grpo, an_adapter_is_on_policy_too)
{
    shell_ok("minx-train recipe.yaml --set output=adapter --stop-after 1 "
             "--set \"model={from: $FIXTURES/models/qwen3, lora: {rank: 2, dropout: 0.5}}\"");
    shell_ok(GRPO WITH_KL "--set 'model={from: adapter}'");
    expect_on_policy("run");
    cr_expect(NUMBER_AT(run_metrics("run"), "3.kl") > 0.0);
}

Test(grpo, a_killed_run_resumes_to_the_same_logs_and_its_command_does_not_outlive_it)
{
    shell_ok(GRPO WITH_KL WITH_COMMAND "--set output=whole");
    shell_ok(GRPO WITH_KL WITH_COMMAND "--stop-after 1");
    /* Steps 2 and 3 and one validation take 28 lines. The script's own child stands for a program that hangs. */
    score_script_write(29, "sleep 1000 & echo $$ $! >pids; kill -9 $PPID; wait");
    cr_assert_eq(shell_run("exec " GRPO WITH_KL WITH_COMMAND).status, 128 + 9);
    shell_ok("for pid in $(cat pids); do timeout 60 sh -c \"while grep -qs '^State:.[RSD]' /proc/$pid/status; do "
             "sleep 0.01; done\" || exit; done");
    cr_assert_eq(json_array_size(run_metrics("run")), 3);
    shell_ok("printf '{\"step\":4,\"spl' >>run/samples.jsonl");
    audit_json(0, "verify run");
    score_script_write(0, ":");
    shell_ok(GRPO WITH_KL WITH_COMMAND);
    expect_same_runs("whole", "run");
}

Test(grpo, logits_that_are_not_finite_make_a_step_diverge)
{
    ShellRun run = shell_run(GRPO "--set curriculum.0.learning_rate=1e3 --set optimizer.weight_decay=1e6");
    expect_exit(run, 1, "step 3 diverged at logits");
    cr_expect(json_is_null(json_at(run_metrics("run"), "1.val_reward")));
}

Test(grpo, a_resume_refuses_another_objective)
{
    shell_ok(GRPO "--stop-after 1");
    expect_exit(shell_run(GRPO OBJECTIVE "temperature=0.5"), 2, "objective.temperature was 1");
    expect_exit(shell_run(GRPO WITH_COMMAND), 2, "objective.reward was different");
    expect_exit(shell_run(GRPO "--set model.config.eos_token_id=256"), 2, "gave GRPO other EOS tokens");
}

Test(grpo, the_samples_of_private_prompts_are_private)
{
    shell_ok("chmod 755 . && chmod 600 held-out.jsonl && umask 022 && " GRPO "--stop-after 1");
    cr_expect_str_eq(shell_ok("stat -c %%a run/samples.jsonl run/metrics.jsonl").out, "600\n644\n");

    score_script_write(14, "rm emptied/samples.jsonl; touch emptied/samples.jsonl; echo 1");
    shell_ok("umask 022 && " GRPO WITH_COMMAND "--set output=emptied --stop-after 2");
    cr_expect_str_eq(shell_ok("stat -c %%a emptied/samples.jsonl").out, "600\n");
}
