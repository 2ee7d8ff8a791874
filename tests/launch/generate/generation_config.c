/* generation_config.json, in minx-generate and minx-serve alike. */
#include "tests/launch/support/test_server.h"

SHELL_SUITE(generation_config);

#define GENERATE "minx-generate tiny --prompt 'A sum' --json "
#define ASKED "'prompt': 'A sum', 'return_token_ids': true"

static void config_put(const char *config)
{
    text_put("tiny/generation_config.json", quoted("%s", config));
}

static json_t *generated_ids(const char *options)
{
    return json_at(json_parse_or_fail(shell_ok(GENERATE "%s", options).out), "ids");
}

static json_t *served_ids(const char *fields)
{
    return json_at(post_json(COMPLETIONS_ROUTE, quoted("{" ASKED "%s}", fields)), "choices.0.token_ids");
}

/* The biases outweigh the model, which then likes 1 best, then 2, and so on to the EOS token, 256. The prompt has 5
 * tokens, and ends in 109. */
#define RANKED "'sequence_bias': [[[1], 0.0], [[1], 900.0], [[2], 700.0], [[3], 500.0], [[256], 300.0]], "

Test(generation_config, each_key_gives_the_tokens_that_were_worked_out_by_hand)
{
    static const char *const cases[][2] = {
        {"'max_new_tokens': 3, 'max_length': 6", "[1, 1, 1]"},
        {"'max_length': 7, 'suppress_tokens': [1, 9999]", "[2, 2]"},
        {"'max_new_tokens': 3, 'begin_suppress_tokens': [1, 2], 'forced_eos_token_id': 7", "[3, 1, 7]"},
        {"'bad_words_ids': [[109, 1], [2, 1], [2, 2], [3], [256]]", "[2, 256]"},
        {"'no_repeat_ngram_size': 2", "[1, 1, 2, 1, 3, 1, 256]"},
        {"'repetition_penalty': 9", "[1, 2, 3, 256]"},
        {"'eos_token_id': 1, 'min_new_tokens': 2, 'min_length': 99", "[2, 2, 1]"},
        {"'eos_token_id': 1, 'min_length': 6", "[2, 1]"},
        {"'stop_strings': '\\u0001\\u0001'", "[1, 1]"},
    };
    tiny_model_create();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        config_put(quoted("{" RANKED "%s}", cases[i][0]));
        EXPECT_JSON(generated_ids(""), cases[i][1]);
        server_start(0, "tiny --max-context 64");
        EXPECT_JSON(served_ids(""), cases[i][1]);
        server_stop();
    }
}

Test(generation_config, what_the_user_asks_for_comes_first)
{
    tiny_model_create();
    config_put("{" RANKED "'repetition_penalty': 9, 'max_length': 5, 'do_sample': true, 'top_k': 1}");
    EXPECT_JSON(generated_ids("--repeat-penalty 1 --max-tokens 2 --temperature 1e6"), "[1, 1]");
    cr_expect(
        !json_equal(generated_ids("--max-tokens 3 --temperature 1e6 --top-k 0"), json_parse_or_fail("[1, 2, 3]")));
    EXPECT_JSON(generated_ids("--override-generation-config '{\"max_length\": 7, \"repetition_penalty\": null}'"),
                "[1, 1]");
    expect_exit(shell_run(GENERATE), 2, "a max_length of 5 leaves no room after 5 tokens; give --max-tokens");
    expect_exit(shell_run(GENERATE "--max-tokens 1"), 0, "decoding greedily; --temperature 1 samples");
    server_start(0, "tiny --max-context 64");
    EXPECT_JSON(served_ids(", 'repetition_penalty': 1, 'max_tokens': 2"), "[1, 1]");
    expect_api_error(server_post(COMPLETIONS_ROUTE, "{" ASKED "}"), 400, "give max_tokens");
    server_stop();
}

Test(generation_config, a_t5_decoder_starts_with_decoder_start_token_id)
{
    const char *run = "minx-generate t5 --ids 5,6 --max-tokens 3 --ignore-eos --json";
    shell_ok("cp -r \"$FIXTURES/models/t5\" t5");
    const char *usual = shell_ok("%s", run).out;
    text_put("t5/generation_config.json", quoted("{'decoder_start_token_id': 9}"));
    const char *moved = shell_ok("%s", run).out;
    cr_expect_str_neq(moved, usual);
    shell_ok("rm t5/generation_config.json && sed -i 's/\\(start_token_id\": \\)257/\\19/' t5/config.json");
    cr_expect_str_eq(shell_ok("%s", run).out, moved);
}

Test(generation_config, its_bans_depend_on_neither_layout_nor_load)
{
    const char *sampled = "--temperature 0.7 --seed 3 --max-tokens 60 --ignore-eos";
    tiny_model_create();
    json_t *free = generated_ids(sampled);
    config_put("{'no_repeat_ngram_size': 1, 'suppress_tokens': [101], 'forced_eos_token_id': 256}");
    json_t *alone = generated_ids(sampled);
    cr_expect(!json_equal(alone, free));
    server_start(4, "tiny --tensor 2 --max-context 128 --cache-tokens 128 --pass-tokens 7");
    json_t *answer =
        post_json(COMPLETIONS_ROUTE, "{'prompt': ['A sum', 'A sum', 'A sum', 'A sum'], 'return_token_ids': true, "
                                     "'temperature': 0.7, 'seed': 3, 'max_tokens': 60, 'ignore_eos': true}");
    for (int i = 0; i < 4; i++)
        expect_json_equal(json_at(answer, quoted("choices.%d.token_ids", i)), alone);
    cr_expect_gt(metric_value("minx_preemptions_total"), 0);
    server_stop();
}

Test(generation_config, what_cannot_be_obeyed_is_refused_by_name)
{
    static const char *const cases[][2] = {
        {"{'exponential_decay_length_penalty': [4, 1.5]}", "exponential_decay_length_penalty is not supported"},
        {"{'bad_words_ids': [1]}", "bad_words_ids[0] must be a list of token ids"},
        {"{'bad_words_ids': [[1, 257]]}", "bad_words_ids[0][1] must be at most 256"},
        {"{'sequence_bias': [[1, 2.0, 3]]}", "sequence_bias[0] must be a list of token ids and a number"},
        {"{'stop_strings': [1]}", "stop_strings[0] must be a string"},
        {"{'no_repeat_ngram_size': -1}", "no_repeat_ngram_size must be at least 0"},
        {"{'num_beams': 4}", "give --override-generation-config '{\"num_beams\": null}'"},
    };
    tiny_model_create();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        config_put(cases[i][0]);
        expect_exit(shell_run(GENERATE), 2, cases[i][1]);
    }
    expect_exit(shell_run("minx-serve tiny --port 0"), 2, "num_beams is not supported");
    expect_exit(shell_run(GENERATE "--override-generation-config '[]'"), 2, "takes a JSON object");
    expect_exit(shell_run(GENERATE "--override-generation-config '{\"num_beam\": null}'"), 2,
                "'num_beam' is no key that changes the output; did you mean 'num_beams'?");
    generated_ids("--max-tokens 1 --override-generation-config '{\"num_beams\": null}'");

    config_put("{'typical_p': 0.9, 'num_beams': 1, 'length_penalty': 2.0, 'use_cache': false, 'token_healing': false, "
               "'no_repeat_ngram_size': 1}");
    generated_ids("--max-tokens 1");
    expect_exit(shell_run(GENERATE "--temperature 1"), 2, "typical_p is not supported");
    expect_exit(shell_run(GENERATE "--ignore-eos"), 1, "or generation_config.json has banned every token");
}
