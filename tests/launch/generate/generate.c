/* minx-generate and minx-data. */
#include "core/math/random.h"
#include "tests/launch/support/test_server.h"

SHELL_SUITE(generate);

Test(generate, a_model_recites_what_it_has_learned_and_stops_at_eos)
{
    text_put("text.txt", "caf\xc3\xa9 ol\xc3\xa9");
    shell_ok("minx-train recipe.yaml --set model.config.hidden_size=24 --set 'data.sources.text={path: [&t text.txt, "
             "*t, *t, *t, *t, *t]}' "
             "--set 'curriculum=[{steps: 150, sequence_length: 16, batch_size: 4, learning_rate: {peak: 2e-2}}]'");
    cr_expect_str_eq(shell_ok("minx-generate run --prompt ca").out, "f\xc3\xa9 ol\xc3\xa9\n");
    cr_expect_str_eq(shell_ok("minx-generate run --ids 99,97 --max-tokens 2").out, "f\xef\xbf\xbd\n");
    json_t *result = json_parse_or_fail(shell_ok("minx-generate run/checkpoints/step-00000150 --prompt '' --json").out);
    cr_expect_str_eq(TEXT_AT(result, "text"), text_get("text.txt").bytes);
    cr_expect(INTEGER_AT(result, "ids.10") == 256 && NUMBER_AT(result, "logprobs.10") > -0.5);
}

#define SAMPLE "minx-generate \"$FIXTURES/format-1\" --prompt 'A sum' --temperature 0.9 --max-tokens 20 --json "

Test(generate, a_seed_gives_the_same_sample_in_every_layout)
{
    const char *alone = shell_ok(SAMPLE "--seed 4").out;
    cr_expect_eq(json_array_size(json_at(json_parse_or_fail(alone), "logprobs")), 20);
    cr_expect_str_eq(shell_ok("mpirun -n 4 " SAMPLE "--seed 4 --tensor 2 --pipeline 2").out, alone);
    cr_expect_str_eq(shell_ok("mpirun -n 5 " SAMPLE "--seed 4").out, alone);
    cr_expect_str_neq(shell_ok(SAMPLE "--seed 5").out, alone);
}

static json_t *sampled_ids(const char *options)
{
    return json_at(json_parse_or_fail(shell_ok(SAMPLE "--ignore-eos %s", options).out), "ids");
}

Test(generate, the_narrowest_filters_leave_the_likeliest_token)
{
    json_t *greedy = sampled_ids("--temp 0");
    cr_expect(!json_equal(sampled_ids("--top-k -1"), greedy));
    const char *filters[] = {"--top-k 1", "--top-p 0", "--min-p 1"};
    for (int i = 0; i < COUNT_OF(filters); i++) {
        expect_json_equal(sampled_ids(filters[i]), greedy);
        expect_exit(shell_run(SAMPLE "--temp 0 %s", filters[i]), 0, "do nothing at temperature 0");
    }
}

Test(generate, biases_force_and_ban_tokens)
{
    EXPECT_JSON(sampled_ids("--max-tokens 3 --logit-bias 7+100"), "[7, 7, 7]");
    EXPECT_JSON(sampled_ids("--max-tokens 3 --logit-bias 7+100 --logit-bias 9+6e1 --logit-bias 7-99.5"), "[9, 9, 9]");
    const char *bad[] = {"7", "7+", "+1", "-7+1", "257+1", "7+101", "7--1", "7-inf", "7+nan", "a+1", "7=1", "''"};
    for (int i = 0; i < COUNT_OF(bad); i++)
        expect_exit(shell_run(SAMPLE "--logit-bias %s", bad[i]), 2, "--logit-bias takes an id from 0 to 256");
}

