/* PEFT's adapters as a MODEL. What one must compute is what the test's own merge of it computes. */
#include <math.h>
#include <stdlib.h>

#include "models/weights/formats/tensor_file.h"
#include "tests/launch/support/adapters.h"
#include "tests/support/mock_hub.h"

ADAPTER_SUITE(adapters);

#define INPUTS "--inputs \"$MODELS/llama/expected.safetensors\" "
#define CONFIG "a/adapter_config.json"

static const TestAdapter of_llama = {"base", "a", "q_proj v_proj o_proj up_proj down_proj"};

static struct {
    float *values;
    int64_t count;
} wanted;

/* `command` is minx-eval with a model. */
static float *logits_of(const char *command, int64_t *count)
{
    shell_ok("rm -f logits.safetensors && %s " INPUTS "--tolerance 1e9 --save logits.safetensors", command);
    TensorFile file;
    ASSERT_OK(tensor_file_open(test_pool(), "logits.safetensors", &file, test_error()));
    const StoredTensor *logits = tensor_file_find(&file, "logits");
    Range rows = {0, stored_rows(logits)}, columns = {0, stored_columns(logits)};
    *count = rows.count * columns.count;
    float *values = POOL_NEW(test_pool(), float, *count);
    ASSERT_OK(stored_read(logits, rows, columns, values, test_error()));
    return values;
}

/* Makes a model's logits those that later commands are compared with. */
static void logits_save(const char *model)
{
    wanted.values = logits_of(quoted("minx-eval %s", model), &wanted.count);
}

static bool logits_agree(const char *command, double tolerance)
{
    int64_t count = 0;
    const float *found = logits_of(command, &count);
    bool agree = count == wanted.count;
    for (int64_t i = 0; agree && i < count; i++)
        agree = fabs((double)found[i] - (double)wanted.values[i]) <= tolerance;
    return agree;
}

static void expect_logits(const char *command, double tolerance)
{
    cr_expect(logits_agree(command, tolerance), "%s", command);
}

Test(adapters, an_adapter_gives_the_logits_of_its_merge)
{
    const TestAdapter adapters[] = {
        of_llama,
        {.base = "base", .folder = "old", .modules = "k_proj", .config = "'merge_weights': false", .is_old = true},
        {.base = MODELS "/gpt2", .folder = "gpt2", .modules = "c_attn c_proj", .is_transposed = true},
        {MODELS "/mixtral", "pieces", "q_proj gate w1 w2 w3"},
        {.base = MODELS "/mixtral",
         .folder = "stack",
         .modules = "w2",
         .config = "'target_modules': null, 'target_parameters': ['down_proj']",
         .stacks_experts = true},
    };
    for (int i = 0; i < COUNT_OF(adapters); i++) {
        adapter_write(adapters[i]);
        logits_save(quoted("%s-merged", adapters[i].folder));
        expect_logits(quoted("minx-eval %s", adapters[i].folder), 1e-4);
    }
    logits_save("a-merged");
    cr_expect_not(logits_agree("minx-eval base", 0.1));
    expect_logits("minx-eval a/adapter_model.safetensors", 1e-4);
}

Test(adapters, a_saved_head_unties_the_base_and_goes_on_training)
{
    adapter_write((TestAdapter){.base = MODELS "/qwen3",
                                .folder = "a",
                                .modules = "q_proj",
                                .config = "'modules_to_save': ['lm_head']",
                                .saves_head = true});
    logits_save("a-merged");
    expect_logits("minx-eval a", 1e-4);
    const char *train = "minx-train lora.yaml --set 'model={from: a}' --set curriculum.0.learning_rate=0";
    shell_ok("%s --stop-after 2 && %s && minx-audit replay run && minx-convert run out --to hf", train, train);
    expect_logits("minx-eval run", 1e-4);
    expect_logits("minx-eval out", 1e-4);
    shell_ok("minx-convert run again --to peft");
    expect_logits("minx-eval again", 1e-4);
}

Test(adapters, a_proof_of_compute_depends_on_the_adapter)
{
    adapter_write(of_llama);
    shell_ok("minx-train lora.yaml --stop-after 1 --set model.lora=null && minx-convert run bytes --to hf && "
             "cp bytes/tokenizer* base");
    const char *const models[] = {"base", "a"};
    json_t *artifacts[2];
    for (int i = 0; i < 2; i++) {
        server_start(0, quoted("%s --poc --served-model-name m", models[i]));
        artifacts[i] = json_at(post_json("/api/v1/pow/generate",
                                         "{'block_hash': 'b', 'block_height': 1, 'public_key': 'k', 'node_id': 0, "
                                         "'node_count': 1, 'params': {'model': 'm', 'seq_len': 8}, 'nonces': [0], "
                                         "'wait': true}"),
                               "artifacts");
        server_stop();
    }
    cr_expect_not(json_equal(artifacts[0], artifacts[1]));
}

