/* Weight streaming gives the same bits as resident weights, within the memory budget. */
#include <stdlib.h>

#include "core/math/rng.h"
#include "models/inference/memory_budget.h"
#include "models/inference/model_loader.h"
#include "models/inference/scorer.h"
#include "models/weights/sources/adapter.h"
#include "tests/launch/support/adapters.h"
#include "tests/support/model_fixture.h"

SHELL_SUITE(streaming);

enum { LENGTH = 21, PROMPT = 17 };

/* Returns the logits, [LENGTH, vocab], of a prefill and then single decoding steps. The weights get `spare` bytes more
 * than the smallest offload plan needs, or all stay resident if that is negative. */
static float *logits_within(ModelSource *source, const Model *model, TestBackend kind, int64_t spare, bool *streamed)
{
    Pool pool = {0};
    World world = {.size = 1, .device_memory = GIB};
    Backend *backend = NULL;
    Placement placement = layout_placement(&pool, &world, model, (TestLayout){.backend = kind}, &backend);
    EngineConfig config = {
        .task = TASK_LOGITS,
        .world = &world,
        .placement = &placement,
        .backend = backend,
        .log = &(Log){0},
        .source = source,
        .max_model_len = LENGTH,
        .max_encoder_rows = model->encoder.mode ? PROMPT : 0,
    };
    InferencePlan plan;
    ASSERT_OK(inference_plan_create(&pool, config, &plan, test_error()));
    const WeightAccess *accesses = memory_budget_measure(&pool, &plan).accesses;
    OffloadPlan smallest = offload_plan_create(&pool, &placement, source, accesses, backend->host_memory, 0);
    OffloadPlan offload = offload_plan_create(&pool, &placement, source, accesses, backend->host_memory,
                                              offload_plan_bytes(&smallest) + spare);
    cr_assert(spare < 0 || offload_plan_bytes(&offload) <= offload_plan_bytes(&smallest) + spare);
    if (spare >= 0)
        plan.offload = &offload;
    *streamed = plan.offload->staging_bytes > 0;

    Scorer scorer;
    Weights *weights = NULL;
    ASSERT_OK(model_loader_load(&pool, &plan, &weights, test_error()));
    ASSERT_OK(scorer_open(&pool, &plan, weights, &scorer, test_error()));
    int32_t ids[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        ids[i] = i * i * 37 % (int32_t)model->vocab_size;
    scorer.encoder_inputs = (EncoderInputs){&(EncoderInput){PROMPT, ids}, model->encoder.mode != ENCODER_NONE};
    float *logits = POOL_NEW(test_pool(), float, LENGTH * model->vocab_size);
    Range chunk = {0, PROMPT};
    while (chunk.first < LENGTH) {
        const float *chunk_logits = scorer_logits(&scorer, (Tokens){ids + chunk.first, chunk.count});
        memcpy(logits + chunk.first * model->vocab_size, chunk_logits,
               (size_t)(chunk.count * model->vocab_size) * sizeof(float));
        chunk = (Range){range_end(chunk), 1};
    }
    pool_free(&pool);
    return logits;
}

static void offload_plans_check(const char *folder, int plan_count)
{
    ModelSource source;
    Model model;
    Log log = {0};
    ASSERT_OK(source_open(test_pool(), &log, "", folder, NULL, &source, test_error()) &&
              source_open_base(test_pool(), &log, (BaseChoice){.option = ""}, &source, test_error()) &&
              source_build_model(test_pool(), &source, &model, test_error()) &&
              source_open_weights(test_pool(), &log, &model, &source, test_error()));
    bool streamed;
    int streamed_plans = 0;
    const float *expected = logits_within(&source, &model, TEST_NATIVE, -1, &streamed);
    cr_assert(!streamed);
    for (int seed = 0; seed < plan_count; seed++) {
        Rng rng = rng_create(folder, seed);
        TestBackend kind = seed % 3 == 2 ? TEST_DEFERRED : TEST_NATIVE;
        if (seed == 1)
            kind = TEST_CUDA_MPI;
        int64_t spare = seed < 2 ? 0 : rng_integer(&rng, 0, source_base(&source)->container->files->bytes);
        const float *found = logits_within(&source, &model, kind, spare, &streamed);
        cr_assert(memcmp(found, expected, (size_t)(LENGTH * model.vocab_size) * sizeof(float)) == 0, "%s, seed %d",
                  folder, seed);
        if (streamed)
            streamed_plans++;
    }
    cr_expect_geq(streamed_plans, plan_count / 4, "%s", folder);

    /* Experts in int8 are read in tiles even where they are resident. */
    if (!model_expert_count(&model))
        return;
    const float *resident = logits_within(&source, &model, TEST_CUDA_MPI, -1, &streamed);
    cr_expect(memcmp(resident, expected, (size_t)(LENGTH * model.vocab_size) * sizeof(float)) == 0, "%s", folder);
}

Test(streaming, an_adapter_stays_resident_while_its_base_streams)
{
    adapter_write((TestAdapter){MODELS "/mixtral", "adapter", "q_proj o_proj w1 w2 w3"});
    shell_ok("minx-convert " MODELS "/mixtral base --to container --dtype int8");
    json_file_set("adapter/adapter_config.json", "base_model_name_or_path", "'base'");
    offload_plans_check("adapter", 4);
}

#define MODEL_MAKE(folder, keys)                                                                            \
    shell_ok("minx-train recipe.yaml --stop-after 1 --set output=" folder                                   \
             "-run --set 'model.config={vocab_size: 301, " keys "}' && minx-convert " folder "-run " folder \
             " --to container")

Test(streaming, logits_are_the_same_under_every_offload_plan)
{
    MODEL_MAKE("dense", "model_type: qwen2, tie_word_embeddings: true, hidden_size: 72, intermediate_size: 100, "
                        "num_hidden_layers: 2, num_attention_heads: 6, num_key_value_heads: 3");
    MODEL_MAKE("sparse", "model_type: mixtral, num_local_experts: 9, hidden_size: 40, intermediate_size: 45, "
                         "num_hidden_layers: 2, num_attention_heads: 2");
    shell_ok("minx-convert " SOURCE_FOLDER "/tests/fixtures/models/flan-t5 t5 --to container");
    shell_ok(
        "minx-convert dense fp8 --to container --dtype fp8 && minx-convert sparse int8 --to container --dtype int8");
    offload_plans_check("dense", 30);
    offload_plans_check("sparse", 30);
    offload_plans_check("fp8", 12);
    offload_plans_check("int8", 12);
    offload_plans_check("t5", 8);
}

/* Returns the smallest budget that works, which the error for a smaller one states. */
static int min_budget_mib(const char *command)
{
    ShellRun run = shell_run("%s --memory-budget 1MiB", command);
    expect_exit(run, 2, "the smallest that works is --memory-budget ");
    return (int)strtol(strstr(run.err, "--memory-budget ") + strlen("--memory-budget "), NULL, 10);
}

/* Returns rank 0's last event of this kind. */
static json_t *event_find(const char *kind)
{
    json_t *found = NULL;
    char *text = text_get("events").bytes;
    while (text && *text) {
        json_t *event = json_parse_or_fail(strsep(&text, "\n"));
        if (strcmp(TEXT_AT(event, "event"), kind) == 0 && !INTEGER_AT(event, "rank"))
            found = event;
    }
    cr_assert(found, "no event '%s'", kind);
    return found;
}

static ShellRun run_within(const char *command, int budget)
{
    ShellRun run = shell_ok("rm -f events; %s --memory-budget %dMiB --events events", command, budget);
    json_t *plan = json_at(event_find("plan"), "plan");
    cr_expect_eq(INTEGER_AT(plan, "working_set") + INTEGER_AT(plan, "resident") + INTEGER_AT(plan, "staging") +
                     INTEGER_AT(plan, "cache") + INTEGER_AT(plan, "headroom"),
                 (int64_t)budget * MIB);
#ifndef MINX_SANITIZED
    cr_expect(json_is_true(json_at(event_find("end"), "budget_held")) && !strstr(run.err, "more than its budget"));
#endif
    return run;
}

#define WIDE "hidden_size: 384, num_hidden_layers: 4, num_attention_heads: 6, num_key_value_heads: 3, "
#define GENERATE "minx-generate model --prompt 'To be, or not to be' --max-tokens 4 --ignore-eos --json"

Test(streaming, a_larger_budget_reads_less_and_no_layout_changes_a_bit)
{
    MODEL_MAKE("model", WIDE "model_type: llama, intermediate_size: 1300");
    const char *expected = shell_ok(GENERATE).out;
    int64_t read = INT64_MAX;
    int min_budget = min_budget_mib(GENERATE);
    /* With 40 MiB more than the minimum, the whole model is resident. */
    for (int more = 0; more <= 40; more += 20) {
        cr_expect_str_eq(run_within(GENERATE, min_budget + more).out, expected);
        int64_t now = INTEGER_AT(event_find("plan"), "plan.read_each_pass");
        cr_expect(now < read && (now == 0) == (more == 40));
        cr_expect_leq(llabs(INTEGER_AT(event_find("pass"), "bytes_read") - now), now / 4);
        read = now;
    }
    static const char *const layouts[] = {"mpirun -n 3 " GENERATE, "mpirun -n 2 " GENERATE " --pipeline 2"};
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        cr_expect_str_eq(run_within(layouts[i], min_budget_mib(layouts[i])).out, expected);
        cr_expect_gt(INTEGER_AT(event_find("plan"), "plan.staging"), 0);
    }
    const char *eval = "head -c 300 text.txt > short.txt; minx-eval model --text short.txt --json";
    cr_expect_str_eq(run_within(eval, min_budget_mib(eval)).out, shell_ok("%s", eval).out);
    expect_exit(shell_run("minx-generate model-run --prompt a --memory-budget %dMiB", min_budget_mib(GENERATE)), 2,
                "use minx-convert --to container");
}