Test(generate, each_sampling_option_does_what_the_servers_field_does)
{
    const struct {
        const char *option, *field;
        double min, max;
    } rows[] = {
        {.option = "--temp", .field = "temperature", .min = 1.5, .max = 3},
        {.option = "--min-p", .field = "min_p", .min = 0.5, .max = 0.9},
        {.option = "--top-k", .field = "top_k", .min = 2, .max = 4},
        {.option = "--top-p", .field = "top_p", .min = 0.1, .max = 0.4},
        {.option = "--repeat-penalty", .field = "repetition_penalty", .min = 3, .max = 9},
        {.option = "--presence-penalty", .field = "presence_penalty", .min = -2, .max = -1.5},
        {.option = "--frequency-penalty", .field = "frequency_penalty", .min = -2, .max = -1.5},
    };
    server_start(0, "\"$FIXTURES/format-1\" --max-context 64");
    for (int i = 0; i < COUNT_OF(rows); i++) {
        double fraction = random_uniform(random_key(1, "options"), (uint64_t)i);
        const char *value = pool_format(test_pool(), strcmp(rows[i].field, "top_k") ? "%.2f" : "%.0f",
                                        rows[i].min + fraction * (rows[i].max - rows[i].min));
        json_t *ids = sampled_ids(pool_format(test_pool(), "--temp 1 --seed %d %s %s", i, rows[i].option, value));
        const char *body = quoted("{'prompt': 'A sum', 'max_tokens': 20, 'ignore_eos': true, 'return_token_ids': true, "
                                  "'seed': %d, '%s': %s}",
                                  i, rows[i].field, value);
        expect_json_equal(ids, json_at(post_json(COMPLETIONS_ROUTE, body), "choices.0.token_ids"));
        cr_expect(!json_equal(ids, sampled_ids(pool_format(test_pool(), "--temp 1 --seed %d", i))), "%s",
                  rows[i].option);
    }
    server_stop();
}

Test(generate, going_past_the_trained_length_gets_a_notice)
{
    expect_exit(shell_run(SAMPLE), 0, "trained on 16 tokens at a time");
    cr_expect_str_empty(shell_ok(SAMPLE "--max-tokens 12").err);
}

Test(generate, bad_requests_are_refused)
{
    expect_exit(shell_run("minx-generate . --prompt a"), 2, "holds no complete checkpoint");
    expect_exit(shell_run("minx-generate \"$FIXTURES/format-1\""), 2, "give --prompt or --ids");
    expect_exit(shell_run(SAMPLE "--ids 1,257"), 2, "numbers from 0 to 256, not '257'");
    expect_exit(shell_run(SAMPLE "--top 3"), 2, "did you mean --top-k?");
    expect_exit(shell_run("minx-generate \"$FIXTURES/models/vit\" --image a.png --top-k 3"), 2, "drop --top-k");
    expect_exit(shell_run(SAMPLE "--tensor 2"), 2, "use mpirun -n 2");
    expect_exit(shell_run("minx-data batch recipe.yaml --step 11"), 2, "past the curriculum's last step, 10");
}

Test(generate, minx_data_shows_the_batch_that_was_trained)
{
    shell_ok("minx-train recipe.yaml");
    json_t *batch = json_parse_or_fail(shell_ok("minx-data batch recipe.yaml --step 8 --json").out);
    cr_expect_str_eq(TEXT_AT(batch, "batch_digest"), TEXT_AT(run_metrics("run"), "7.batch_digest"));
    cr_expect(json_array_size(json_at(batch, "input_ids")) == 3 && INTEGER_AT(batch, "positions.2.39") == 39);
    cr_expect_str_eq(TEXT_AT(batch, "sources.2"), "text");
    char row[42] = {(char)INTEGER_AT(batch, "input_ids.1.0")};
    for (int i = 0; i < 40; i++)
        row[i + 1] = (char)json_integer_value(json_array_get(json_at(batch, "targets.1"), i));
    EXPECT_CONTAINS(text_get("text.txt").bytes, row);
}

Test(generate, minx_data_follows_a_fork_that_has_not_started)
{
    const char *fork = "recipe.yaml --set fork=parent --set seed=2";
    shell_ok("minx-train recipe.yaml --set output=parent");
    json_t *batch = json_parse_or_fail(shell_ok("minx-data batch %s --step 1 --json", fork).out);
    shell_ok("minx-train %s --stop-after 1", fork);
    cr_expect_str_eq(TEXT_AT(batch, "batch_digest"), TEXT_AT(run_metrics("run"), "0.batch_digest"));
}

Test(generate, minx_data_prints_the_ids_of_a_file)
{
    text_put("in.txt", "a\r\n");
    cr_expect_str_eq(shell_ok("minx-data tokenize bytes --file in.txt").out, "97 13 10\n");
    text_put("in.txt", "</s><s>");
    json_t *result =
        json_parse_or_fail(shell_ok("minx-data tokenize \"$FIXTURES/tokenizers/llama3\" --file in.txt --json").out);
    cr_expect(json_equal(json_at(result, "ids"), json_parse_or_fail("[2, 1]")));
    cr_expect(INTEGER_AT(result, "begin_token") == 1 && json_is_null(json_at(result, "suffix_token")));
    expect_exit(shell_run("minx-data tokenize bytes"), 2, "give --file");
    expect_exit(shell_run("minx-data tokenize"), 2, "MODEL is missing");
    expect_exit(shell_run("minx-data tokenise bytes"), 2, "use prepare, batch or tokenize");
}
