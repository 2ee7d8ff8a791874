/* minx-serve's completions: determinism and batch invariance, sampling parameters, stop strings and streaming. */
#include <unistd.h>

#include "core/math/rng.h"
#include "tests/launch/support/test_server.h"

SHELL_SUITE(serve_completions);

#define PROMPT "A sum of many small parts is never quite the same twice, they say"
#define OUTPUT_FIELDS "'logprobs': 2, 'return_token_ids': true, 'ignore_eos': true, 'max_tokens': 60"

/* The prompt has 65 tokens, which fill four KV blocks. */
enum { PROMPT_CACHED_TOKENS = 64, END_TOKEN = 256 };

static const char *const samplings[] = {
    "'temperature': 0",
    "'seed': 7, 'temperature': 1.2, 'top_k': 90, 'top_p': 0.9, 'min_p': 0.01, 'repetition_penalty': 1.1, "
    "'frequency_penalty': 0.2, 'presence_penalty': 0.1, 'logit_bias': {'97': 2}",
};

static json_t *complete_with(int sampling)
{
    return post_json(COMPLETIONS_ROUTE, quoted("{'prompt': '" PROMPT "', " OUTPUT_FIELDS ", %s}", samplings[sampling]));
}

/* `alone` has the choice that an idle server gave for each of the samplings. */
static void expect_as_alone(json_t *const *alone)
{
    for (int i = 0; i < COUNT_OF(samplings); i++)
        expect_json_equal(json_at(complete_with(i), "choices.0"), alone[i]);
}

/* So many copies at once outgrow the KV cache, and the later ones are preempted. */
static void expect_as_alone_when_preempted(json_t *const *alone)
{
    enum { COPIES = 12 };
    const char *prompts = "'" PROMPT "'";
    for (int i = 1; i < COPIES; i++)
        prompts = quoted("%s, '" PROMPT "'", prompts);
    for (int i = 0; i < COUNT_OF(samplings); i++) {
        json_t *choices = json_at(
            post_json(COMPLETIONS_ROUTE, quoted("{'prompt': [%s], " OUTPUT_FIELDS ", %s}", prompts, samplings[i])),
            "choices");
        for (size_t k = 0; k < COPIES; k++) {
            json_object_set_new(json_array_get(choices, k), "index", json_integer(0));
            expect_json_equal(json_array_get(choices, k), alone[i]);
        }
    }
    cr_expect_gt(metric_value("minx_preemptions_total"), 0);
}

Test(serve_completions, neither_load_nor_cache_nor_preemption_nor_layout_changes_a_bit)
{
    json_t *alone[COUNT_OF(samplings)];
    tiny_model_create();
    for (int i = 0; i < COUNT_OF(samplings); i++) {
        server_start(0, "tiny --max-context 256");
        json_t *first = complete_with(i);
        json_t *again = complete_with(i);
        alone[i] = json_at(first, "choices.0");
        cr_expect_eq(INTEGER_AT(first, "usage.prompt_tokens_details.cached_tokens"), 0);
        cr_expect_eq(INTEGER_AT(again, "usage.prompt_tokens_details.cached_tokens"), PROMPT_CACHED_TOKENS);
        expect_json_equal(json_at(again, "choices.0"), alone[i]);
        server_stop();
    }
    cr_expect(!json_equal(alone[0], alone[1]));

    int others[64];
    server_start(0, "tiny --max-sequences 65 " LARGE_CONTEXT);
    for (int i = 0; i < COUNT_OF(others); i++)
        others[i] = server_send(COMPLETIONS_ROUTE, "{" ENDLESS_FIELDS "}");
    metric_await("minx_sequences_running", COUNT_OF(others));
    expect_as_alone(alone);
    cr_expect_eq(metric_value("minx_requests_open"), COUNT_OF(others));
    for (int i = 0; i < COUNT_OF(others); i++)
        close(others[i]);
    server_stop();

    server_start(0, "tiny --max-context 128 --cache-tokens 256");
    expect_as_alone_when_preempted(alone);
    server_stop();
    server_start(4, "tiny --tensor 2 --max-context 128 --cache-tokens 256 --pass-tokens 24");
    expect_as_alone_when_preempted(alone);
    server_stop();
    EXPECT_CONTAINS(test_server.run.err, "tensor 2 x pipeline 2");
}

static void expect_as_minx_generate(json_t *choice, bool is_chat)
{
    const char *command = "minx-generate tiny --prompt Hi --temperature 0.9 --seed 4 --max-tokens 20 --json";
    json_t *generated = json_parse_or_fail(shell_ok("%s %s", command, is_chat ? "--chat" : "").out);
    expect_json_equal(json_at(choice, "token_ids"), json_at(generated, "ids"));
    expect_json_equal(json_at(choice, is_chat ? "message.content" : "text"), json_at(generated, "text"));
    for (size_t i = 0; i < json_array_size(json_at(generated, "ids")); i++) {
        const char *path = quoted(is_chat ? "logprobs.content.%zu.logprob" : "logprobs.token_logprobs.%zu", i);
        expect_json_equal(json_at(choice, path), json_at(generated, quoted("logprobs.%zu", i)));
    }
}

