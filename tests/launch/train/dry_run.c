/* --dry-run and the memory plan. */
#include "tests/launch/support/shell.h"

SHELL_SUITE(dry_run);

#define WIDE "--set model.config.hidden_size=384 --set model.config.intermediate_size=1152 "

static json_t *plan_of(const char *options)
{
    return json_parse_or_fail(shell_ok("minx-train recipe.yaml --dry-run --json %s", options).out);
}

static double state_bytes(json_t *plan)
{
    return NUMBER_AT(plan, "memory.0.weights") + NUMBER_AT(plan, "memory.0.gradients") +
           NUMBER_AT(plan, "memory.0.optimizer");
}

Test(dry_run, a_dry_run_resolves_the_layout_and_writes_nothing)
{
    json_t *plan = plan_of("--ranks 12 --set parallel.tensor=2 --set parallel.pipeline=3");
    enum { VOCAB = 257, HIDDEN = 12, KV_WIDTH = 6, INTERMEDIATE = 20, LAYERS = 3 };
    int attention = 2 * HIDDEN * HIDDEN + 2 * KV_WIDTH * HIDDEN;
    int layer = attention + 3 * INTERMEDIATE * HIDDEN + 2 * HIDDEN;
    cr_expect_eq(INTEGER_AT(plan, "parameters"), VOCAB * HIDDEN + LAYERS * layer + HIDDEN);
    cr_expect(INTEGER_AT(plan, "parallel.data") == 2 && json_is_true(json_at(plan, "fits")));
    EXPECT_CONTAINS(shell_ok("minx-train recipe.yaml --dry-run").out, "tokens/s");
    cr_expect_str_eq(folder_listing("."), "recipe.yaml text.txt");
}

Test(dry_run, fsdp_divides_the_state_by_the_ranks)
{
    enum { WEIGHT_BYTES = 4, GRADIENT_BYTES = 8, MOMENT_BYTES = 8 };
    for (int ranks = 1; ranks <= 8; ranks++) {
        json_t *plan = plan_of(pool_format(test_pool(), WIDE "--ranks %d --set parallel.shard=full", ranks));
        double per_parameter = state_bytes(plan) * ranks / NUMBER_AT(plan, "parameters");
        cr_expect_float_eq(per_parameter, WEIGHT_BYTES + GRADIENT_BYTES + MOMENT_BYTES, 0.2, "%d ranks", ranks);
    }
}

Test(dry_run, auto_saves_memory_only_when_it_must)
{
    const char *options = WIDE "--ranks 4 --set model.config.num_hidden_layers=24";
    json_t *roomy = plan_of(pool_format(test_pool(), "%s --memory 64GiB", options));
    json_t *tight = plan_of(pool_format(test_pool(), "%s --memory 400MiB", options));
    cr_expect_str_eq(TEXT_AT(roomy, "parallel.shard"), "optimizer");
    cr_expect_str_eq(TEXT_AT(roomy, "parallel.recompute"), "none");
    cr_expect_str_eq(TEXT_AT(tight, "parallel.shard"), "full");
    cr_expect_leq(INTEGER_AT(tight, "peak_bytes"), 400 * MIB);

    ShellRun refused = shell_run("minx-train recipe.yaml --dry-run --json %s --memory 100MiB", options);
    expect_exit(refused, 2, "does not fit in memory");
    cr_expect(json_is_false(json_at(json_parse_or_fail(refused.out), "fits")));
}

/* Here all logits would be 2^33 floats, and one head's scores 2^32. */
Test(dry_run, memory_holds_neither_all_logits_nor_all_scores)
{
    shell_ok("yes some text | head -c 100000 >text.txt");
    json_t *plan = plan_of(
        "--memory 1TiB --threads 2 --set model.config.vocab_size=131072 --set curriculum.1.sequence_length=65536");
    cr_expect_lt(INTEGER_AT(plan, "memory.0.activations"), GIB / 2);
}

