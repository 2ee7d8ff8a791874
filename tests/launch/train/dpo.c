/* DPO, its reference model, and curricula whose objective changes. tests/peers/dpo.py compares the losses with TRL's.
 */
#include <math.h>
#include <string.h>

#include "tests/launch/support/forgery.h"

#define DPO "minx-train dpo.yaml "
#define WITH_LORA "--set 'model={from: base, lora: {rank: 2, alpha: 4}}' "

/* dpo.yaml has an SFT stage of steps 1 and 2, and a DPO stage of steps 3 to 6. */
static void dpo_enter(void)
{
    shell_enter();
    shell_ok("cp \"$FIXTURES/dpo.yaml\" \"$FIXTURES/preferences.jsonl\" .");
}

TestSuite(dpo, .init = dpo_enter, .fini = suite_leave, .timeout = 600);

static int64_t updates_at(const char *run, int64_t step)
{
    return INTEGER_AT(json_read_or_fail(path_join(test_pool(), checkpoint_at(run, step), "manifest.json")), "updates");
}

static void expect_same_metrics(const char *run, const char *other)
{
    cr_expect(json_equal(run_metrics(run), run_metrics(other)), "%s differs from %s", run, other);
}

Test(dpo, each_stage_starts_at_ln_2_and_learns_the_preference)
{
    shell_ok(DPO "--set 'curriculum.2={objective: dpo, steps: 1, sequence_length: 24, batch_size: 3, "
                 "learning_rate: 1e-2, mixture: {pairs: 1}}'");
    json_t *metrics = run_metrics("run");
    cr_expect_float_eq(NUMBER_AT(metrics, "2.loss"), log(2.0), 1e-15);
    cr_expect_float_eq(NUMBER_AT(metrics, "6.loss"), log(2.0), 1e-15);
    cr_expect_eq(NUMBER_AT(metrics, "2.accuracy"), 0.0);
    cr_expect_lt(NUMBER_AT(metrics, "5.val_loss"), 0.6);
    cr_expect_gt(NUMBER_AT(metrics, "5.val_margin"), 0.0);
    cr_expect_eq(NUMBER_AT(metrics, "5.val_accuracy"), 1.0);
    cr_expect_float_eq(NUMBER_AT(metrics, "5.margin"),
                       NUMBER_AT(metrics, "5.chosen_reward") - NUMBER_AT(metrics, "5.rejected_reward"), 1e-12);
    cr_expect_eq(updates_at("run", 2), 2);
    cr_expect_eq(updates_at("run", 6), 4);
    cr_expect_eq(updates_at("run", 7), 5);
    audit_json(0, "verify run");
}

/* With one pair in a batch, and one in validation, each line's loss follows from its margin. */
Test(dpo, the_loss_is_minus_log_sigmoid_of_margins_of_any_size)
{
    shell_ok("sed -i '1~2{s/chosen/@/; s/rejected/chosen/; s/@/rejected/}' preferences.jsonl");
    shell_ok(DPO "--set curriculum.1.batch_size=1 --set curriculum.1.objective.beta=1000 --set curriculum.1.steps=8 "
                 "--set 'eval={every: 1, max_sequences: 1}'");
    double lowest = 0.0;
    double highest = 0.0;
    json_t *metrics = run_metrics("run");
    for (size_t i = 2; i < json_array_size(metrics); i++) {
        for (int is_validation = 0; is_validation < 2; is_validation++) {
            double margin = NUMBER_AT(json_array_get(metrics, i), is_validation ? "val_margin" : "margin");
            double loss = NUMBER_AT(json_array_get(metrics, i), is_validation ? "val_loss" : "loss");
            cr_expect_float_eq(loss, margin < -40.0 ? -margin : log1p(exp(-margin)), 1e-9);
            lowest = fmin(lowest, margin);
            highest = fmax(highest, margin);
        }
    }
    cr_expect(lowest < -710.0 && highest > 710.0, "margins from %g to %g overflow no exponential", lowest, highest);
}

Test(dpo, a_new_objective_trains_as_a_new_run_from_the_same_weights_would)
{
    shell_ok(DPO "&& sed /text/d dpo.yaml >second.yaml");
    shell_ok("minx-train second.yaml --set output=new --set model.from=%s", checkpoint_at("run", 2));
    shell_ok("minx-train second.yaml --set output=fork --fork %s", checkpoint_at("run", 2));
    cr_expect_str_eq(TEXT_AT(run_metrics("new"), "3.fingerprint"), TEXT_AT(run_metrics("run"), "5.fingerprint"));
    expect_same_metrics("fork", "new");
    audit_json(0, "replay fork");
}

