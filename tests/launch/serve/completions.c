/* What minx-serve's answers depend on, and what they do not. */
#include <unistd.h>

#include "core/math/rng.h"
#include "tests/launch/support/test_server.h"

SHELL_SUITE(serve_answers);

#define PROMPT "A sum of many small parts is never quite the same twice, they say"
#define SHOWN "'logprobs': 2, 'return_token_ids': true, 'ignore_eos': true, 'max_tokens': 60"

static const char *const samplings[] = {
    "'temperature': 0",
    "'seed': 7, 'temperature': 1.2, 'top_k': 90, 'top_p': 0.9, 'min_p': 0.01, 'repetition_penalty': 1.1, "
    "'frequency_penalty': 0.2, 'presence_penalty': 0.1, 'logit_bias': {'97': 2}",
};

static json_t *sampled(int sampling)
{
    return post_json(COMPLETIONS_ROUTE, quoted("{'prompt': '" PROMPT "', " SHOWN ", %s}", samplings[sampling]));
}

static void expect_as_alone(json_t *const *alone)
{
    for (int i = 0; i < COUNT_OF(samplings); i++)
        expect_json_equal(json_at(sampled(i), "choices.0"), alone[i]);
}

/* Twelve at once outgrow the cache, so the later ones lose their pages. */
static void expect_as_alone_when_preempted(json_t *const *alone)
{
    const char *prompts = "'" PROMPT "'";
    for (int i = 1; i < 12; i++)
        prompts = quoted("%s, '" PROMPT "'", prompts);
    for (int i = 0; i < COUNT_OF(samplings); i++) {
        json_t *choices = json_at(
            post_json(COMPLETIONS_ROUTE, quoted("{'prompt': [%s], " SHOWN ", %s}", prompts, samplings[i])), "choices");
        for (size_t k = 0; k < 12; k++) {
            json_object_set_new(json_array_get(choices, k), "index", json_integer(0));
            expect_json_equal(json_array_get(choices, k), alone[i]);
        }
    }
    cr_expect_gt(metric_value("minx_preemptions_total"), 0);
}

