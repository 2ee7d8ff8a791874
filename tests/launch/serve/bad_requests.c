/* The requests that minx-serve rejects, and the status, message and OpenAI error code of each. */
#include <unistd.h>

#include "tests/launch/support/test_server.h"

SHELL_SUITE(serve_bad_requests);

#define USER_MESSAGE "'messages': [{'role': 'user', 'content': 'a'}]"

Test(serve_bad_requests, a_bad_body_gets_400_and_its_cause)
{
    const struct {
        const char *route, *body, *message;
    } cases[] = {
        {COMPLETIONS_ROUTE, "", "not valid JSON"},
        {COMPLETIONS_ROUTE, "{'prompt': '\xff'}", "not valid JSON"},
        {COMPLETIONS_ROUTE, "[]", "must be a JSON object"},
        {COMPLETIONS_ROUTE, quoted("{'user': %s%s}", repeated("[", 64), repeated("]", 64)), "more than 64 levels"},
        {COMPLETIONS_ROUTE, repeated("[", 100000), "not valid JSON"},
        {COMPLETIONS_ROUTE, "{}", "prompt must be"},
        {COMPLETIONS_ROUTE, "{'prompt': [[]]}", "prompt must be"},
        {COMPLETIONS_ROUTE, "{'prompt': [1, 257]}", "ids from 0 to 256"},
        {COMPLETIONS_ROUTE, quoted("{'prompt': [%s'a']}", repeated("'a', ", 1024)), "at most 1024 prompts"},
        {COMPLETIONS_ROUTE, "{'prompt': ['a', 'b'], 'n': 6}", "at most 10; split it"},
        {COMPLETIONS_ROUTE, "{'prompt': 'abc', 'max_tokens': 262142}", "maximum context length is 262144"},
        {COMPLETIONS_ROUTE, quoted("{'prompt': '%s'}", repeated("a", 262144)), "the prompt has 262144"},
        {COMPLETIONS_ROUTE, "{" ENDLESS_FIELDS ", 'logprobs': 20}", "at most 4,194,304 log-probabilities"},
        {COMPLETIONS_ROUTE, "{'prompt': 'a', 'max_tokens': -1}", "max_tokens must be at least 0"},
        {COMPLETIONS_ROUTE, "{'prompt': 'a', 'n': 1.5}", "n must be a whole number"},
        {COMPLETIONS_ROUTE, "{'prompt': 'a', 'top_p': 'high'}", "top_p must be a number"},
        {COMPLETIONS_ROUTE, "{'prompt': 'a', 'logprobs': 21}", "at most 20"},
        {COMPLETIONS_ROUTE, "{'prompt': 'a', 'stop': [1]}", "stop must be"},
        {COMPLETIONS_ROUTE, quoted("{'prompt': 'a', 'stop': [%s'a']}", repeated("'a', ", 64)), "at most 64"},
        {COMPLETIONS_ROUTE, "{'prompt': 'a', 'logit_bias': {'257': 1}}", "logit_bias must"},
        {COMPLETIONS_ROUTE, "{'prompt': 'a', 'logit_bias': {'1': 101}}", "logit_bias must"},
        {COMPLETIONS_ROUTE, "{'prompt': 'a', 'stream_options': true}", "must be an object"},
        {COMPLETIONS_ROUTE, "{'prompt': 'a', 'temprature': 0}", "did you mean 'temperature'?"},
        {COMPLETIONS_ROUTE, "{'prompt': 'a', 'suffix': 'b'}", "suffix is not supported"},
        {COMPLETIONS_ROUTE, "{'prompt': 'a', 'best_of': 2}", "best_of is not supported"},
        {CHAT_ROUTE, "{" USER_MESSAGE ", 'tools': [{}]}", "tools is not supported"},
        {CHAT_ROUTE, "{" USER_MESSAGE ", 'response_format': {'type': 'json_object'}}",
         "response_format is not supported"},
        {CHAT_ROUTE, "{" USER_MESSAGE ", 'top_logprobs': 1}", "needs logprobs"},
        {CHAT_ROUTE, "{" USER_MESSAGE ", 'chat_template_kwargs': 1}", "must be an object"},
        {CHAT_ROUTE, "{'messages': []}", "at least one message"},
        {CHAT_ROUTE, "{'messages': ['a']}", "messages[0] must be"},
        {CHAT_ROUTE, "{'messages': [{'role': 'user', 'content': [{'type': 'image_url'}]}]}", "of the type text"},
        {"/tokenize", "{'prompt': [1]}", "a string, or messages"},
        {"/detokenize", "{'tokens': [-1]}", "ids from 0 to 256"},
    };
    tiny_model_create();
    server_start(0, "tiny --max-sequences 2 --max-queue 8 " LARGE_CONTEXT);
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_api_error(server_post(cases[i].route, cases[i].body), 400, cases[i].message);
    /* A byte-order mark is accepted, and so are unsupported fields whose values turn them off. */
    post_json(CHAT_ROUTE,
              "\xef\xbb\xbf{" USER_MESSAGE ", 'max_tokens': 1, 'tools': [], 'tool_choice': 'none', 'user': 'me', "
              "'response_format': {'type': 'text'}, 'best_of': 1, 'echo': false}");
    server_stop();
}