Test(serve_completions, the_first_choice_is_what_minx_generate_gives_and_the_others_differ)
{
    const char *fields = "'temperature': 0.9, 'seed': 4, 'n': 2, 'return_token_ids': true";
    tiny_model_create();
    server_start(0, "tiny --max-context 256");
    json_t *text =
        post_json(COMPLETIONS_ROUTE, quoted("{'prompt': 'Hi', 'logprobs': 0, 'max_tokens': 20, %s}", fields));
    json_t *chat = post_json(CHAT_ROUTE, quoted("{'messages': [{'role': 'user', 'content': 'Hi'}], 'logprobs': true, "
                                                "'max_completion_tokens': 20, %s}",
                                                fields));
    expect_as_minx_generate(json_at(text, "choices.0"), false);
    expect_as_minx_generate(json_at(chat, "choices.0"), true);
    cr_expect_str_neq(TEXT_AT(text, "choices.0.text"), TEXT_AT(text, "choices.1.text"));
    EXPECT_JSON(json_at(text, "usage"), "{'prompt_tokens': 2, 'completion_tokens': 40, 'total_tokens': 42, "
                                        "'prompt_tokens_details': {'cached_tokens': 0}}");
    enum { CHOICES = 4, TOKENS_EACH = 20 };
    cr_expect_eq(metric_value("minx_time_to_first_token_seconds_count"), CHOICES);
    cr_expect_eq(metric_value("minx_time_between_tokens_seconds_bucket{le='+Inf'}"), CHOICES * (TOKENS_EACH - 1));
    cr_expect_eq(metric_value("minx_requests_total{route='" CHAT_ROUTE "',status='200'}"), 1);
    server_stop();
}

Test(serve_completions, equal_prompts_get_independent_outputs_unless_they_share_a_seed)
{
    const char *body = "{'prompt': ['Hi', 'Hi', 'Hi'], 'n': 2, 'temperature': 2, 'ignore_eos': true, "
                       "'return_token_ids': true";
    tiny_model_create();
    server_start(0, "tiny --max-context 64");
    json_t *unseeded = json_at(post_json(COMPLETIONS_ROUTE, quoted("%s}", body)), "choices");
    json_t *seeded = json_at(post_json(COMPLETIONS_ROUTE, quoted("%s, 'seed': 0}", body)), "choices");
    enum { PROMPTS = 3, N = 2 };
    for (int i = 0; i < PROMPTS * N; i++) {
        for (int j = 0; j < i; j++) {
            const char *one = quoted("%d.token_ids", i);
            const char *other = quoted("%d.token_ids", j);
            cr_expect(!json_equal(json_at(unseeded, one), json_at(unseeded, other)), "%d and %d", i, j);
            cr_expect_eq(json_equal(json_at(seeded, one), json_at(seeded, other)), i % N == j % N, "%d and %d", i, j);
        }
    }
    server_stop();
}

Test(serve_completions, continuous_usage_stats_counts_the_tokens_in_every_chunk)
{
    tiny_model_create();
    server_start(0, "tiny --max-context 64");
    json_t *chunks = post_stream(COMPLETIONS_ROUTE, "{'prompt': 'Hi', 'ignore_eos': true, 'return_token_ids': true, "
                                                    "'stream_options': {'continuous_usage_stats': true}}");
    enum { PROMPT_TOKENS = 2, DEFAULT_MAX_TOKENS = 16 };
    json_int_t tokens = PROMPT_TOKENS;
    for (size_t i = 0; i < json_array_size(chunks); i++) {
        tokens += (json_int_t)json_array_size(json_at(json_array_get(chunks, i), "choices.0.token_ids"));
        cr_expect_eq(INTEGER_AT(json_array_get(chunks, i), "usage.total_tokens"), tokens);
    }
    cr_expect_eq(tokens, PROMPT_TOKENS + DEFAULT_MAX_TOKENS);
    server_stop();
}

/* In these strings, | stands for the end token, which adds no text. */
static const char *letters_draw(Rng *rng, int64_t count)
{
    char *letters = POOL_NEW(test_pool(), char, count + 1);
    for (int64_t i = 0; i < count; i++)
        letters[i] = "aab|"[rng_integer(rng, 0, 3)];
    return letters;
}

