/* LoRA's base in its stored types: what it computes, what it costs, and where it is not kept. */
#include "tests/launch/support/shell.h"

SHELL_SUITE(stored_base);

/* The validation text is one window of 32 targets. Dividing by a power of two rounds nothing, so its mean loss has the
 * bits that minx-eval prints. */
static void recipe_write(void)
{
    text_put("held.jsonl", "{\"text\": \"Thirty-two bytes, then their EOS\"}\n");
    shell_ok("yes '{\"text\": \"Some words to train on.\"}' | head -n 20 >text.jsonl");
    text_put("lora.yaml", "output: run\n"
                          "model: {lora: {rank: 2}}\n"
                          "data: {sources: {text: {path: text.jsonl, validation: held.jsonl}}}\n"
                          "curriculum: [{steps: 2, sequence_length: 32, batch_size: 2, learning_rate: 1e-2}]\n");
}

static json_t *lora_train(const char *launcher, const char *base, const char *options)
{
    static int runs;
    return json_parse_or_fail(shell_ok("%s minx-train lora.yaml --json --set output=run-%d --set model.from=%s %s",
                                       launcher, runs++, base, options)
                                  .out);
}

static const char *base_dtypes(json_t *result)
{
    return json_format(test_pool(), json_at(result, "base_dtypes"), JSON_COMPACT);
}

typedef struct {
    const char *name, *fixture;
    const char *conversion; /* NULL for the fixture as it is */
    const char *dtypes;
} Base;

static const Base bases[] = {
    {.name = "bf16", .fixture = "llama", .conversion = "hf --dtype bf16", .dtypes = "[\"bf16\"]"},
    {.name = "f16", .fixture = "gpt2", .conversion = "torch --dtype f16", .dtypes = "[\"f16\"]"},
    {.name = "int8", .fixture = "mixtral", .conversion = "container --dtype int8", .dtypes = "[\"bf16\",\"int8\"]"},
    {.name = "fp8", .fixture = "llama", .conversion = "container --dtype fp8", .dtypes = "[\"fp8\"]"},
    {.name = "published", .fixture = "minimax-fp8", .dtypes = "[\"bf16\",\"fp8\"]"},
};

/* The fixtures have no tokenizer, which minx-eval needs. */
static void base_create(const Base *base)
{
    shell_ok("cp -r " MODELS "/%s source && cp exported/tokenizer* source", base->fixture);
    if (base->conversion)
        shell_ok("minx-convert source %s --to %s && rm -r source", base->name, base->conversion);
    else
        shell_ok("mv source %s", base->name);
}

/* Its f32 export has the same values, but multiplies int8's scales into the weights where we scale the sums. */
Test(stored_base, each_type_has_the_loss_of_minx_eval_and_trains_like_its_f32_export)
{
    recipe_write();
    shell_ok("minx-train recipe.yaml --stop-after 1 && minx-convert run exported --to hf");
    for (int i = 0; i < COUNT_OF(bases); i++) {
        const char *base = bases[i].name;
        base_create(&bases[i]);
        json_t *stored = lora_train("", base, "");
        json_t *eval = json_parse_or_fail(
            shell_ok("minx-eval %s --text held.jsonl --length 32 --json", TEXT_AT(stored, "checkpoint")).out);
        cr_expect_str_eq(base_dtypes(stored), bases[i].dtypes);
        cr_expect_eq(NUMBER_AT(stored, "val_loss"), NUMBER_AT(eval, "loss"), "%s", base);

        shell_ok("rm -rf f32 && minx-convert %s f32 --to hf --dtype f32", base);
        json_t *exported = lora_train("", "f32", "");
        if (strcmp(base, "int8") == 0)
            cr_expect_float_eq(NUMBER_AT(stored, "val_loss"), NUMBER_AT(exported, "val_loss"), 1e-5);
        else
            cr_expect_str_eq(TEXT_AT(stored, "fingerprint"), TEXT_AT(exported, "fingerprint"), "%s", base);
    }
}

/* The second stage reads the base again in another layout, and so does the resume. The second tensor rank's columns
 * start within a block of FP8, and FSDP's shards end within the experts. */