Test(serve_answers, neither_load_nor_cache_nor_preemption_nor_layout_changes_a_bit)
{
    json_t *alone[COUNT_OF(samplings)];
    tiny_model_create();
    for (int i = 0; i < COUNT_OF(samplings); i++) {
        server_start(0, "tiny --max-context 256");
        json_t *first = sampled(i), *again = sampled(i);
        cr_expect_eq(INTEGER_AT(first, "usage.prompt_tokens_details.cached_tokens"), 0);
        cr_expect_eq(INTEGER_AT(again, "usage.prompt_tokens_details.cached_tokens"), 64);
        expect_json_equal(json_at(again, "choices.0"), alone[i] = json_at(first, "choices.0"));
        server_stop();
    }
    cr_expect(!json_equal(alone[0], alone[1]));

    int others[64];
    server_start(0, "tiny --max-sequences 65 " LARGE_CONTEXT);
    for (int i = 0; i < COUNT_OF(others); i++)
        others[i] = server_send(COMPLETIONS_ROUTE, "{" ENDLESS_FIELDS "}");
    metric_await("minx_sequences_running", 64);
    expect_as_alone(alone);
    cr_expect_eq(metric_value("minx_requests_open"), 64);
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

static void expect_as_generated(json_t *choice, const char *options)
{
    json_t *reply = json_parse_or_fail(
        shell_ok("minx-generate tiny --prompt Hi --temperature 0.9 --seed 4 --max-tokens 20 --json %s", options).out);
    json_t *content = json_object_get(json_at(choice, "logprobs"), "content");
    expect_json_equal(json_at(choice, "token_ids"), json_at(reply, "ids"));
    expect_json_equal(json_at(choice, content ? "message.content" : "text"), json_at(reply, "text"));
    for (size_t i = 0; i < json_array_size(json_at(reply, "ids")); i++)
        expect_json_equal(
            json_at(choice, quoted(content ? "logprobs.content.%zu.logprob" : "logprobs.token_logprobs.%zu", i)),
            json_at(reply, quoted("logprobs.%zu", i)));
}

Test(serve_answers, the_first_choice_is_what_minx_generate_gives_and_the_others_differ)
{
    const char *fields = "'temperature': 0.9, 'seed': 4, 'n': 2, 'return_token_ids': true";
    tiny_model_create();
    server_start(0, "tiny --max-context 256");
    json_t *text =
        post_json(COMPLETIONS_ROUTE, quoted("{'prompt': 'Hi', 'logprobs': 0, 'max_tokens': 20, %s}", fields));
    json_t *chat = post_json(CHAT_ROUTE, quoted("{'messages': [{'role': 'user', 'content': 'Hi'}], 'logprobs': true, "
                                                "'max_completion_tokens': 20, %s}",
                                                fields));
    expect_as_generated(json_at(text, "choices.0"), "");
    expect_as_generated(json_at(chat, "choices.0"), "--chat");
    cr_expect_str_neq(TEXT_AT(text, "choices.0.text"), TEXT_AT(text, "choices.1.text"));
    EXPECT_JSON(json_at(text, "usage"), "{'prompt_tokens': 2, 'completion_tokens': 40, 'total_tokens': 42, "
                                        "'prompt_tokens_details': {'cached_tokens': 0}}");
    cr_expect_eq(metric_value("minx_time_to_first_token_seconds_count"), 4);
    cr_expect_eq(metric_value("minx_time_between_tokens_seconds_bucket{le='+Inf'}"), 4 * 19);
    cr_expect_eq(metric_value("minx_requests_total{route='" CHAT_ROUTE "',status='200'}"), 1);
    server_stop();
}

Test(serve_answers, equal_prompts_get_independent_replies_unless_they_share_a_seed)
{
    const char *body = "{'prompt': ['Hi', 'Hi', 'Hi'], 'n': 2, 'temperature': 2, 'ignore_eos': true, "
                       "'return_token_ids': true";
    tiny_model_create();
    server_start(0, "tiny --max-context 64");
    json_t *free = json_at(post_json(COMPLETIONS_ROUTE, quoted("%s}", body)), "choices");
    json_t *seeded = json_at(post_json(COMPLETIONS_ROUTE, quoted("%s, 'seed': 0}", body)), "choices");
    for (int i = 0; i < 6; i++) {
        for (int j = 0; j < i; j++) {
            const char *one = quoted("%d.token_ids", i), *other = quoted("%d.token_ids", j);
            cr_expect(!json_equal(json_at(free, one), json_at(free, other)), "%d and %d", i, j);
            cr_expect_eq(json_equal(json_at(seeded, one), json_at(seeded, other)), i % 2 == j % 2, "%d and %d", i, j);
        }
    }
    server_stop();
}

Test(serve_answers, each_event_counts_its_choice_s_tokens_if_asked_to)
{
    tiny_model_create();
    server_start(0, "tiny --max-context 64");
    json_t *events = post_stream(COMPLETIONS_ROUTE, "{'prompt': 'Hi', 'ignore_eos': true, 'return_token_ids': true, "
                                                    "'stream_options': {'continuous_usage_stats': true}}");
    json_int_t tokens = 2;
    for (size_t i = 0; i < json_array_size(events); i++) {
        tokens += (json_int_t)json_array_size(json_at(json_array_get(events, i), "choices.0.token_ids"));
        cr_expect_eq(INTEGER_AT(json_array_get(events, i), "usage.total_tokens"), tokens);
    }
    cr_expect_eq(tokens, 18);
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

static const char *bars_replace(const char *letters, size_t count, const char *name)
{
    const char *text = "";
    for (size_t i = 0; i < count; i++)
        text = letters[i] == '|' ? quoted("%s%s", text, name) : quoted("%s%c", text, letters[i]);
    return text;
}

Test(serve_answers, a_stop_cuts_the_text_where_a_plain_search_finds_it)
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
        for (size_t i = 0; i < json_array_size(ids); i++)
            letters[i] = (char)(INTEGER_AT(ids, quoted("%zu", i)) == 256 ? '|' : INTEGER_AT(ids, quoted("%zu", i)));
        const char *seen = strchr(stop, '|') ? letters : bars_replace(letters, strlen(letters), "");
        const char *found = strstr(seen, stop);
        json_t *events = post_stream(COMPLETIONS_ROUTE, quoted("{%s, 'seed': %d, 'stop': '%s'}", fields, seed,
                                                               bars_replace(stop, strlen(stop), "<|endoftext|>")));
        cr_expect_str_eq(TEXT_AT(stream_join_choices(events), "0.text"),
                         bars_replace(seen, found ? (size_t)(found - seen) : strlen(seen), ""), "seed %d", seed);
        cuts += found != NULL;
    }
    cr_expect(cuts > 20 && cuts < 60, "%d were cut", cuts);
    server_stop();
}

static json_t *ids_of(const char *fields)
{
    const char *body = quoted("{'prompt': 'Hi', 'return_token_ids': true, 'ignore_eos': true%s}", fields);
    return json_at(post_json(COMPLETIONS_ROUTE, body), "choices.0.token_ids");
}

Test(serve_answers, each_sampling_field_has_its_effect_and_unset_ones_come_from_the_model)
{
    static const char *const narrowings[] = {"", ", 'top_k': -1, 'top_p': 0", ", 'top_k': 0, 'min_p': 1"};
    static const char *const penalties[] = {"'repetition_penalty': 9", "'presence_penalty': 2",
                                            "'frequency_penalty': 2"};
    tiny_model_create();
    text_put("tiny/generation_config.json", quoted("{'top_k': 1, 'max_new_tokens': 30}"));
    server_start(0, "tiny --max-context 256");
    json_t *greedy = ids_of(", 'top_k': -1, 'temperature': 0");
    cr_expect_eq(json_array_size(greedy), 30);
    for (int i = 0; i < COUNT_OF(narrowings); i++)
        expect_json_equal(ids_of(narrowings[i]), greedy);
    for (int i = 0; i < COUNT_OF(penalties); i++)
        cr_expect(!json_equal(ids_of(quoted(", %s", penalties[i])), greedy), "%s", penalties[i]);
    EXPECT_JSON(ids_of(", 'logit_bias': {'7': 100}, 'max_tokens': 2"), "[7, 7]");
    cr_expect(!json_equal(ids_of(", 'top_k': -1"), ids_of(", 'top_k': -1")), "without a seed, replies differ");
    server_stop();
}

