/* Hardware profiles, and the layouts that the planner's cost model picks on them. */
#include "tests/launch/support/shell.h"

SHELL_SUITE(hardware);

#define ALL_AUTO "--set 'parallel={tensor: auto, pipeline: auto, context: auto}' "
#define WIDE                                                                              \
    "--set model.config.hidden_size=768 --set model.config.intermediate_size=2048 --set " \
    "model.config.num_key_value_heads=6 "

static json_t *plan_of(const char *options)
{
    return json_parse_or_fail(shell_ok("minx-train --dry-run --json %s", options).out);
}

Test(hardware, llama_70b_fits_512_h100s_with_reasons_and_without_data)
{
    const char *options = "\"$PROJECT/recipes/llama-70b.yaml\" --ranks 512";
    json_t *plan = plan_of(options);
    cr_expect_eq(INTEGER_AT(plan, "parameters"), 70553706496);
    cr_expect_eq(INTEGER_AT(plan, "parallel.data") * INTEGER_AT(plan, "parallel.tensor") *
                     INTEGER_AT(plan, "parallel.pipeline") * INTEGER_AT(plan, "parallel.context"),
                 512);
    cr_expect(json_is_true(json_at(plan, "fits")) && INTEGER_AT(plan, "peak_bytes") <= 78 * GIB);
    cr_expect(strcmp(TEXT_AT(plan, "numerics"), "fast") == 0 && json_is_null(json_at(plan, "curriculum_hash")));
    EXPECT_CONTAINS(TEXT_AT(plan, "stages.0.reasons.3"), "context ");
    /* A token costs 6 FLOPs for each weight of a matmul. The MFU is at most the profile's share for matmuls. */
    const double gpus = 512, peak_flops = 989e12, max_mfu = 0.8, matmul_weights = 69.5e9;
    double bound = gpus * max_mfu * peak_flops / (6 * matmul_weights);
    cr_expect(NUMBER_AT(plan, "projected_tokens_per_second") < bound &&
              NUMBER_AT(plan, "projected_tokens_per_second") > bound / 2);
}

static void expect_fit_without_idle_ranks(json_t *plan, const char *stage)
{
    cr_expect(json_is_true(json_at(plan, "fits")) && INTEGER_AT(plan, "peak_bytes") <= 78 * GIB);
    cr_expect_eq(INTEGER_AT(plan, "idle_ranks"), 0);
    json_t *parallel = json_at(json_at(plan, stage), "parallel");
    cr_expect_eq(INTEGER_AT(parallel, "data") * INTEGER_AT(parallel, "tensor") * INTEGER_AT(parallel, "pipeline") *
                     INTEGER_AT(parallel, "context"),
                 INTEGER_AT(plan, "ranks"));
}

Test(hardware, llama_70b_at_a_million_positions_fits_1024_h100s)
{
    const char *options = "\"$PROJECT/recipes/llama-70b-long-context.yaml\" --ranks 1024";
    json_t *plan = plan_of(options);
    expect_fit_without_idle_ranks(plan, "stages.1");
    cr_expect_gt(INTEGER_AT(plan, "stages.1.parallel.context"), 8);
    expect_fit_without_idle_ranks(plan_of(pool_format(test_pool(), "%s --set curriculum.1.batch_size=1", options)),
                                  "stages.1");
}

Test(hardware, llama_405b_fits_16384_h100s)
{
    json_t *plan = plan_of("\"$PROJECT/recipes/llama-70b.yaml\" --ranks 16384 --set parallel.expert=auto "
                           "--set model.config.hidden_size=16384 --set model.config.intermediate_size=53248 "
                           "--set model.config.num_hidden_layers=126 --set model.config.num_attention_heads=128 "
                           "--set curriculum.0.batch_size=2048 --set curriculum.1.batch_size=2048");
    cr_expect_eq(INTEGER_AT(plan, "parameters"), 405853388800);
    expect_fit_without_idle_ranks(plan, "stages.0");
}

Test(hardware, a_large_moe_spreads_its_experts_and_says_why)
{
    json_t *plan = plan_of("\"$PROJECT/recipes/moe.yaml\" --ranks 256");
    expect_fit_without_idle_ranks(plan, "stages.0");
    cr_expect_gt(INTEGER_AT(plan, "parallel.expert"), 1);
    cr_expect_gt(NUMBER_AT(plan, "stages.0.projected_step_seconds.expert"), 0.0);
    EXPECT_CONTAINS(TEXT_AT(plan, "stages.0.reasons.4"), "expert ");
}

/* At this length nearly all the time is attention's. */
Test(hardware, attention_has_the_share_of_matmuls_unless_a_profile_gives_its_own)
{
    shell_ok("sed 's/ attention_share: [0-9.]*,//' \"$PROJECT/recipes/hardware/h100.yaml\" >older.yaml");
    const char *options = "\"$PROJECT/recipes/llama-70b-long-context.yaml\" --ranks 1024";
    json_t *older = plan_of(pool_format(test_pool(), "%s --hardware older.yaml", options));
    cr_expect_float_eq(NUMBER_AT(older, "stages.1.mfu") / NUMBER_AT(plan_of(options), "stages.1.mfu"), 0.8 / 0.25, 0.4);
}