/* Returns the first `count` letters, with `name` in place of each |. */
static const char *bars_replace(const char *letters, size_t count, const char *name)
{
    const char *text = "";
    for (size_t i = 0; i < count; i++)
        text = letters[i] == '|' ? quoted("%s%s", text, name) : quoted("%s%c", text, letters[i]);
    return text;
}

Test(serve_completions, a_stop_string_cuts_the_text_where_a_plain_search_finds_it)
{
    const char *fields = "'prompt': 'a', 'ignore_eos': true, 'max_tokens': 40, 'temperature': 5, "
                         "'logit_bias': {'97': 100, '98': 97, '256': 100}, 'return_token_ids': true";
    int cuts = 0;
    tiny_model_create();
    server_start(0, "tiny --max-context 64");
    for (int seed = 0; seed < 60; seed++) {
        Rng rng = rng_create("stops", seed);
        const char *stop = letters_draw(&rng, rng_integer(&rng, 1, 5));
        json_t *ids =
            json_at(post_json(COMPLETIONS_ROUTE, quoted("{%s, 'seed': %d}", fields, seed)), "choices.0.token_ids");
        char letters[41] = {0};
        for (size_t i = 0; i < json_array_size(ids); i++) {
            json_int_t id = json_integer_value(json_array_get(ids, i));
            letters[i] = (char)(id == END_TOKEN ? '|' : id);
        }
        /* End tokens are invisible to a stop string that names none. */
        const char *seen = strchr(stop, '|') ? letters : bars_replace(letters, strlen(letters), "");
        const char *found = strstr(seen, stop);
        json_t *chunks = post_stream(COMPLETIONS_ROUTE, quoted("{%s, 'seed': %d, 'stop': '%s'}", fields, seed,
                                                               bars_replace(stop, strlen(stop), "<|endoftext|>")));
        cr_expect_str_eq(TEXT_AT(stream_join_choices(chunks), "0.text"),
                         bars_replace(seen, found ? (size_t)(found - seen) : strlen(seen), ""), "seed %d", seed);
        if (found)
            cuts++;
    }
    cr_expect(cuts > 20 && cuts < 60, "%d were cut", cuts);
    server_stop();
}

static json_t *generated_ids(const char *fields)
{
    const char *body = quoted("{'prompt': 'Hi', 'return_token_ids': true, 'ignore_eos': true%s}", fields);
    return json_at(post_json(COMPLETIONS_ROUTE, body), "choices.0.token_ids");
}

Test(serve_completions, each_sampling_field_has_its_effect_and_unset_ones_come_from_the_model)
{
    static const char *const greedy_equivalents[] = {"", ", 'top_k': -1, 'top_p': 0", ", 'top_k': 0, 'min_p': 1"};
    static const char *const penalties[] = {"'repetition_penalty': 9", "'presence_penalty': 2",
                                            "'frequency_penalty': 2"};
    tiny_model_create();
    text_put("tiny/generation_config.json", quoted("{'top_k': 1, 'max_new_tokens': 30}"));
    server_start(0, "tiny --max-context 256");
    json_t *greedy = generated_ids(", 'top_k': -1, 'temperature': 0");
    cr_expect_eq(json_array_size(greedy), 30);
    for (int i = 0; i < COUNT_OF(greedy_equivalents); i++)
        expect_json_equal(generated_ids(greedy_equivalents[i]), greedy);
    for (int i = 0; i < COUNT_OF(penalties); i++)
        cr_expect(!json_equal(generated_ids(quoted(", %s", penalties[i])), greedy), "%s", penalties[i]);
    EXPECT_JSON(generated_ids(", 'logit_bias': {'7': 100}, 'max_tokens': 2"), "[7, 7]");
    cr_expect(!json_equal(generated_ids(", 'top_k': -1"), generated_ids(", 'top_k': -1")),
              "without a seed, outputs differ");
    server_stop();
}

Test(serve_completions, a_chat_goes_through_the_template_with_its_parts_and_variables)
{
    const char *chat = "'messages': [{'role': 'system', 'content': null, 'name': null}, {'role': 'user', 'content': "
                       "[{'type': 'text', 'text': '{{ a }}'}, {'type': 'text', 'text': 'b'}]}], "
                       "'chat_template_kwargs': {'preface': '>'}";
    const char *rendered = "'prompt': '><system><user>{{ a }}\\nb<assistant>'";
    tiny_model_create();
    server_start(0, "tiny --max-context 64");
    expect_json_equal(post_json("/tokenize", quoted("{%s}", chat)), post_json("/tokenize", quoted("{%s}", rendered)));
    json_t *response = post_json(CHAT_ROUTE, quoted("{%s, 'ignore_eos': true, 'logprobs': true, 'top_logprobs': 3, "
                                                    "'logit_bias': {'97': 100}}",
                                                    chat));
    cr_expect_eq(INTEGER_AT(response, "usage.total_tokens"), 64);
    cr_expect_str_eq(TEXT_AT(response, "choices.0.message.role"), "assistant");
    EXPECT_JSON(json_at(response, "choices.0.logprobs.content.0.bytes"), "[97]");
    cr_expect_eq(json_array_size(json_at(response, "choices.0.logprobs.content.0.top_logprobs")), 3);
    server_stop();
}

