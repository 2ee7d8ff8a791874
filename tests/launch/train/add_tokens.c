/* `model.add_tokens`. tests/peers/added_tokens.py compares the exports with transformers'. */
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
}