Test(serve_answers, a_chat_goes_through_the_template_with_its_parts_and_variables)
{
    const char *chat = "'messages': [{'role': 'system', 'content': null, 'name': null}, {'role': 'user', 'content': "
                       "[{'type': 'text', 'text': '{{ a }}'}, {'type': 'text', 'text': 'b'}]}], "
                       "'chat_template_kwargs': {'preface': '>'}";
    const char *rendered = "'prompt': '><system><user>{{ a }}\\nb<assistant>'";
    tiny_model_create();
    server_start(0, "tiny --max-context 64");
    expect_json_equal(post_json("/tokenize", quoted("{%s}", chat)), post_json("/tokenize", quoted("{%s}", rendered)));
    json_t *answer = post_json(CHAT_ROUTE, quoted("{%s, 'ignore_eos': true, 'logprobs': true, 'top_logprobs': 3, "
                                                  "'logit_bias': {'97': 100}}",
                                                  chat));
    cr_expect_eq(INTEGER_AT(answer, "usage.total_tokens"), 64);
    cr_expect_str_eq(TEXT_AT(answer, "choices.0.message.role"), "assistant");
    EXPECT_JSON(json_at(answer, "choices.0.logprobs.content.0.bytes"), "[97]");
    cr_expect_eq(json_array_size(json_at(answer, "choices.0.logprobs.content.0.top_logprobs")), 3);
    server_stop();
}

Test(serve_answers, messages_are_normalised_as_in_training_and_none_is_lost)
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

Test(serve_answers, a_chat_with_a_model_of_images_gets_a_first_token_unless_told_otherwise)
{
    const char *chat = "'messages': [{'role': 'user', 'content': 'Hi'}]";
    server_start(0, "\"$FIXTURES/models/llava\" --max-context 40");
    json_t *plain = post_json("/tokenize", quoted("{%s, 'add_special_tokens': false}", chat));
    cr_expect_eq(INTEGER_AT(plain, "count"), strlen("U: Hi A:"));
    cr_expect_eq(INTEGER_AT(post_json("/tokenize", quoted("{%s}", chat)), "count"), 1 + strlen("U: Hi A:"));
    server_stop();
}

/* The biases leave few bytes, so that broken characters and the beginnings of stops are common. */
Test(serve_answers, any_stream_joins_to_the_unstreamed_answer)
{
    static const char *const stops[] = {"null", "'aab'", "['ba', 'aéa']", "['éé', 'bbb', 'abab']"};
    tiny_model_create();
    server_start(2, "tiny --max-context 256 --pass-tokens 3");
    for (int seed = 0; seed < 24; seed++) {
        uint64_t bits = random_bits(1, seed);
        bool is_chat = bits & 1;
        const char *route = is_chat ? CHAT_ROUTE : COMPLETIONS_ROUTE;
        const char *start = is_chat    ? "'messages': [{'role': 'user', 'content': 'é'}], 'logprobs': true"
                            : bits & 2 ? "'prompt': [[97, 195], [98]], 'echo': true, 'logprobs': 1"
                                       : "'prompt': ['', 'é']";
        const char *body = quoted("{%s, 'seed': %d, 'n': %d, 'stop': %s, 'max_tokens': %d, 'temperature': 4, "
                                  "'logit_bias': {'97': 100, '98': 100, '195': 100, '169': 100}, "
                                  "'return_token_ids': true, 'stream_options': {'include_usage': true}}",
                                  start, seed, 1 + (int)(bits >> 2 & 1), stops[bits >> 3 & 3], (int)(bits >> 5 & 15));
        json_t *answer = post_json(route, body), *events = post_stream(route, body);
        json_t *last = json_array_get(events, json_array_size(events) - 1);
        expect_json_equal(stream_join_choices(events), json_at(answer, "choices"));
        expect_json_equal(json_at(last, "usage.total_tokens"), json_at(answer, "usage.total_tokens"));
        EXPECT_JSON(json_at(last, "choices"), "[]");
        for (size_t i = 0; is_chat && i < json_array_size(json_at(answer, "choices")); i++)
            EXPECT_JSON(json_at(json_array_get(events, i), "choices"),
                        quoted("[{'index': %zu, 'delta': {'role': 'assistant', 'content': ''}, 'logprobs': null, "
                               "'finish_reason': null}]",
                               i));
    }
    server_stop();
}
