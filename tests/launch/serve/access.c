/* API keys, CORS and DNS rebinding in minx-serve, and what the prefix cache lets one client learn of another. */
#include "tests/launch/support/test_server.h"

SHELL_SUITE(serve_access);

#define COMPLETION_BODY "{\"prompt\": \"a\", \"max_tokens\": 1}"

static ClientResponse models_get_with(const char *header)
{
    return server_request("GET", "/v1/models", header, NULL);
}

/* Sends a completion as text/plain, which any web page may do without a preflight. Each header ends in CR LF. */
static ClientResponse page_request(const char *method, const char *headers)
{
    return server_read(server_send_raw(quoted("%s " COMPLETIONS_ROUTE " HTTP/1.0\r\n%sContent-Type: text/plain\r\n"
                                              "Content-Length: %zu\r\n\r\n" COMPLETION_BODY,
                                              method, headers, strlen(COMPLETION_BODY))));
}

static int status_for_host(const char *host)
{
    return page_request("POST", quoted("Host: %s\r\n", host)).status;
}

static ClientResponse preflight_from(const char *origin)
{
    return page_request("OPTIONS", quoted("Origin: %s\r\nAccess-Control-Request-Method: POST\r\n"
                                          "Access-Control-Request-Headers: authorization,x-stainless-os\r\n",
                                          origin));
}

Test(serve_access, only_health_needs_no_key)
{
    tiny_model_create();
    setenv("MINX_API_KEY", "sesame", 1);
    server_start(0, "tiny --max-context 64 --require-api-key");
    cr_expect_eq(models_get_with("Authorization: bearer sesame").status, 200);
    cr_expect_eq(models_get_with("Authorization: Bearer sesame\nHost: llm.example.com").status, 200);
    cr_expect_eq(server_get("/health").status, 200);
    expect_api_error(models_get_with("Authorization: Bearer sesam"), 401, "API key");
    expect_api_error(server_get("/metrics"), 401, "API key");
    expect_api_error(server_post("/tokenize", "{'prompt': 'a'}"), 401, "API key");
    server_stop();
    server_start(0, "tiny --max-context 64 --api-key other");
    cr_expect_eq(models_get_with("Authorization: Bearer other").status, 200);
    cr_expect_eq(models_get_with("Authorization: Bearer sesame").status, 401);
    server_stop();
}

Test(serve_access, without_a_key_no_page_of_another_origin_and_no_rebound_name_is_served)
{
    static const char *const ours[] = {"localhost:8000", "LOCALHOST.",  "127.0.0.1:1",     "[::1]:8000",
                                       "10.0.0.5",       "a.localhost", "llm.example.com", "host.docker.internal:8000"};
    static const char *const foreign[] = {"evil.example:8000", "localhost.evil.example", "127.0.0.1.evil.example",
                                          "a.llm.example.com", "a.internal.example",     "evil"};
    tiny_model_create();
    server_start(0, "tiny --max-context 64 --allowed-hosts llm.example.com --poc");
    for (int i = 0; i < COUNT_OF(ours); i++)
        cr_expect_eq(status_for_host(ours[i]), 200, "%s", ours[i]);
    for (int i = 0; i < COUNT_OF(foreign); i++)
        cr_expect_eq(status_for_host(foreign[i]), 403, "%s", foreign[i]);
    expect_api_error(models_get_with("Host: evil.example\nOrigin: http://evil.example"), 403, "--allowed-hosts");
    expect_api_error(page_request("POST", "Origin: https://evil.example\r\n"), 403, "--allowed-origins");
    expect_api_error(page_request("POST", "Origin: null\r\n"), 403, "--allowed-origins");
    expect_api_error(page_request("POST", "Host: localhost:8000\r\nOrigin: http://localhost:3000\r\n"), 403, "origin");
    cr_expect_eq(page_request("POST", "Host: llm.example.com\r\nOrigin: https://llm.example.com\r\n").status, 200);
    cr_expect_eq(server_request("POST", "/api/v1/pow/stop", "Origin: http://a.example", "").status, 403);
    ClientResponse preflight = preflight_from("https://evil.example");
    cr_expect(preflight.status == 403 && !strstr(preflight.head, "Access-Control"));
    server_stop();
}