Test(adapters, every_layout_and_device_gives_the_same_bits)
{
    adapter_write((TestAdapter){MODELS "/mixtral", "a", "q_proj v_proj o_proj gate w1 w2 w3"});
    logits_save("a");
    expect_logits("mpirun -n 4 minx-eval a --tensor 2 --pipeline 2", 0.0);
    expect_logits("mpirun -n 2 minx-eval a --tensor 1 --expert 2", 0.0);
    shell_emulate_gpus("0");
    expect_logits("minx-eval a --numerics exact", 0.0);
}

Test(adapters, a_base_may_be_a_container_of_any_type_and_be_streamed)
{
    adapter_write(of_llama);
    logits_save("a");
    shell_ok("minx-convert base bf16 --to container");
    expect_logits("minx-eval a --base bf16", 0.0);
    const char *const types[] = {"int8", "fp8"};
    for (int i = 0; i < COUNT_OF(types); i++) {
        /* An export holds the container's values as floats, with the scales applied. */
        shell_ok("rm -rf c floats && minx-convert base c --to container --dtype %s && "
                 "minx-convert c floats --to hf --dtype f32",
                 types[i]);
        logits_save("a --base floats");
        expect_logits("minx-eval a --base c", 1e-4);
    }
    logits_save("a --base c");
    expect_logits("mpirun -n 2 minx-eval a --base c --memory-budget 1GiB", 0.0);
    shell_emulate_gpus("0");
    expect_logits("minx-eval a --base c --numerics fast", 0.25);
}

Test(adapters, a_plan_counts_the_adapter)
{
    adapter_write(of_llama);
    shell_ok("minx-convert base c --to container");
    const char *const pairs[][2] = {{"base", "a"}, {"c", "a --base c"}};
    for (int i = 0; i < COUNT_OF(pairs); i++) {
        int64_t bytes[2];
        for (int j = 0; j < 2; j++) {
            ShellRun run = shell_ok("minx-generate %s --ids 1 --dry-run --json", pairs[i][j]);
            bytes[j] = INTEGER_AT(json_parse_or_fail(run.out), "plan.resident");
        }
        /* Each of 3 layers has five modules of rank 3, whose inputs and outputs add up to 276. */
        cr_expect_geq(bytes[1] - bytes[0], (int64_t)sizeof(float) * 3 * 3 * 276);
    }
}

Test(adapters, an_option_or_a_tensor_that_would_not_be_obeyed_is_refused_by_name)
{
    static const char *const cases[][3] = {
        {"use_dora", "true", "use_dora is true"},
        {"bias", "'lora_only'", "bias is lora_only"},
        {"peft_type", "'LOHA'", "peft_type is LOHA"},
        {"task_type", "'SEQ_CLS'", "task_type is SEQ_CLS"},
        {"init_lora_weights", "'pissa_niter_4'", "init_lora_weights is pissa_niter_4"},
        {"alora_invocation_tokens", "[1]", "alora_invocation_tokens is set"},
        {"from_the_future", "0", "from_the_future is set"},
        {"r", "0", ": r must be"},
        {"r", "4", "q_proj.lora_A.weight has the shape [3, 18], but the config asks for [4, 18]"},
        {"layers_to_transform", "[0, 1]", "holds the tensor model.layers.2.mlp.down_proj.lora_A.weight"},
        {"target_modules", "'all-linear'", "lacks the tensor model.layers.0.self_attn.k_proj.lora_A.weight"},
        {"modules_to_save", "['lm_head']", "lacks the tensor lm_head.weight"},
        {"base_model_name_or_path", "null", "has no base_model_name_or_path"},
        {"base_model_name_or_path", "'a'", "is itself an adapter"},
    };
    adapter_write(of_llama);
    const char *original = text_get(CONFIG).bytes;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_put(CONFIG, original);
        json_file_set(CONFIG, cases[i][0], cases[i][1]);
        expect_exit(shell_run("minx-generate a --ids 1"), 2, cases[i][2]);
    }
    text_put(CONFIG, original);
    json_file_set(CONFIG, "from_the_future", "false");
    json_file_set(CONFIG, "megatron_core", "'megatron.core'");
    shell_ok("minx-generate a --ids 1 --max-tokens 1");
    expect_exit(shell_run("minx-generate base --base base --ids 1"), 2, "is no adapter");
    expect_exit(shell_run("rm a/*.safetensors && minx-generate a --ids 1"), 2, "but no adapter_model.safetensors");
}

Test(adapters, the_base_is_found_as_peft_finds_it_or_where_the_user_says)
{
    adapter_write((TestAdapter){"./base", "a", "q_proj"});
    logits_save("a");
    shell_ok("mkdir -p project/out && mv base project && mv a project/out");
    expect_logits("minx-eval project/out/a", 0.0);
    shell_ok("mv project/out/a .");
    expect_exit(shell_run("minx-generate a --ids 1"), 2, "Say where the base is with --base");
    expect_logits("minx-eval a --base project/base", 0.0);
    shell_ok("cp project/base/* a");
    expect_logits("minx-eval a", 0.0);
    shell_ok("minx-eval a/model.safetensors " INPUTS);
}

