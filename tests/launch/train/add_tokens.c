/* `model.add_tokens`. tests/peers/added_tokens.py compares the exports with transformers'. */
#include <stdlib.h>

#include "tests/launch/support/exported.h"

#define EMBEDDING "model.embed_tokens.weight"
#define HEAD "lm_head.weight"
#define TRAIN "minx-train chat.yaml --threads 1 "

enum { OLD_IDS = 257, OLD_ROWS = 259 };

static void add_tokens_enter(void)
{
    shell_enter();
    base_with_tokenizer_create("llama");
    text_put("chats.jsonl", "{\"messages\": [{\"role\": \"user\", \"content\": \"hi<|a|>\"}, {\"role\": "
                            "\"assistant\", \"content\": \"ho\"}]}\n");
    text_put("chat.yaml", "output: run\n"
                          "model: {from: base, add_tokens: ['<|im_start|>', '<|endoftext|>', '<|a|>', '<|im_end|>']}\n"
                          "data: {chat_template: chatml, sources: {chats: {path: chats.jsonl}}}\n"
                          "curriculum: [{steps: 4, sequence_length: 56, batch_size: 2, learning_rate: 2e-2}]\n"
                          "checkpoint: {every: 2}\n");
}

TestSuite(add_tokens, .init = add_tokens_enter, .fini = suite_leave, .timeout = 600);

static void expect_mean_rows(Matrix table, Matrix old, Range rows)
{
    for (int64_t j = 0; j < old.columns; j++) {
        long double sum = 0;
        for (int64_t row = 0; row < OLD_IDS; row++)
            sum += old.values[row * old.columns + j];
        for (int64_t row = rows.first; row < range_end(rows); row++)
            cr_assert_float_eq(table.values[row * old.columns + j], (float)(sum / OLD_IDS), 1e-8);
    }
}

Test(add_tokens, new_rows_start_from_the_mean_and_the_vocabulary_grows_only_beyond_its_spare_rows)
{
    shell_ok(TRAIN "--set 'model.freeze=[embed_tokens, lm_head]' && minx-convert run grown --to hf");
    shell_ok(TRAIN "--set 'model.freeze=[embed_tokens, lm_head]' --set 'model.add_tokens=[\"<|im_end|>\"]' "
                   "--set output=one && minx-convert one spare --to hf");
    for (const char *const *name = (const char *[]){EMBEDDING, HEAD, NULL}; *name; name++) {
        Matrix old = matrix_read("base", *name), grown = matrix_read("grown", *name),
               spare = matrix_read("spare", *name);
        cr_assert(grown.rows == OLD_IDS + 3 && spare.rows == OLD_ROWS);
        cr_expect(matrix_rows_equal(old, grown, (Range){0, OLD_IDS}));
        expect_mean_rows(grown, old, (Range){OLD_IDS, 3});
        expect_mean_rows(spare, old, (Range){OLD_IDS, 1});
        cr_expect(matrix_rows_equal(old, spare, (Range){OLD_IDS + 1, 1}));
    }
    cr_expect_eq(INTEGER_AT(json_read_or_fail("grown/config.json"), "vocab_size"), OLD_IDS + 3);

    /* The export has the tokens, so a run that starts from it keeps their rows. */
    shell_ok(TRAIN "--set output=tuned && minx-convert tuned first --to hf");
    shell_ok(TRAIN "--set model.from=first --set model.freeze=lm_head --set output=again && "
                   "minx-convert again second --to hf");
    cr_expect(matrix_rows_equal(matrix_read("first", HEAD), matrix_read("second", HEAD), (Range){0, OLD_IDS + 3}));
}

Test(add_tokens, a_base_model_learns_to_end_its_reply_with_the_new_token)
{
    shell_ok(TRAIN "--set curriculum.0.steps=40 --set checkpoint.every=40 && minx-convert run out --to hf");
    for (const char *const *model = (const char *[]){"run", "out", NULL}; *model; model++) {
        json_t *reply = json_parse_or_fail(shell_ok("minx-generate %s --chat --prompt 'hi<|a|>' --json", *model).out);
        cr_expect_str_eq(json_format(test_pool(), json_at(reply, "ids"), JSON_COMPACT), "[104,111,259]");
        cr_expect_str_eq(TEXT_AT(reply, "finish_reason"), "stop");
    }
}

