/* What the programs show of preference pairs and prompts, and that any number of ranks prepares the same ones. */
#include "tests/launch/support/shell.h"

#define STAGE(objective) "{steps: 1, sequence_length: 60, batch_size: 1, learning_rate: 1, objective: " objective "}"
#define RECIPE                                                                                      \
    "recipe.yaml --set data.chat_template=chatml --set 'data.sources={pairs: {path: pairs.jsonl}, " \
    "sums: {path: sums.csv, columns: {prompt: question}}}' "                                        \
    "--set 'curriculum=[" STAGE("dpo") ", " STAGE("{name: grpo, max_tokens: 8, reward: {match: exact}}") "]' "

static void record_batches_enter(void)
{
    shell_enter();
    text_put("pairs.jsonl", "{\"prompt\": \"2+2=\", \"chosen\": \"4\", \"rejected\": \"22\"}\n"
                            "{\"prompt\": \"2+2=\", \"chosen\": \"4\", \"rejected\": \"4\"}\n");
    text_put("sums.csv", "question,answer,note\n3+4=,7,\x1b[2J\xc2\x9b\n");
}

TestSuite(record_batches, .init = record_batches_enter, .fini = suite_leave, .timeout = 600);

Test(record_batches, the_view_has_each_pair_and_each_prompt_with_its_record)
{
    cr_expect_str_eq(shell_ok("minx-data batch " RECIPE).out,
                     "pair 1 from 'pairs': 4 tokens of prompt, 2 chosen, 3 rejected\n"
                     "  prompt    2+2=\n"
                     "  chosen    «4⟦<|endoftext|>⟧»\n"
                     "  rejected  «22⟦<|endoftext|>⟧»\n");
    cr_expect_str_eq(
        shell_ok("minx-data batch " RECIPE "--step 2").out,
        "prompt 1 from 'sums': 4 tokens\n"
        "  prompt    3+4=\n"
        "  record    {\"answer\":\"7\",\"note\":\"\\u001B[2J\\u009B\",\"prompt\":\"3+4=\",\"question\":\"3+4=\"}\n");
    json_t *pairs = json_parse_or_fail(shell_ok("minx-data batch " RECIPE "--json").out);
    cr_expect(json_equal(json_at(pairs, "pairs.0"), json_parse_or_fail("{\"prompt_ids\": [50, 43, 50, 61], "
                                                                       "\"chosen_ids\": [52, 256], "
                                                                       "\"rejected_ids\": [50, 50, 256]}")));
    /* The digest is that of the documented bytes. */
    const char *digest =
        shell_ok(
            "printf '\\4\\0\\0\\0\\0\\0\\0\\0"
            "\\6\\0\\0\\0\\0\\0\\0\\0002\\0\\0\\0+\\0\\0\\0002\\0\\0\\0=\\0\\0\\0004\\0\\0\\0\\0\\1\\0\\0"
            "\\7\\0\\0\\0\\0\\0\\0\\0002\\0\\0\\0+\\0\\0\\0002\\0\\0\\0=\\0\\0\\0002\\0\\0\\0002\\0\\0\\0\\0\\1\\0\\0'"
            " | sha256sum")
            .out;
    EXPECT_CONTAINS(digest, TEXT_AT(pairs, "batch_digest"));
}

Test(record_batches, prepare_counts_pairs_and_prompts)
{
    const char *out = shell_ok("minx-data prepare " RECIPE).out;
    EXPECT_CONTAINS(out, "  records    1 pairs, identical 1\n");
    EXPECT_CONTAINS(out, "  pairs      1 to train on with dpo, 0 held out\n"
                         "  lengths    1 pairs within 60 tokens, 6.5 on average; 0 overlong\n");
    EXPECT_CONTAINS(out, "  lengths    1 prompts within 52 tokens, 4.0 on average; 0 overlong\n");
}

Test(record_batches, ranks_with_their_own_caches_decide_and_prepare_as_one_rank_does)
{
    shell_ok("for i in $(seq 300); do echo \"$i+1=,$((i + 1)),\"; done >>sums.csv");
    json_t *alone = json_parse_or_fail(shell_ok("minx-data prepare " RECIPE "--json --set data.cache=alone").out);
    json_t *together =
        json_parse_or_fail(shell_ok("mpirun -n 1 minx-data prepare " RECIPE "--json --set data.cache=a : "
                                    "-n 1 minx-data prepare " RECIPE "--json --set data.cache=b")
                               .out);
    cr_expect_str_eq(TEXT_AT(together, "sources.sums.objective"), "grpo");
    cr_expect_eq(INTEGER_AT(together, "sources.sums.packing.0.rows"), 301);
    cr_expect_str_eq(TEXT_AT(together, "curriculum_hash"), TEXT_AT(alone, "curriculum_hash"));
    shell_ok("echo '1+0=,,' >>sums.csv");
    expect_exit(shell_run("mpirun -n 2 minx-data prepare " RECIPE), 2, "sums.csv:303: 'answer' is empty");
}