/* Of the models that recipes name, a dry run needs only a config in the cache. */
Test(hardware, every_shipped_recipe_passes_a_dry_run)
{
    static const struct {
        const char *repository, *fixture;
    } models[] = {{"HuggingFaceTB--SmolLM2-135M-Instruct", "llama"},
                  {"google--flan-t5-small", "t5"},
                  {"google--vit-base-patch16-224", "vit"},
                  {"llava-hf--llava-1.5-7b-hf", "llava"}};
    for (int i = 0; i < COUNT_OF(models); i++)
        shell_ok("model=hub/models--%s commit=$(printf %%040d 1) && "
                 "mkdir -p $model/refs $model/snapshots/$commit && printf $commit >$model/refs/main && "
                 "cp \"$FIXTURES/models/%s/config.json\" $model/snapshots/$commit",
                 models[i].repository, models[i].fixture);
    StringList names;
    ASSERT_OK(folder_list(test_pool(), SOURCE_FOLDER "/recipes", &names, test_error()));
    cr_assert_geq(names.count, 10);
    for (int i = 0; i < names.count; i++) {
        if (!strstr(names.items[i], ".yaml"))
            continue;
        /* A recipe for a cluster names its ranks in a comment. */
        ShellRun run = shell_ok("recipe=\"$PROJECT/recipes/%s\" && HF_HUB_CACHE=hub minx-train \"$recipe\" --dry-run "
                                "--hardware h100 $(grep -o -e '--ranks [0-9]*' \"$recipe\" || echo --ranks 64)",
                                names.items[i]);
        EXPECT_CONTAINS(run.out, "are not measurements");
    }
}

Test(hardware, without_ranks_a_dry_run_finds_enough_nodes)
{
    const char *recipe = "\"$PROJECT/recipes/llama-8b.yaml\" --memory 16GiB";
    int64_t ranks = INTEGER_AT(plan_of(recipe), "ranks");
    cr_expect(ranks > 8 && ranks % 8 == 0);
    expect_exit(shell_run("minx-train %s --dry-run --ranks %d", recipe, (int)ranks / 2), 2, "does not fit in memory");
    cr_expect_eq(INTEGER_AT(plan_of("recipe.yaml --hardware a100 --set parallel.data=3"), "ranks"), 3);
}

/* The first stage is the one that is refused, and the second needs more ranks than it. */
Test(hardware, a_refusal_names_enough_ranks_for_every_stage)
{
    const char *command = "minx-train \"$PROJECT/recipes/llama-70b-long-context.yaml\" --dry-run";
    expect_exit(shell_run("%s --ranks 32", command), 2, "does not fit in memory");
    expect_exit(shell_run("%s --ranks 16 --set parallel.tensor=3", command), 2, "but on 64 with as much memory each");
}

Test(hardware, auto_follows_the_shape_of_the_work)
{
    static const struct {
        const char *options, *chosen_axis;
    } cases[] = {
        {"--set curriculum.0.batch_size=64 --set curriculum.0.sequence_length=512", "parallel.data"},
        {"--set curriculum.0.batch_size=1 --set curriculum.0.sequence_length=32", "parallel.tensor"},
        {"--set curriculum.0.batch_size=1 --set curriculum.0.sequence_length=65536", "parallel.context"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        cr_expect_eq(INTEGER_AT(plan_of(pool_format(test_pool(), "recipe.yaml --hardware cpu " ALL_AUTO WIDE "%s",
                                                    cases[i].options)),
                                cases[i].chosen_axis),
                     2, "%s", cases[i].chosen_axis);
}

Test(hardware, a_slow_network_in_a_users_profile_calls_for_a_pipeline)
{
    shell_ok(
        "mkdir 'my cluster' && cp recipe.yaml 'my cluster' && echo 'hardware: slow.yaml' >>'my cluster/recipe.yaml' && "
        "sed 's/per_node: 2/per_node: 1/; s/3.1e9/1e8/' \"$PROJECT/recipes/hardware/cpu.yaml\" >'my "
        "cluster/slow.yaml'");
    json_t *plan = plan_of("'my cluster/recipe.yaml' --ranks 3 " ALL_AUTO WIDE "--set curriculum.0.batch_size=64");
    cr_expect_eq(INTEGER_AT(plan, "parallel.pipeline"), 3);
    EXPECT_CONTAINS(TEXT_AT(plan, "stages.0.reasons.2"), "pipeline 3, not 1: that is projected to take");
}

Test(hardware, training_goes_on_where_the_profile_is_of_another_device)
{
    ShellRun run = shell_ok("mpirun -n 2 minx-train recipe.yaml --stop-after 1 --set hardware=h100 " ALL_AUTO);
    EXPECT_CONTAINS(run.err, "the recipe's hardware is H100, but the ranks compute on CPUs");
}

Test(hardware, a_bad_profile_is_refused_by_name)
{
    shell_ok("sed s/memory_bandwidth/memory_bandwith/ \"$PROJECT/recipes/hardware/h100.yaml\" >typo.yaml && "
             "sed 's/ fast: 989e12,//' \"$PROJECT/recipes/hardware/h100.yaml\" >short.yaml");
    static const struct {
        const char *arguments, *message;
    } options[] = {
        {"--hardware h10", "there is no hardware profile 'h10'; use cpu, a100, h100 or h200"},
        {"--hardware typo.yaml", "typo.yaml:8: unknown key 'memory_bandwith'"},
        {"--hardware short.yaml", "needs the key 'fast'"},
        {"--hardware cpu --set numerics=fast", "fast needs a GPU"},
    };
    for (int i = 0; i < COUNT_OF(options); i++)
        expect_exit(shell_run("minx-train recipe.yaml --dry-run %s", options[i].arguments), 2, options[i].message);
}