/* Trains "run" a step at a time, each on another layout, from the end of its first stage. */
static void layouts_expect_same_run(const char *options)
{
    static const struct {
        int ranks;
        const char *parallel;
    } layouts[] = {
        {2, "{shard: full, tensor: 1, pipeline: 1, context: 1}"},
        {3, "{tensor: 3, sequence: true, recompute: selective}"},
        {4, "{pipeline: 2, interleave: 2, tensor: 1, context: 1, shard: optimizer, recompute: full}"},
        {4, "{replicate: 2, context: 2, tensor: 1, pipeline: 1, shard: full}"},
    };
    shell_ok(DPO "%s --set output=alone && " DPO "%s --stop-after 2", options, options);
    for (int i = 0; i < COUNT_OF(layouts); i++)
        shell_ok("mpirun -n %d " DPO "%s --stop-after %d --set 'parallel=%s'", layouts[i].ranks, options, 3 + i,
                 layouts[i].parallel);
    expect_same_metrics("run", "alone");
    audit_json(0, "diff run alone");
    audit_json(0, "verify run");
    shell_ok("mpirun -n 2 minx-audit replay run --set 'parallel={tensor: 1, pipeline: 1, shard: full}'");
}

Test(dpo, no_layout_or_resume_changes_a_result)
{
    layouts_expect_same_run("");
}

Test(dpo, no_layout_or_resume_changes_a_result_under_lora)
{
    shell_ok(DPO "--set output=base --stop-after 1");
    layouts_expect_same_run(WITH_LORA);
    cr_expect_float_eq(NUMBER_AT(run_metrics("run"), "2.loss"), log(2.0), 1e-15);
}

Test(dpo, a_moe_with_frozen_layers_has_the_same_results_under_expert_parallelism)
{
    const char *run = DPO "--set 'model={from: " MODELS "/mixtral-balanced, freeze: [\"model.layers.1.*\"]}' "
                          "--set tokenizer=bytes";
    shell_ok("%s --set output=alone", run);
    shell_ok("mpirun -n 2 %s --set 'parallel={expert: 2, tensor: 1, pipeline: 1, context: 1}'", run);
    expect_same_metrics("run", "alone");
    cr_expect_gt(NUMBER_AT(run_metrics("run"), "2.loss"), log(2.0) + 0.1, "the load-balancing loss is missing");
}

Test(dpo, a_fork_keeps_the_reference_only_if_it_goes_on_with_the_stage)
{
    shell_ok(DPO "--set output=whole && " DPO "--stop-after 4");
    expect_exit(shell_run(DPO "--set curriculum.1.objective.beta=0.2"), 2, "curriculum[1].objective.beta was 0.5");
    shell_ok(DPO "--set output=same --fork run");
    cr_expect(json_equal(json_at(run_metrics("same"), "1"), json_at(run_metrics("whole"), "5")));

    shell_ok("sed '/text/d; s/beta: 0.5/beta: 0.2/' dpo.yaml >other.yaml");
    shell_ok("minx-train other.yaml --set output=other --fork run");
    cr_expect_float_eq(NUMBER_AT(run_metrics("other"), "0.loss"), log(2.0), 1e-15);
    cr_expect_eq(updates_at("other", 4), 2 + 4);
}

/* Steps 7 to 9 are GRPO's, with a reference of their own, and step 10 is SFT again. */
#define IN_TURN                                                                                                  \
    DPO "--set 'data.sources.prompts={path: prompts.jsonl}' "                                                    \
        "--set 'curriculum.2={objective: {name: grpo, group_size: 4, max_tokens: 4, beta: 0.1, reward: {match: " \
        "regex}}, "                                                                                              \
        "steps: 3, sequence_length: 16, batch_size: 2, learning_rate: 1e-2, mixture: {prompts: 1}}' "            \
        "--set 'curriculum.3={steps: 1, sequence_length: 8, batch_size: 2, learning_rate: 1e-2, mixture: {text: 1}}' "