Test(streaming, a_server_reads_the_weights_once_for_a_whole_batch)
{
    static const char request[] =
        "{'prompt': ['a', 'bc', 'def', 'g'], 'max_tokens': 6, 'temperature': 0, 'logprobs': 1, 'ignore_eos': true}";
    MODEL_MAKE("model", WIDE "model_type: llama, intermediate_size: 1300");
    server_start(0, "model");
    json_t *expected = json_at(post_json(COMPLETIONS_ROUTE, request), "choices");
    server_stop();
    server_start(0, pool_format(test_pool(), "model --events events --memory-budget %dMiB",
                                min_budget_mib("minx-serve model --port 0")));
    expect_json_equal(json_at(post_json(COMPLETIONS_ROUTE, request), "choices"), expected);
    server_stop();
    int64_t each = INTEGER_AT(event_find("plan"), "plan.read_each_pass");
    int64_t all = INTEGER_AT(event_find("end"), "bytes_read");
    /* Six tokens take at least six passes. One prompt after another would take 24. */
    cr_expect(all > 6 * each && all < 16 * each, "%lld bytes, and %lld in a pass", (long long)all, (long long)each);
}

Test(streaming, a_server_goes_on_after_a_chmod_of_its_container)
{
    static const char request[] = "{'prompt': 'a', 'max_tokens': 3, 'temperature': 0, 'logprobs': 1}";
    MODEL_MAKE("model", WIDE "model_type: llama, intermediate_size: 1300");
    server_start(0,
                 pool_format(test_pool(), "model --memory-budget %dMiB", min_budget_mib("minx-serve model --port 0")));
    json_t *expected = json_at(post_json(COMPLETIONS_ROUTE, request), "choices");
    shell_ok("chmod -R go-rwx model && touch model/*");
    expect_json_equal(json_at(post_json(COMPLETIONS_ROUTE, request), "choices"), expected);
    server_stop();
}