Test(dry_run, the_measured_peak_is_within_a_tenth_of_the_plan)
{
#ifdef MINX_SANITIZED
    cr_skip_test("the sanitizers take memory of their own");
#endif
    static const char *const layouts[] = {
        "minx-train recipe.yaml",
        "mpirun -n 1 minx-train recipe.yaml --set parallel.recompute=full",
        "mpirun -n 3 minx-train recipe.yaml --set parallel.shard=full",
        "mpirun -n 4 minx-train recipe.yaml --set parallel.tensor=2 --set parallel.pipeline=2",
    };
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        ShellRun run = shell_ok("%s --threads 1 --json --stop-after 2 --set output=%d " WIDE
                                "--set model.config.num_hidden_layers=8",
                                layouts[i], i);
        double ratio = NUMBER_AT(json_parse_or_fail(run.out), "measured_peak_bytes") /
                       NUMBER_AT(json_parse_or_fail(run.out), "peak_bytes");
        cr_expect_float_eq(ratio, 1.0, 0.1, "%s measured %.2f of its plan", layouts[i], ratio);
    }
}

/* The files' own headers are a few kilobytes. */
Test(dry_run, checkpoint_bytes_are_those_of_a_real_checkpoint)
{
    const char *options = WIDE "--set 'model.freeze=[model.layers.0.*]'";
    shell_ok("minx-train recipe.yaml --stop-after 1 %s", options);
    double written = json_number_value(json_parse_or_fail(shell_ok("cat run/checkpoints/*/*.h5 | wc -c").out));
    cr_expect_float_eq(NUMBER_AT(plan_of(options), "checkpoint_bytes") / written, 1.0, 0.01);
}

/* A token costs 6 FLOPs for each weight of a matmul, and in attention 12 for each of half the keys' elements. */
Test(dry_run, the_mfu_counts_no_recomputation)
{
    const double matmul_weights = 69.5e9, layers = 80, hidden = 8192, length = 8192, gpus = 512, peak_flops = 989e12;
    const char *command = "minx-train \"$PROJECT/recipes/llama-70b.yaml\" --dry-run --ranks 512 --set "
                          "'parallel={recompute: full}'";
    json_t *plan = json_parse_or_fail(shell_ok("%s --json", command).out);
    double flops = (6 * matmul_weights + 6 * layers * hidden * length) * NUMBER_AT(plan, "projected_tokens_per_second");
    cr_expect_float_eq(NUMBER_AT(plan, "mfu"), flops / (gpus * peak_flops), 1e-3);
    EXPECT_CONTAINS(shell_ok("%s", command).out, pool_format(test_pool(), "MFU %.1f%%", 100 * NUMBER_AT(plan, "mfu")));
}

static const char *hash_of(const char *options)
{
    return TEXT_AT(plan_of(options), "curriculum_hash");
}

Test(dry_run, the_curriculum_hash_follows_content_and_nothing_else)
{
    static const char *const same[] = {
        "--set output=other --ranks 2 --set parallel.tensor=2",
        "--set optimizer.eps=0.00000001 --set curriculum.0.steps=6e0",
        "--set curriculum.0.mixture.text=40",
        "--set data.sources.text.path=windows.txt",
    };
    static const char *const different[] = {
        "--set seed=2",
        "--set optimizer.eps=1e-9",
        "--set curriculum.1.steps=5",
        "--set data.packing=documents",
        "--set data.sources.text.path=edited.txt",
    };
    shell_ok("sed 's/$/\\r/' text.txt >windows.txt && sed s/sum/Sum/ text.txt >edited.txt");
    const char *hash = hash_of("");
    cr_expect_str_eq(
        hash, TEXT_AT(json_read_or_fail(SOURCE_FOLDER "/tests/fixtures/format-1/manifest.json"), "curriculum_hash"));
    for (int i = 0; i < COUNT_OF(same); i++)
        cr_expect_str_eq(hash_of(same[i]), hash, "%s", same[i]);
    for (int i = 0; i < COUNT_OF(different); i++)
        cr_expect_str_neq(hash_of(different[i]), hash, "%s", different[i]);
}