Test(dpo, stages_of_all_objectives_in_turn_resume_anywhere_and_replay)
{
    text_put("prompts.jsonl", "{\"prompt\": \"1+1=\", \"answer\": \"[0-9a-z]\"}\n"
                              "{\"prompt\": \"20+3=\", \"answer\": \"[0-9a-z]\"}\n");
    shell_ok(IN_TURN "--set output=unbroken");
    json_t *metrics = run_metrics("unbroken");
    cr_expect_eq(NUMBER_AT(metrics, "6.kl"), 0.0);
    cr_expect_gt(NUMBER_AT(metrics, "8.kl"), 0.0);
    cr_expect_eq(updates_at("unbroken", 9), 3);
    cr_expect_eq(updates_at("unbroken", 10), 1);

    static const int stops[] = {2, 4, 6, 8};
    for (int i = 0; i < COUNT_OF(stops); i++)
        shell_ok(IN_TURN "--stop-after %d", stops[i]);
    shell_ok("mpirun -n 2 " IN_TURN "--set curriculum.2.parallel.pipeline=2 --set curriculum.3.parallel.shard=full");
    expect_same_metrics("run", "unbroken");
    shell_ok("cmp run/samples.jsonl unbroken/samples.jsonl");
    audit_json(0, "verify run");
    cr_expect_str_eq(TEXT_AT(audit_json(0, "replay run"), "verdict"), "identical");
    cr_expect_str_eq(TEXT_AT(audit_json(0, "replay run --from 8"), "verdict"), "identical");
}

static void reference_forge(int64_t step)
{
    ForgedShard shard = forged_shard_read(checkpoint_at("run", step), "reference/model.norm.weight");
    shard.values[3] = 2.0f;
    forged_shard_write(shard);
    digests_restore("run");
}

Test(dpo, audits_catch_a_forged_reference)
{
    shell_ok(DPO "--set 'checkpoint={every: 2, keep: 9}' && cp -R run honest");
    reference_forge(6);
    expect_exit(shell_run("minx-audit verify run 1>&2"), 1, "is not reference/model.norm.weight of " STEP_4);
    EXPECT_CONTAINS(TEXT_AT(audit_json(1, "replay run"), "reasons.0"), "row 3, column 0 of reference/model.norm");
    EXPECT_CONTAINS(shell_run("minx-audit diff run honest").out, "reference/model.norm.weight: 1 of 12 elements");
    reference_forge(4);
    expect_exit(shell_run("minx-audit verify run 1>&2"), 1, "is not weights/model.norm.weight of run/checkpoints");
    cr_expect_eq(INTEGER_AT(audit_json(1, "replay run --from 4"), "step"), 5);
}

Test(dpo, log_probabilities_that_are_not_finite_make_steps_diverge)
{
    ShellRun run = shell_run(DPO "--set curriculum.1.learning_rate=1e15 --set curriculum.1.steps=9");
    expect_exit(run, 1, "5 steps in a row diverged");
    json_t *metrics = run_metrics("run");
    cr_expect(json_is_null(json_at(metrics, "4.loss")));
    cr_expect_str_eq(TEXT_AT(metrics, "4.fingerprint"), TEXT_AT(metrics, "3.fingerprint"));
}

static json_t *plan_of(const char *model, const char *stage)
{
    return json_parse_or_fail(shell_ok(DPO "--dry-run --json --ranks 1 --set hardware=cpu %s %s", model, stage).out);
}

Test(dpo, a_plan_counts_the_reference_and_its_passes)
{
    const char *wide = "--set model.config.hidden_size=240 --set model.config.intermediate_size=240";
    /* This SFT stage has as many rows as the pairs have sequences. */
    const char *as_sft = "--set 'curriculum.1={steps: 1, sequence_length: 24, batch_size: 6, learning_rate: 1, "
                         "mixture: {text: 1}}'";
    json_t *dpo = plan_of(wide, "");
    json_t *sft = plan_of(wide, as_sft);
    cr_expect_eq(INTEGER_AT(dpo, "memory.0.weights"), 2 * INTEGER_AT(sft, "memory.0.weights"));
    cr_expect_eq(INTEGER_AT(dpo, "checkpoint_bytes"), 16 * INTEGER_AT(dpo, "parameters"));
    cr_expect_eq(INTEGER_AT(sft, "checkpoint_bytes"), 12 * INTEGER_AT(sft, "parameters"));
    /* A backward pass costs about two forward passes, so DPO's two further ones make 3 into 5. */
    const char *seconds = "stages.1.projected_step_seconds.compute";
    cr_expect_float_eq(NUMBER_AT(dpo, seconds) / NUMBER_AT(sft, seconds), 5.0 / 3.0, 0.15);

    shell_ok(DPO "--set output=base --stop-after 1 %s", wide);
    int64_t without = INTEGER_AT(plan_of(WITH_LORA, as_sft), "memory.0.weights");
    int64_t reference = INTEGER_AT(plan_of(WITH_LORA, ""), "memory.0.weights") - without;
    cr_expect(reference > 0 && reference < without / 20, "%lld bytes", (long long)reference);
}

