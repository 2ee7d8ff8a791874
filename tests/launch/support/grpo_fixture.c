/* The model writes random bytes. Many of them are EOS tokens, so that samples differ in length, and a third or so of
 * the samples have a letter that their answer asks for. */
#include "tests/launch/support/grpo_fixture.h"

static const char recipe[] =
    "output: run\n"
    "model:\n"
    "  config: {model_type: mixtral, vocab_size: 257, hidden_size: 16, intermediate_size: 10, num_hidden_layers: 2,\n"
    "    num_attention_heads: 4, num_key_value_heads: 4, num_local_experts: 4, initializer_range: 0.2,\n"
    "    eos_token_id: [256, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25]}\n"
    "data: {sources: {prompts: {path: prompts.jsonl, validation: held-out.jsonl}}}\n"
    "curriculum:\n"
    "  - objective: {name: grpo, group_size: 4, max_tokens: 7, reward: {match: regex}}\n"
    "    steps: 4\n"
    "    sequence_length: 32\n"
    "    batch_size: 3\n"
    "    learning_rate: 1e-2\n"
    "eval: {every: 2}\n";

void grpo_fixture_enter(void)
{
    shell_enter();
    text_put("grpo.yaml", recipe);
    shell_ok("for i in $(seq 5 9 150); do printf '{\"prompt\": \"Say %%d:\", \"answer\": \"[a-z]\"}\\n' $i; done >all; "
             "head -n 4 all >held-out.jsonl; tail -n +5 all >prompts.jsonl");
    score_script_write(0, ":");
}

void score_script_write(int line, const char *fault)
{
    text_put("score.sh", pool_format(test_pool(),
                                     "#!/bin/sh\necho $$ >>started\n"
                                     "while IFS= read -r line; do\n"
                                     "    printf '%%s\\n' \"$line\" >>asked\n"
                                     "    count=$((count + 1))\n"
                                     "    if [ $count = %d ]; then %s; else echo $((${#line} %% 3)).5; fi\n"
                                     "done\n",
                                     line, fault));
    shell_ok("chmod +x score.sh");
}

void expect_same_runs(const char *a, const char *b)
{
    cr_expect(json_equal(run_metrics(a), run_metrics(b)), "%s",
              shell_run("cat %s/metrics.jsonl %s/metrics.jsonl", a, b).out);
    shell_ok("cmp %s/samples.jsonl %s/samples.jsonl", a, b);
}