Test(streaming, only_the_experts_in_use_are_read)
{
    MODEL_MAKE("model", WIDE "model_type: mixtral, intermediate_size: 96, num_local_experts: 24");
    enum { LAYERS = 4, TOP_K = 2, MATRICES = 3, INTERMEDIATE_SIZE = 96, HIDDEN_SIZE = 384 };
    int64_t expert = (int64_t)MATRICES * INTERMEDIATE_SIZE * HIDDEN_SIZE * (int64_t)sizeof(float);
    cr_expect_str_eq(run_within(GENERATE, min_budget_mib(GENERATE) + 9).out, shell_ok(GENERATE).out);
    cr_assert_eq(INTEGER_AT(event_find("plan"), "plan.read_each_pass"), 0);
    int64_t read = INTEGER_AT(event_find("pass"), "bytes_read");
    cr_expect(read > 0 && read < (LAYERS * TOP_K + 1) * expert, "%lld bytes", (long long)read);
}

Test(streaming, a_file_that_changes_during_a_run_ends_it_before_any_wrong_token)
{
    static const char *const cases[][2] = {
        {"printf x | dd of=model/weights-00001.bin bs=1 seek=9000000 conv=notrunc", "was changed while it was in use"},
        {"truncate -s 9000000 model/weights-00001.bin", "was cut short"},
    };
    MODEL_MAKE("sound", WIDE "model_type: llama, intermediate_size: 1300");
    const char *generate = "minx-generate model --prompt a --ignore-eos --max-tokens";
    int min_budget = min_budget_mib(pool_format(test_pool(), "cp -r sound model; %s 2000", generate));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        shell_ok("rm -rf model events text; cp -r sound model");
        ShellRun run = shell_start(pool_format(test_pool(), "exec %s 2000 --memory-budget %dMiB --events events > text",
                                               generate, min_budget));
        file_wait("text");
        shell_ok("%s", cases[i][0]);
        shell_finish(&run);
        expect_exit(run, 1, cases[i][1]);
        EXPECT_CONTAINS(TEXT_AT(event_find("failure"), "message"), cases[i][1]);
        Text printed = text_get("text");
        ShellRun whole = shell_ok("minx-generate sound --prompt a --ignore-eos --max-tokens %d", (int)printed.size + 4);
        cr_expect(strncmp(whole.out, printed.bytes, (size_t)printed.size) == 0);
    }
}