static const char *last_fingerprint(const char *run)
{
    json_t *metrics = run_metrics(run);
    return TEXT_AT(json_array_get(metrics, json_array_size(metrics) - 1), "fingerprint");
}

static void expect_same_end(const char *a, const char *b)
{
    cr_expect_str_eq(last_fingerprint(a), last_fingerprint(b), "%s and %s differ", a, b);
}

Test(add_tokens, a_run_has_the_same_bits_on_other_layouts_across_a_resume_and_in_a_replay)
{
    shell_ok(TRAIN);
    shell_ok("mpirun -n 4 " TRAIN "--set output=four --set 'parallel={tensor: 2, shard: full}' --stop-after 2");
    shell_ok("mv base moved && minx-train four/recipe.resolved.yaml --set model.from=moved --set parallel=null && mv "
             "moved base");
    expect_same_end("run", "four");
    shell_ok("minx-audit verify run && minx-audit replay run --from 0 && minx-audit replay run --from 2");
    shell_ok(
        "minx-train run/recipe.resolved.yaml --set output=locked --locked run/minx.lock && minx-audit diff run locked");
    shell_ok(TRAIN "--set output=fork --set fork=run/checkpoints/step-00000002");
    expect_same_end("run", "fork");
    expect_exit(shell_run(TRAIN "--set 'model.add_tokens=[\"<|im_end|>\", \"<|im_start|>\", \"<|a|>\"]'"), 2,
                "model.add_tokens was different");
}

#define LORA TRAIN "--set 'model.lora={rank: 2, targets: [v_proj]}' "

Test(add_tokens, under_lora_only_the_listed_rows_train)
{
    shell_ok(LORA "&& minx-convert run out --to hf");
    shell_ok(LORA "--set curriculum.0.learning_rate=1e-30 --set output=still && minx-convert still start --to hf");
    for (const char *const *name = (const char *[]){EMBEDDING, HEAD, NULL}; *name; name++) {
        Matrix old = matrix_read("base", *name), start = matrix_read("start", *name), end = matrix_read("out", *name);
        cr_expect(matrix_rows_equal(old, start, (Range){0, OLD_IDS}));
        expect_mean_rows(start, old, (Range){OLD_IDS, 3});
        cr_expect(matrix_rows_equal(old, end, (Range){0, OLD_IDS - 1}));
        /* No token comes after <|endoftext|>, so only its row in the head has a gradient. */
        for (int64_t row = strcmp(*name, HEAD) == 0 ? OLD_IDS - 1 : OLD_IDS; row < end.rows; row++)
            cr_expect(!matrix_rows_equal(start, end, (Range){row, 1}), "%s keeps row %lld", *name, (long long)row);
    }
    shell_ok("minx-audit verify run && minx-audit replay run --from 0 && minx-audit replay run --from 2");
    expect_exit(shell_run(TRAIN "--set model.from=run --set output=more --set 'model.add_tokens=[\"<|b|>\"]'"), 2,
                "has tokens that the adapter");
}

/* The tokens lie on both tensor ranks, and the new ones reach beyond the last panel of the base's table. */
static const char *many_tokens(void)
{
    const char *list = "'<|im_start|>', '<|im_end|>', h, o, '<|a|>'";
    for (int i = 0; i < 32; i++)
        list = pool_format(test_pool(), "%s, <%d>", list, i);
    return pool_format(test_pool(), "--set \"model.add_tokens=[%s]\" ", list);
}