static void expect_error_details(ClientResponse response, const char *code, const char *param)
{
    json_t *error = json_at(json_parse_or_fail(response.body), "error");
    cr_expect_str_eq(TEXT_AT(error, "code"), code, "%s", response.body);
    EXPECT_JSON(json_own(test_pool(), json_pack("[O]", json_at(error, "param"))),
                param ? quoted("['%s']", param) : "[null]");
}

typedef struct {
    const char *json, *code, *param;
} ErrorCase;

Test(serve_bad_requests, a_field_is_obeyed_or_rejected_at_every_depth_with_openai_s_code_and_its_path)
{
    static const ErrorCase fields[] = {
        {"'max_tokens': '1_0'", "invalid_type", "max_tokens"},
        {"'temperature': '0'", "invalid_type", "temperature"},
        {"'stream': 'no'", "invalid_type", "stream"},
        {"'n': true", "invalid_type", "n"},
        {"'n': 0", "integer_below_min_value", "n"},
        {"'top_p': 1.5", "decimal_above_max_value", "top_p"},
        {"'max_tokens': 64", "context_length_exceeded", "messages"},
        {"'logit_bias': {'1_0': 1}", "invalid_value", "logit_bias"},
        {"'logit_bias': {'1e1': 1}", "invalid_value", "logit_bias"},
        {"'stop': 1", "invalid_type", "stop"},
        {"'bogus': 1", "unknown_parameter", "bogus"},
        {"'best_of': 2", "unsupported_parameter", "best_of"},
        {"'model': 'other'", "model_not_found", "model"},
        {"'stream_options': {'include_usgae': true}", "unknown_parameter", "stream_options.include_usgae"},
        {"'stream_options': {'include_usage': 'yes'}", "invalid_type", "stream_options.include_usage"},
        {"'stream_options': {'include_obfuscation': true}", "unsupported_parameter",
         "stream_options.include_obfuscation"},
        {"'response_format': {'type': 'text', 'strict': true}", "unsupported_parameter", "response_format"},
        {"'chat_template_kwargs': {'add_generation_prompt': false}", "unsupported_parameter",
         "chat_template_kwargs.add_generation_prompt"},
    };
    static const ErrorCase messages[] = {
        {"", "empty_array", "messages"},
        {"{'role': 'wizard', 'content': 'a'}", "invalid_value", "messages"},
        {"{'role': 'user', 'contents': 'a'}", "unknown_parameter", "messages[0].contents"},
        {"{'role': 'assistant', 'content': 'a', 'prefix': true}", "unknown_parameter", "messages[0].prefix"},
        {"{'role': 'user', 'content': [{'type': 'text', 'text': 'a', 'b': 1}]}", "unknown_parameter",
         "messages[0].content[0].b"},
        {"{'role': 'assistant', 'tool_calls': [{'function': {'name': 'f', 'args': {}}}]}", "unknown_parameter",
         "messages[0].tool_calls[0].function.args"},
    };
    tiny_model_create();
    server_start(0, "tiny --max-context 64");
    for (int i = 0; i < COUNT_OF(fields); i++)
        expect_error_details(server_post(CHAT_ROUTE, quoted("{" USER_MESSAGE ", %s}", fields[i].json)), fields[i].code,
                             fields[i].param);
    for (int i = 0; i < COUNT_OF(messages); i++)
        expect_error_details(server_post(CHAT_ROUTE, quoted("{'messages': [%s]}", messages[i].json)), messages[i].code,
                             messages[i].param);
    expect_error_details(server_post(COMPLETIONS_ROUTE, "{}"), "missing_required_parameter", "prompt");
    expect_error_details(server_post(COMPLETIONS_ROUTE, "{"), "invalid_json", NULL);
    expect_error_details(server_get("/v1/engines"), "unknown_url", NULL);
    post_json(CHAT_ROUTE,
              "{" USER_MESSAGE ", 'max_tokens': 1.0, 'stream_options': {'include_obfuscation': false, 'a': null}}");
    server_stop();
}