/* The emulator is slow, so this has one layer, one step of SFT and two of DPO. */
#define SHORT_DPO                                                                                       \
    DPO "--set model.config.num_hidden_layers=1 --set curriculum.0.steps=1 --set curriculum.1.steps=2 " \
        "--set curriculum.0.batch_size=1 --set curriculum.1.batch_size=1 --set data.sources.pairs.validation=0 "

Test(dpo, emulated_gpus_match_in_exact_and_resume_bit_for_bit_in_fast)
{
    shell_ok(SHORT_DPO "--set output=cpu");
    shell_emulate_gpus("0,1");
    shell_ok(SHORT_DPO "--set output=exact --set numerics=exact");
    expect_same_metrics("exact", "cpu");

    const char *fast = "mpirun -n 2 " SHORT_DPO "--set 'parallel={shard: full, tensor: 1, pipeline: 1, context: 1}' "
                       "--set checkpoint.every=2";
    shell_ok("%s && cp -R run resumed && rm -r %s", fast, checkpoint_at("resumed", 3));
    EXPECT_CONTAINS(shell_ok("%s --set output=resumed", fast).err, "resuming after step 2");
    expect_same_metrics("resumed", "run");
    cr_expect_float_eq(NUMBER_AT(run_metrics("run"), "1.loss"), log(2.0), 1e-15);
    cr_expect_float_eq(NUMBER_AT(run_metrics("run"), "2.loss"), NUMBER_AT(run_metrics("cpu"), "2.loss"), 0.01);
    audit_json(0, "verify run");
    cr_expect_str_eq(TEXT_AT(audit_json(0, "replay run --device cpu"), "verdict"), "within_tolerance");
    line_edit("run", 3, "margin", json_real(NUMBER_AT(run_metrics("run"), "2.margin") + 0.2));
    cr_expect_str_eq(TEXT_AT(audit_json(1, "replay run --device cpu"), "differences.0.key"), "margin");
}

Test(dpo, a_dry_run_counts_both_sides_of_each_pair)
{
    /* 2 x 3 x 16 tokens of SFT, and 4 x 3 x 2 x 24 of DPO. */
    const char *out = shell_ok(DPO "--dry-run --ranks 1 --set hardware=cpu").out;
    cr_expect(strstr(out, "6 steps, up to 672 tokens"), "%s", out);

    /* Every rank holds at least an id, two log-probabilities and a derivative for each token of the whole batch. */
    const char *large = "--ranks 8 --set curriculum.1.batch_size=100000 --set 'parallel={data: 8, micro_batch: 4}'";
    json_t *plan = json_parse_or_fail(shell_ok(DPO "--dry-run --json --set hardware=cpu %s", large).out);
    cr_expect_gt(INTEGER_AT(plan, "memory.0.data"), (int64_t)200000 * 24 * 20);
    double seconds = 0.0;
    const char *kind = NULL;
    json_t *part = NULL;
    json_object_foreach (json_at(plan, "stages.1.projected_step_seconds"), kind, part)
        seconds += json_number_value(part);
    cr_expect_float_eq(NUMBER_AT(plan, "stages.1.projected_tokens_per_second") * seconds, 200000 * 24, 1.0);
}

Test(dpo, the_best_checkpoint_is_of_the_latest_stage_whatever_its_name)
{
    shell_ok(DPO "--set curriculum.1.name=same --set 'curriculum.2={name: same, objective: dpo, steps: 1, "
                 "sequence_length: 24, batch_size: 3, learning_rate: 1e-9}'");
    expect_exit(shell_run("minx-generate run@best --prompt a --max-tokens 1"), 0, "run@best is step 7");
}

Test(dpo, dropout_that_no_stage_would_apply_is_refused)
{
    shell_ok("sed /text/d dpo.yaml >alone.yaml && " DPO "--set output=base --stop-after 1");
    expect_exit(shell_run("minx-train alone.yaml " WITH_LORA "--set model.lora.dropout=0.1"), 2, "would do nothing");

    /* After an SFT stage has applied it, the adapter can go on without one. */
    shell_ok(DPO WITH_LORA "--set model.lora.dropout=0.5 --stop-after 2");
    shell_ok("minx-train alone.yaml --set output=next --set 'model={from: run}' --stop-after 1");
    cr_expect_float_eq(NUMBER_AT(run_metrics("next"), "0.loss"), log(2.0), 1e-15);
}