Test(streaming, a_dry_run_plans_minimax_for_eight_h100s_from_its_config_alone)
{
    text_put("m/config.json",
             "{\"model_type\": \"minimax_m2\", \"vocab_size\": 200064, \"hidden_size\": 3072, \"head_dim\": 128,"
             "\"intermediate_size\": 1536, \"num_hidden_layers\": 62, \"num_attention_heads\": 48, \"rotary_dim\": 64,"
             "\"num_key_value_heads\": 8, \"num_local_experts\": 256, \"max_position_embeddings\": 204800,"
             "\"quantization_config\": {\"quant_method\": \"fp8\", \"weight_block_size\": [128, 128]}}");
    json_t *result = json_parse_or_fail(shell_ok("minx-serve m --dry-run --hardware h100 --json").out);
    cr_expect_float_eq(NUMBER_AT(result, "parameters"), 228.7e9, 0.05e9);
    cr_expect(INTEGER_AT(result, "parallel.tensor") == 8 && INTEGER_AT(result, "parallel.pipeline") == 1 &&
              json_is_true(json_at(result, "fits")) && INTEGER_AT(result, "context") == 204800);
    ShellRun few = shell_run("minx-serve m --dry-run --hardware h100 --ranks 2 --json");
    expect_exit(few, 2, "use more hosts");
    cr_expect(json_is_false(json_at(json_parse_or_fail(few.out), "fits")));
}