Test(serve_completions, messages_are_normalised_as_in_training_and_none_is_lost)
{
    const char *chat =
        "{'messages': [{'role': 'developer', 'content': 'a', 'mood': '!'}, {'role': 'User', 'content': 'b', "
        "'tool_calls': null}]}";
    tiny_model_create();
    text_put("tiny/chat_template.jinja", "{% for m in messages if m.role in ['system', 'user'] %}"
                                         "<{{ m.role }}>{{ m.content }}{{ m.mood }}{% endfor %}");
    server_start(0, "tiny --max-context 64");
    expect_json_equal(post_json("/tokenize", chat), post_json("/tokenize", "{'prompt': '<system>a!<user>b'}"));
    expect_api_error(
        server_post(CHAT_ROUTE, "{'messages': [{'role': 'user', 'content': 'a'}, {'role': 'tool', 'content': 'b'}]}"),
        400, "messages[1]");
    server_stop();
    text_put("tiny/chat_template.jinja", "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}");
    expect_exit(shell_run("minx-generate tiny --chat --system a --prompt b"), 2, "messages[0]");
}

Test(serve_completions, a_chat_with_a_vision_model_gets_a_bos_token_unless_told_otherwise)
{
    const char *chat = "'messages': [{'role': 'user', 'content': 'Hi'}]";
    server_start(0, "\"$FIXTURES/models/llava\" --max-context 40");
    json_t *plain = post_json("/tokenize", quoted("{%s, 'add_special_tokens': false}", chat));
    cr_expect_eq(INTEGER_AT(plain, "count"), strlen("U: Hi A:"));
    cr_expect_eq(INTEGER_AT(post_json("/tokenize", quoted("{%s}", chat)), "count"), 1 + strlen("U: Hi A:"));
    server_stop();
}

/* The logit biases leave only a, b and the two bytes of é, so broken characters and partial stop strings are common. */
Test(serve_completions, any_stream_joins_to_the_unstreamed_response)
{
    static const struct {
        bool is_chat;
        const char *fields;
    } prompts[] = {
        {true, "'messages': [{'role': 'user', 'content': 'é'}], 'logprobs': true"},
        {false, "'prompt': [[97, 195], [98]], 'echo': true, 'logprobs': 1"},
        {false, "'prompt': ['', 'é']"},
    };
    static const char *const stops[] = {"null", "'aab'", "['ba', 'aéa']", "['éé', 'bbb', 'abab']"};
    tiny_model_create();
    server_start(2, "tiny --max-context 256 --pass-tokens 3");
    for (int seed = 0; seed < 36; seed++) {
        Rng rng = rng_create("streams", seed);
        int prompt = seed % COUNT_OF(prompts);
        int n = (int)rng_integer(&rng, 1, 2);
        int max_tokens = (int)rng_integer(&rng, 0, 15);
        const char *stop = stops[rng_integer(&rng, 0, COUNT_OF(stops) - 1)];
        const char *route = prompts[prompt].is_chat ? CHAT_ROUTE : COMPLETIONS_ROUTE;
        const char *body = quoted("{%s, 'seed': %d, 'n': %d, 'stop': %s, 'max_tokens': %d, 'temperature': 4, "
                                  "'logit_bias': {'97': 100, '98': 100, '195': 100, '169': 100}, "
                                  "'return_token_ids': true, 'stream_options': {'include_usage': true}}",
                                  prompts[prompt].fields, seed, n, stop, max_tokens);
        json_t *whole = post_json(route, body);
        json_t *chunks = post_stream(route, body);
        json_t *last = json_array_get(chunks, json_array_size(chunks) - 1);
        expect_json_equal(stream_join_choices(chunks), json_at(whole, "choices"));
        expect_json_equal(json_at(last, "usage.total_tokens"), json_at(whole, "usage.total_tokens"));
        EXPECT_JSON(json_at(last, "choices"), "[]");
        /* A chat's stream starts with the role of each choice, in their order. */
        for (int i = 0; prompts[prompt].is_chat && i < n; i++)
            EXPECT_JSON(json_at(json_array_get(chunks, i), "choices"),
                        quoted("[{'index': %d, 'delta': {'role': 'assistant', 'content': ''}, 'logprobs': null, "
                               "'finish_reason': null}]",
                               i));
    }
    server_stop();
}