Test(serve_access, a_page_of_an_allowed_origin_gets_its_preflight_and_reads_responses_and_errors)
{
    const char *allow_origin = "Access-Control-Allow-Origin: https://chat.example.com\r\n";
    tiny_model_create();
    server_start(
        0, "tiny --max-context 64 --api-key k --allowed-origins http://localhost:3000,https://chat.example.com:443/");
    ClientResponse preflight = preflight_from("https://chat.example.com");
    cr_expect_eq(preflight.status, 200);
    EXPECT_CONTAINS(preflight.head, allow_origin);
    EXPECT_CONTAINS(preflight.head, "Access-Control-Allow-Headers: authorization,x-stainless-os\r\n");
    cr_expect_eq(preflight_from("http://chat.example.com").status, 403);
    ClientResponse keyless = page_request("POST", "Origin: https://chat.example.com\r\n");
    cr_expect(keyless.status == 401 && strstr(keyless.head, allow_origin));
    ClientResponse other = page_request("POST", "Origin: https://other.example\r\nAuthorization: Bearer k\r\n");
    cr_expect(other.status == 200 && !strstr(other.head, "Access-Control"));
    server_stop();
    server_start(0, "tiny --max-context 64 --allowed-origins '*'");
    ClientResponse open = page_request("POST", "Origin: https://chat.example.com\r\n");
    cr_expect(open.status == 200 && strstr(open.head, allow_origin));
    server_stop();
}

Test(serve_access, allowed_origins_are_normalized_as_browsers_send_them)
{
    static const char *const sent[] = {"http://a.example", "http://b.example:443", "http://[::1]:3000",
                                       "chrome-extension://abc"};
    tiny_model_create();
    server_start(0, "tiny --max-context 64 --allowed-origins "
                    "'HTTP://A.example:80, http://b.example:443/,http://[::1]:3000,chrome-extension://abc'");
    for (int i = 0; i < COUNT_OF(sent); i++)
        cr_expect_eq(preflight_from(sent[i]).status, 200, "%s", sent[i]);
    cr_expect_eq(preflight_from("http://b.example").status, 403);
    server_stop();
}

Test(serve_access, what_is_no_origin_or_no_host_name_stops_the_start)
{
    static const char *const origins[] = {"chat.example.com",
                                          "https://chat.example.com/app",
                                          "https://*.example.com",
                                          "https://me@chat.example.com",
                                          "https://a.example?b",
                                          "https://bücher.example",
                                          "https://a.example|b.example",
                                          "http://[fe80::1%25eth0]",
                                          "https://",
                                          "file:///"};
    for (int i = 0; i < COUNT_OF(origins); i++)
        expect_exit(shell_run("minx-serve ./absent --port 0 --allowed-origins '%s'", origins[i]), 2, "is no origin");
    expect_exit(shell_run("minx-serve ./absent --allowed-hosts llm.example.com:80"), 2, "is no name");
}

Test(serve_access, the_node_image_does_not_start_without_a_key)
{
    const char *entry = strstr(text_get(SOURCE_FOLDER "/launch/image/Containerfile").bytes, "ENTRYPOINT ");
    json_t *words = json_own(test_pool(), json_loads(entry + strlen("ENTRYPOINT "), JSON_DISABLE_EOF_CHECK, NULL));
    const char *command = "";
    for (size_t i = 0; i < json_array_size(words); i++)
        command = quoted("%s %s", command, json_string_value(json_array_get(words, i)));
    expect_exit(shell_run("env -u MINX_API_KEY %s ./absent --port 0 --host 127.0.0.1", command), 2,
                "does not start without an API key");
}

static int64_t cached_tokens_for(const char *header, const char *fields)
{
    const char *body = quoted("{'prompt': 'The first sixteen tokens and more', 'max_tokens': 1%s}", fields);
    json_t *response = json_parse_or_fail(server_request("POST", COMPLETIONS_ROUTE, header, body).body);
    return INTEGER_AT(response, "usage.prompt_tokens_details.cached_tokens");
}

Test(serve_access, the_prefix_cache_is_shared_only_where_token_salt_and_user_agree)
{
    enum { CACHED_TOKENS = 32 }; /* the two whole KV blocks of the prompt */
    static const struct {
        const char *header, *fields;
    } clients[] = {
        {NULL, ""},
        {"Authorization: Bearer a", ""},
        {"Authorization: Bearer b", ""},
        {NULL, ", 'user': 'a'"},
        {NULL, ", 'user': 'b'"},
        {NULL, ", 'cache_salt': 'a'"},
        {NULL, ", 'cache_salt': 'a', 'user': 'a'"},
        {NULL, ", 'safety_identifier': 'a'"},
    };
    tiny_model_create();
    server_start(0, "tiny --max-context 64");
    for (int i = 0; i < COUNT_OF(clients); i++)
        cr_expect_eq(cached_tokens_for(clients[i].header, clients[i].fields), 0, "client %d", i);
    for (int i = 0; i < COUNT_OF(clients); i++)
        cr_expect_eq(cached_tokens_for(clients[i].header, clients[i].fields), CACHED_TOKENS, "client %d", i);
    expect_api_error(server_post(COMPLETIONS_ROUTE, "{'prompt': 'a', 'cache_salt': ''}"), 400, "cache_salt must be");
    expect_api_error(server_post(COMPLETIONS_ROUTE, "{'prompt': 'a', 'cache_salt': 1}"), 400, "cache_salt must be");
    server_stop();
}