Test(add_tokens, under_lora_no_layout_changes_a_bit)
{
    static const char *const cases[][2] = {
        {"llama", "{tensor: 2, sequence: true, shard: full, recompute: selective}"},
        {"qwen2", "{tensor: 2, sequence: false, pipeline: 2, recompute: full}"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        base_with_tokenizer_create(cases[i][0]);
        shell_ok("rm -rf run four && " LORA "%s", many_tokens());
        shell_ok("mpirun -n 4 " LORA "%s --set output=four --set 'parallel=%s' --stop-after 2", many_tokens(),
                 cases[i][1]);
        shell_ok(LORA "%s --set output=four", many_tokens());
        expect_same_end("run", "four");
    }
}

static json_t *reply_of(const char *launcher, const char *arguments)
{
    ShellRun run = shell_ok("%s minx-generate %s --prompt '<|a|><31>ho' --max-tokens 3 --json", launcher, arguments);
    return json_parse_or_fail(run.out);
}

Test(add_tokens, under_lora_a_container_needs_no_rows_for_them)
{
    shell_ok("minx-convert base box --to container --dtype int8");
    shell_ok(LORA "%s --set model.from=box && minx-convert run out --to hf", many_tokens());
    shell_ok("mpirun -n 2 " LORA "%s --set model.from=box --set output=two --set parallel.shard=full", many_tokens());
    expect_same_end("run", "two");
    json_t *reply = reply_of("", "run");
    cr_expect(json_equal(json_at(reply, "logprobs"), json_at(reply_of("mpirun -n 2", "run"), "logprobs")));
    cr_expect_float_eq(NUMBER_AT(reply, "logprobs.2"), NUMBER_AT(reply_of("", "out"), "logprobs.2"), 1e-4);
}

Test(add_tokens, under_lora_a_streamed_table_needs_no_rows_for_them)
{
    shell_ok(TRAIN "--stop-after 1 --set output=wide --set tokenizer=base --set curriculum.0.sequence_length=72 "
                   "--set 'model={config: {model_type: llama, vocab_size: 257, hidden_size: 2048, head_dim: 4, "
                   "intermediate_size: 4, num_hidden_layers: 1, num_attention_heads: 1}}' && "
                   "minx-convert wide box --to container");
    shell_ok(LORA "%s --set model.from=box --stop-after 1", many_tokens());
    const char *refusal = shell_run("minx-generate run --prompt '<|a|><31>ho' --max-tokens 3 --memory-budget 1MiB").err;
    const char *smallest = strstr(refusal, "works is --memory-budget ");
    cr_assert(smallest, "%s", refusal);
    long budget = strtol(smallest + strlen("works is --memory-budget "), NULL, 10);
    json_t *streamed = reply_of("", pool_format(test_pool(), "run --events events --memory-budget %ldMiB", budget));
    cr_expect(json_equal(json_at(streamed, "logprobs"), json_at(reply_of("", "run"), "logprobs")));
    cr_expect(!strstr(text_get("events").bytes, "\"read_each_pass\": 0"), "nothing was streamed");
}

Test(add_tokens, under_lora_a_gpu_has_the_same_bits_and_nearly_so_in_fast_numerics)
{
    shell_ok(LORA "--stop-after 2");
    shell_emulate_gpus("0");
    shell_ok(LORA "--stop-after 2 --set output=exact --set numerics=exact");
    shell_ok(LORA "--stop-after 2 --set output=fast --set numerics=fast");
    expect_same_end("run", "exact");
    cr_expect_float_eq(NUMBER_AT(run_metrics("fast"), "1.loss"), NUMBER_AT(run_metrics("run"), "1.loss"), 0.1);
}

Test(add_tokens, a_plan_for_another_machine_counts_every_token_as_new)
{
    json_t *here = json_parse_or_fail(shell_ok(TRAIN "--dry-run --json").out);
    json_t *there = json_parse_or_fail(shell_ok(TRAIN "--dry-run --json --hardware h100").out);
    int64_t row = matrix_read("base", HEAD).columns;
    cr_expect_eq(INTEGER_AT(there, "parameters") - INTEGER_AT(here, "parameters"), 2 * row * (OLD_ROWS + 4 - 260));
}

Test(add_tokens, errors_name_the_key)
{
    expect_exit(shell_run(TRAIN "--set 'model.add_tokens=[a, a]'"), 2, "model.add_tokens[1] repeats 'a'");
    expect_exit(shell_run(TRAIN "--set tokenizer=bytes"), 2, "model.add_tokens: the bytes tokenizer");
    expect_exit(shell_run(TRAIN "--set model.config.vocab_size=300"), 2, "but the config asks for [300, 18]");
    base_with_tokenizer_create("t5");
    expect_exit(shell_run(TRAIN "--set model.lora.rank=1"), 2, "model.add_tokens is not supported for T5");
}