Test(stored_base, a_published_fp8_base_is_read_again_for_each_layout)
{
    recipe_write();
    const char *base = MODELS "/minimax-fp8";
    shell_ok("sed -i 's/^curriculum: \\[\\(.*\\)\\]/curriculum: [\\1, \\1]/' lora.yaml");
    const char *layouts = "--set output=moved --set 'curriculum.0.parallel={tensor: 2}' "
                          "--set 'curriculum.1.parallel={tensor: 1, data: 2, shard: full}'";
    lora_train("mpirun -n 2", base, pool_format(test_pool(), "%s --stop-after 3", layouts));
    cr_expect_str_eq(TEXT_AT(lora_train("", base, "--set output=moved"), "fingerprint"),
                     TEXT_AT(lora_train("", base, ""), "fingerprint"));
}

static json_t *plan_of_8b(const char *options)
{
    return json_parse_or_fail(
        shell_ok("minx-train \"$PROJECT/recipes/llama-8b-lora.yaml\" --dry-run --json %s", options).out);
}

/* PEFT counts 41,943,040 parameters for rank 16 on all of Llama 3 8B's linear layers. */
Test(stored_base, an_8b_model_fits_one_gpu_of_24_gib)
{
    const double base = 8030261248, adapter = 41943040;
    json_t *plan = plan_of_8b("--ranks 1 --memory 23GiB");
    cr_expect(json_is_true(json_at(plan, "fits")) && INTEGER_AT(plan, "peak_bytes") <= 23 * GIB);
    cr_expect_eq(NUMBER_AT(plan, "trainable_parameters"), adapter);
    cr_expect_float_eq(NUMBER_AT(plan, "memory.0.weights") / (2 * (base + adapter)), 1.0, 1e-3);
    cr_expect_eq(NUMBER_AT(plan, "memory.0.optimizer"), 12 * adapter);
    cr_expect_eq(NUMBER_AT(plan, "checkpoint_bytes"), 12 * adapter);

    plan = plan_of_8b("--ranks 8 --set 'parallel={data: 8, shard: full}' --set numerics=exact");
    cr_expect_float_eq(NUMBER_AT(plan, "memory.0.weights") / ((2 * base + 4 * adapter) / 8), 1.0, 1e-2);
    cr_expect_lt(INTEGER_AT(plan, "memory.0.buffers"), 2 * GIB + 64 * MIB, "two copies of the head, in bf16");
}

Test(stored_base, only_a_dry_run_can_do_without_a_base)
{
    expect_exit(shell_run("minx-train recipe.yaml --set model.lora.rank=2"), 2, "needs a model to adapt");
    expect_exit(shell_run("minx-audit lock recipe.yaml --set model.lora.rank=2"), 2, "needs a model to adapt");
    EXPECT_CONTAINS(shell_ok("minx-train recipe.yaml --set model.lora.rank=2 --dry-run").out, "frozen in bf16");
    shell_ok("mkdir config_alone && cp " MODELS "/minimax-fp8/config.json config_alone");
    const char *from = "--set 'model={from: config_alone, lora: {rank: 2}}' --dry-run --hardware a100 --ranks 1";
    EXPECT_CONTAINS(shell_ok("minx-train recipe.yaml %s", from).out, "frozen in bf16 and fp8");
}

static json_t *train_within_plan(const char *options)
{
    json_t *result = lora_train("", "base", pool_format(test_pool(), "%s --threads 1 --stop-after 1", options));
    int64_t excess = INTEGER_AT(result, "measured_peak_bytes") - INTEGER_AT(result, "peak_bytes");
    cr_expect_lt(llabs(excess), 10 * MIB, "%s: %lld MiB beyond the plan", options, (long long)excess / MIB);
    return result;
}

/* The base is 30 MiB in bf16, so neither a copy of it nor the buffers that it was read through could hide. */
Test(stored_base, the_measured_peak_and_the_checkpoint_are_as_planned)
{
#ifdef MINX_SANITIZED
    cr_skip_test("the sanitizers take memory of their own");
#endif
    recipe_write();
    shell_ok("minx-train recipe.yaml --stop-after 1 --set curriculum.0.batch_size=1 --set model.config.hidden_size=384 "
             "--set model.config.intermediate_size=4096 --set output=wide && "
             "minx-convert wide base --to hf --dtype bf16");
    json_t *result = train_within_plan("--set output=adapted");
    train_within_plan("--set model.lora=null --set 'model.freeze=[model.layers.*]'");
    double written = json_number_value(json_parse_or_fail(shell_ok("cat adapted/checkpoints/*/*.h5 | wc -c").out));
    cr_expect_float_eq(written / (12 * NUMBER_AT(result, "trainable_parameters")), 1.0, 0.2);
}