static ClientResponse head_request(const char *path)
{
    return server_read(server_send_raw(quoted("HEAD %s HTTP/1.0\r\n\r\n", path)));
}

Test(serve_bad_requests, a_model_is_found_by_its_name_and_head_goes_wherever_get_does)
{
    tiny_model_create();
    server_start(0, "tiny --max-context 64 --served-model-name us/a+b");
    json_t *listed = json_at(json_parse_or_fail(server_get("/v1/models").body), "data.0");
    expect_json_equal(json_parse_or_fail(server_get("/v1/models/us/a+b").body), listed);
    expect_json_equal(json_parse_or_fail(server_get("/v1/models/us%2Fa%2Bb").body), listed);
    expect_api_error(server_get("/v1/models/us/a+b%00"), 404, "ask for 'us/a+b'");
    expect_error_details(server_get("/v1/models/tiny"), "model_not_found", "model");
    cr_expect_eq(head_request("/health").status, 200);
    cr_expect_str_empty(head_request("/health").body);
    cr_expect_eq(head_request("/v1/models/tiny").status, 404);
    cr_expect_eq(head_request("http://localhost:8000/v1/models").status, 200);
    cr_expect_eq(head_request("http://localhost").status, 404);
    cr_expect_eq(head_request(COMPLETIONS_ROUTE).status, 405);
    server_stop();
}

Test(serve_bad_requests, errors_of_routing_size_and_load_have_openai_s_shape_too)
{
    tiny_model_create();
    shell_ok("rm tiny/chat_template.jinja");
    server_start(0, "tiny --served-model-name mine --max-sequences 1 --max-queue 1 " LARGE_CONTEXT);
    cr_expect_str_eq(TEXT_AT(json_parse_or_fail(server_get("/v1/models?a=b").body), "data.0.id"), "mine");
    expect_api_error(server_post(COMPLETIONS_ROUTE, "{'model': 'tiny', 'prompt': 'a'}"), 404, "ask for 'mine'");
    expect_api_error(server_post(CHAT_ROUTE, "{'model': 'mine', " USER_MESSAGE "}"), 400, "mine has no chat template");
    expect_api_error(server_get("/completions"), 404, "no route '/completions'");
    expect_api_error(server_get(COMPLETIONS_ROUTE), 405, "takes only POST");
    expect_api_error(server_request("BREW", "/health", NULL, NULL), 405, "takes only GET");
    expect_api_error(server_get(quoted("/%s", repeated("a", 4096))), 414, "at most 4096 bytes");
    const char *zipped = "POST /tokenize HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: gzip\r\n\r\n";
    cr_expect_eq(server_read(server_send_raw(zipped)).status, 400);
    const char *largest = quoted("{'prompt': 'a'%s}", repeated(" ", 16 * MIB - (int64_t)strlen("{'prompt': 'a'}")));
    const char *larger = quoted("%s ", largest);
    post_json(COMPLETIONS_ROUTE, largest);
    expect_api_error(server_request("POST", COMPLETIONS_ROUTE, "Expect:", larger), 413, "at most 16.0 MiB");
    const char *chunked = "Transfer-Encoding: chunked";
    cr_expect_eq(server_request("POST", COMPLETIONS_ROUTE, chunked, largest).status, 200);
    expect_api_error(server_request("POST", COMPLETIONS_ROUTE, chunked, larger), 413, "at most 16.0 MiB");

    /* Its two choices fill the batch and the queue. */
    int both = server_send(COMPLETIONS_ROUTE, "{" ENDLESS_FIELDS ", 'n': 2}");
    metric_await("minx_sequences_running", 1);
    expect_api_error(server_post(COMPLETIONS_ROUTE, "{'prompt': 'a', 'stream': true}"), 429, "queue is full");
    close(both);
    server_await_idle();
    post_json(COMPLETIONS_ROUTE, "{'prompt': 'a', 'n': 2}");
    server_stop();
}

Test(serve_bad_requests, a_server_that_cannot_work_does_not_start)
{
    tiny_model_create();
    server_start(0, "tiny --max-context 64");
    expect_exit(shell_run("minx-serve ./absent --port %d", test_server.port), 2, "Address already in use");
    server_stop();
    expect_exit(shell_run("minx-serve tiny --port 0 --api-key ''"), 2, "the API key is empty");
    expect_exit(shell_run("minx-serve \"$FIXTURES/models/llama\" --port 0"), 2, "holds no tokenizer");
    text_put("tiny/generation_config.json", quoted("{'top_p': 2}"));
    expect_exit(shell_run("minx-serve tiny --port 0"), 2, "generation_config.json: top_p must be at most 1");
}