Test(dry_run, threads_without_work_need_no_attention_workspace)
{
    const char *options = "--memory 1TiB --set curriculum.1.sequence_length=500 --set parallel.micro_batch=1";
    json_t *few = plan_of(pool_format(test_pool(), "%s --threads 6", options));
    json_t *many = plan_of(pool_format(test_pool(), "%s --threads 24", options));
    cr_expect_eq(INTEGER_AT(many, "memory.0.activations"), INTEGER_AT(few, "memory.0.activations"));
}

/* Llama 3 8B on H100s, with 128 groups of 8 samples. */
static json_t *grpo_plan_of(const char *options)
{
    return json_parse_or_fail(
        shell_ok("minx-train \"$PROJECT/recipes/llama-8b.yaml\" --dry-run --json --set 'curriculum=[{steps: 9, "
                 "sequence_length: 4096, batch_size: 128, learning_rate: {peak: 1e-6}, objective: {name: grpo, "
                 "group_size: 8, max_tokens: 3072, reward: {match: exact}}}]' %s",
                 options)
            .out);
}

Test(dry_run, the_kv_cache_holds_each_prompt_once_and_as_many_samples_as_fit)
{
    const double token_bytes = 32 * 2 * 8 * 128 * 2, groups = 128.0 / 8, group_tokens = 1024 + 8 * 3072;
    const char *options = "--ranks 8 --set 'parallel={shard: optimizer, recompute: full, micro_batch: 1}'";
    json_t *roomy = grpo_plan_of(pool_format(test_pool(), "%s --memory 200GiB", options));
    double shared = NUMBER_AT(roomy, "memory.0.activations") + NUMBER_AT(roomy, "memory.0.generation");
    cr_expect_float_eq(shared / (groups * group_tokens * token_bytes), 1.03, 0.03);

    json_t *tight = grpo_plan_of(options);
    EXPECT_CONTAINS(TEXT_AT(tight, "stages.0.reasons.0"), "draws 32 of its 128 samples at a time");
    cr_expect_gt(NUMBER_AT(tight, "stages.0.projected_step_seconds.generation"),
                 NUMBER_AT(roomy, "stages.0.projected_step_seconds.generation"));
}

static double compute_seconds(const char *numerics, double beta)
{
    const char *options =
        pool_format(test_pool(),
                    "--ranks 8 --memory 1TiB --set numerics=%s --set curriculum.0.objective.beta=%g --set "
                    "'parallel={data: 8, shard: optimizer, recompute: none, micro_batch: 1}'",
                    numerics, beta);
    return NUMBER_AT(grpo_plan_of(options), "stages.0.projected_step_seconds.compute");
}

/* A forward pass is about a third of a training step. */
Test(dry_run, a_kl_penalty_scores_the_reference_and_in_fast_numerics_the_policy_too)
{
    cr_expect_float_eq(compute_seconds("exact", 0.1) / compute_seconds("exact", 0.0), 4.0 / 3.0, 0.1);
    cr_expect_float_eq(compute_seconds("fast", 0.1) / compute_seconds("fast", 0.0), 5.0 / 3.0, 0.1);
}

Test(dry_run, generation_under_fsdp_all_gathers_the_model_for_each_token_and_auto_avoids_that)
{
    const double weight_bytes = 16e9, tokens = 3072, fastest_link = 450e9;
    json_t *sharded = grpo_plan_of("--ranks 64 --set 'parallel={shard: full}'");
    cr_expect_gt(NUMBER_AT(sharded, "stages.0.projected_step_seconds.generation"),
                 tokens * weight_bytes / fastest_link);
    cr_expect_str_eq(TEXT_AT(grpo_plan_of("--ranks 64"), "parallel.shard"), "optimizer");
}
