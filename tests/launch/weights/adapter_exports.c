/* Converting adapters. tests/peers/adapter_exports.py loads the results in PEFT. */
#include "tests/launch/support/exported.h"

SHELL_SUITE(adapter_exports);

#define TUNE "minx-train '" MODELS "/recipe.yaml' --threads 1 --stop-after 2 --set model.from=base "
#define TOKENS "--set 'model.add_tokens=[<|a|>, <|b|>, <|c|>]'"
#define LAYER "model.layers.1."
#define PEFT_FILE "peft/adapter_model.safetensors"

static void adapter_train(const char *family, const char *options)
{
    base_with_tokenizer_create(family);
    shell_ok("rm -rf run peft merged && " TUNE "%s && minx-convert run peft --to peft && "
             "minx-convert run merged --to hf",
             options);
}

/* Expects `merged` to be `base` plus scale * B A, from PEFT's A and B of one of `experts`. */
static void expect_merged(const char *weight, const char *module, double scale, int64_t expert, int64_t experts)
{
    Matrix a = matrix_read(PEFT_FILE, pool_format(test_pool(), "base_model.model.%s.lora_A.weight", module));
    Matrix b = matrix_read(PEFT_FILE, pool_format(test_pool(), "base_model.model.%s.lora_B.weight", module));
    Matrix base = matrix_read("base", weight), merged = matrix_read("merged", weight);
    int64_t rank = a.rows / experts;
    cr_expect(!matrix_rows_equal(base, merged, (Range){0, base.rows}));
    for (int64_t i = 0; i < base.rows; i++) {
        for (int64_t j = 0; j < base.columns; j++) {
            double expected = base.values[i * base.columns + j];
            for (int64_t k = 0; k < rank; k++)
                expected += scale * b.values[i * b.columns + k * experts + expert] *
                            a.values[(expert * rank + k) * a.columns + j];
            cr_assert_float_eq(merged.values[i * base.columns + j], expected, 1e-6, "%s", weight);
        }
    }
}

static json_t *logprobs_of(const char *model)
{
    ShellRun run = shell_ok("minx-generate %s --prompt 'the <|b|>' --max-tokens 4 --json", model);
    return json_at(json_parse_or_fail(run.out), "logprobs");
}

static void expect_exports_generate_as_the_run(void)
{
    json_t *expected = logprobs_of("run");
    cr_expect(json_equal(logprobs_of("peft"), expected));
    cr_expect_float_eq(NUMBER_AT(logprobs_of("merged"), "3"), NUMBER_AT(expected, "3"), 1e-4);
}

Test(adapter_exports, a_merge_adds_the_scaled_product_and_keeps_it_in_f32)
{
    adapter_train("llama", "--set 'model.lora={rank: 3, alpha: 6, modules_to_save: [norm]}' " TOKENS);
    expect_merged(LAYER "self_attn.k_proj.weight", LAYER "self_attn.k_proj", 2.0, 0, 1);
    expect_merged(LAYER "mlp.down_proj.weight", LAYER "mlp.down_proj", 2.0, 0, 1);
    expect_exports_generate_as_the_run();
    cr_expect_str_eq(TEXT_AT(json_read_or_fail("merged/config.json"), "dtype"), "float32");
    cr_expect_str_eq(folder_listing("peft"), "adapter_config.json adapter_model.safetensors generation_config.json "
                                             "tokenizer.json tokenizer_config.json");
    json_t *config = json_read_or_fail("peft/adapter_config.json");
    cr_expect_str_eq(json_format(test_pool(), json_at(config, "trainable_token_indices"), JSON_COMPACT),
                     "{\"lm_head\":[257,258,259],\"model.embed_tokens\":[257,258,259]}");
    cr_expect_str_eq(TEXT_AT(config, "modules_to_save.0"), "model.norm");

    shell_ok("minx-convert peft box --to container && minx-convert peft saved --to checkpoint --shard-size 20KB");
    shell_ok("minx-audit diff merged box && minx-audit diff merged saved");
    shell_ok("minx-convert peft again --to peft && cmp " PEFT_FILE " again/adapter_model.safetensors");
    expect_exit(shell_run("minx-convert run small --to hf --dtype bf16"), 0, "rounding the result");
    shell_ok("minx-audit diff run peft && minx-audit diff run merged && minx-audit diff small peft");
    shell_ok("minx-train run/recipe.resolved.yaml --stop-after 3");
    expect_exit(shell_run("minx-audit diff run merged"), 1, "run and merged differ");
}

Test(adapter_exports, each_expert_merges_with_its_own_matrices)
{
    adapter_train("mixtral", "--set 'model.lora={rank: 2, alpha: 1}'");
    int64_t experts = INTEGER_AT(json_read_or_fail("base/config.json"), "num_local_experts");
    expect_merged(LAYER "block_sparse_moe.experts.2.w2.weight", LAYER "mlp.experts", 0.5, 2, experts);
    expect_exports_generate_as_the_run();
}

Test(adapter_exports, fused_transposed_and_tied_tensors_survive)
{
    adapter_train("gpt2", "--set 'model.lora={rank: 2}' " TOKENS);
    expect_exports_generate_as_the_run();
    adapter_train("gpt2", "--set 'model.lora={rank: 2, modules_to_save: [wte], ensure_weight_tying: true}' " TOKENS);
    expect_exports_generate_as_the_run();
}

Test(adapter_exports, what_peft_cannot_hold_is_refused)
{
    base_with_tokenizer_create("llama");
    expect_exit(shell_run("minx-convert base peft --to peft"), 2, "has no adapter to write");
    shell_ok(TUNE "--set model.lora.rank=1 --set model.config.rms_norm_eps=1e-3");
    expect_exit(shell_run("minx-convert run peft --to peft"), 2, "has another rms_norm_eps than its base");
    cr_expect(path_is_absent("peft"));
}

Test(adapter_exports, tokens_beyond_the_base_need_a_row_in_every_table)
{
    adapter_train("llama", "--set model.lora.rank=1 " TOKENS);
    json_t *config = json_read_or_fail("peft/adapter_config.json");
    json_object_del(json_at(config, "trainable_token_indices"), "lm_head");
    ASSERT_OK(json_write("peft/adapter_config.json", config, test_error()));
    expect_exit(shell_run("minx-generate peft --prompt a"), 2, "does not give lm_head.weight every row up to 259");
}