Test(adapters, an_adapter_comes_from_the_hub)
{
    adapter_write(of_llama);
    logits_save("a");
    MockFile files[3] = {{"adapter_config.json"}, {"adapter_model.safetensors"}};
    for (int i = 0; i < 2; i++) {
        Text content = text_get(path_join(test_pool(), "a", files[i].name));
        files[i].content = content.bytes;
        files[i].size = content.size;
    }
    MockHub hub = {files};
    mock_hub_start(&hub);
    unsetenv("HF_HUB_OFFLINE");
    expect_exit(shell_run("minx-eval " MOCK_MODEL " " INPUTS), 2, "may not choose among your files");
    expect_logits("minx-eval " MOCK_MODEL " --base base", 0.0);
    mock_hub_stop(&hub);
    expect_logits("HF_HUB_OFFLINE=1 minx-eval " MOCK_MODEL " --base base", 0.0);
}

Test(adapters, the_revision_of_a_base_on_the_hub_is_obeyed)
{
    adapter_write(of_llama);
    logits_save("a");
    shell_ok("R=cache/hub/models--org--base && mkdir -p $R/snapshots $R/refs && cp -r base $R/snapshots/" MOCK_COMMIT
             " && cp -r a-merged $R/snapshots/" MOCK_NEXT_COMMIT " && printf " MOCK_COMMIT " >$R/refs/v1 && "
             "printf " MOCK_NEXT_COMMIT " >$R/refs/main");
    json_file_set(CONFIG, "base_model_name_or_path", "'org/base'");
    cr_expect_not(logits_agree("minx-eval a", 0.1));
    json_file_set(CONFIG, "revision", "'v1'");
    expect_logits("minx-eval a", 0.0);
}

static json_t *lock_of(const char *model)
{
    return json_parse_or_fail(shell_ok("minx-audit lock %s", model).out);
}

Test(adapters, its_own_tokenizer_template_and_generation_config_win_and_the_base_fills_in)
{
    adapter_write(of_llama);
    shell_ok("minx-train lora.yaml --stop-after 1 --set model.lora=null && minx-convert run bytes --to hf && "
             "cp bytes/tokenizer* base");
    text_put("base/chat_template.jinja", "base {{ messages[0].content }}");
    text_put("base/generation_config.json", "{\"temperature\": 0.5}");
    json_t *base = lock_of("base");
    expect_exit(shell_run("minx-data tokenize a --file text.txt"), 0, "the base of");
    cr_expect(json_equal(json_at(lock_of("a"), "generation"), json_at(base, "generation")));

    shell_ok("cp base/tokenizer* a");
    json_file_set("a/tokenizer_config.json", "eos_token", "'A'");
    json_t *own = lock_of("a");
    cr_expect_str_neq(TEXT_AT(own, "tokenizer"), TEXT_AT(base, "tokenizer"));
    cr_expect_not_null(TEXT_AT(own, "generation.chat_sha256"));

    shell_ok("rm a/tokenizer*");
    text_put("a/chat_template.jinja", "own {{ messages[0].content }}");
    text_put("a/generation_config.json", "{\"temperature\": 0.25}");
    own = lock_of("a");
    cr_expect_str_eq(TEXT_AT(own, "tokenizer"), TEXT_AT(base, "tokenizer"));
    cr_expect_str_neq(TEXT_AT(own, "generation.chat_sha256"), TEXT_AT(base, "generation.chat_sha256"));
    cr_expect_eq(NUMBER_AT(own, "generation.config.temperature"), 0.25);
}

Test(adapters, a_server_replies_as_the_merged_model_does_and_its_lock_covers_both_parts)
{
    adapter_write(of_llama);
    shell_ok("minx-train lora.yaml --stop-after 1 --set model.lora=null && minx-convert run bytes --to hf && "
             "cp bytes/tokenizer* base && cp bytes/tokenizer* a-merged && minx-audit lock a >a.lock");
    json_t *want = json_parse_or_fail(shell_ok("minx-generate a-merged --prompt ab --max-tokens 6 --json").out);
    server_start(0, "a --locked a.lock");
    json_t *reply = post_json(COMPLETIONS_ROUTE, "{'prompt': 'ab', 'max_tokens': 6, 'temperature': 0}");
    cr_expect_str_eq(TEXT_AT(reply, "choices.0.text"), TEXT_AT(want, "text"));
    server_stop();

    expect_exit(shell_run("minx-generate a --base a-merged --ids 1 --locked a.lock"), 2, "base.sha256 is");
    expect_exit(shell_run("minx-generate base --ids 1 --locked a.lock"), 2, "weights.sha256 is");
    json_file_set(CONFIG, "lora_alpha", "6");
    expect_exit(shell_run("minx-generate a --ids 1 --locked a.lock"), 2, "config.lora_sha256 is");
}
