/* What minx-serve does when its memory for requests or its connections run out. */
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/launch/support/test_server.h"

SHELL_SUITE(serve_limits);

Test(serve_limits, a_body_that_does_not_fit_is_rejected_before_it_is_sent_and_small_requests_go_on)
{
    const char *head =
        "POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n";
    tiny_model_create();
    server_start(0, "tiny --max-context 64 --request-memory 8MiB");
    expect_api_error(server_read(server_send_raw(quoted(head, 6 * MIB))), 413, "--request-memory");
    int holding = server_send_raw(quoted(head, 5000000));
    metric_await("minx_request_memory_reserved_bytes", 5000000);
    ClientResponse deferred = server_read(server_send_raw(quoted(head, MIB)));
    expect_api_error(deferred, 429, "try again later");
    EXPECT_CONTAINS(deferred.head, "Retry-After: 1");
    post_json(COMPLETIONS_ROUTE, "{'prompt': 'a'}");
    close(holding);
    metric_await("minx_request_memory_reserved_bytes", 0);
    server_stop();
}

/* 4 MiB are enough for 11 connections, of which 10 may be admitted for work. */
Test(serve_limits, health_is_answered_when_no_more_requests_are_admitted)
{
    int working[10];
    tiny_model_create();
    server_start(0, "tiny --request-memory 4MiB " LARGE_CONTEXT);
    for (int i = 0; i < COUNT_OF(working); i++)
        working[i] = server_send(COMPLETIONS_ROUTE, "{" ENDLESS_FIELDS "}");
    metric_await("minx_sequences_running", COUNT_OF(working));
    /* The spare connection goes to a client that takes a moment to send, and that is not evicted for the next. */
    int late = server_send_raw("");
    int next = server_send_raw("GET /health HTTP/1.0\r\n\r\n");
    usleep(200000);
    dprintf(late, "GET /health HTTP/1.0\r\n\r\n");
    cr_expect(server_read(late).status == 200 && server_read(next).status == 200);
    /* One that never sends is evicted. */
    int silent = server_send_raw("");
    cr_expect_eq(server_get("/health").status, 200);
    cr_expect_eq(server_read(silent).status, 0);
    expect_api_error(server_post(COMPLETIONS_ROUTE, "{'prompt': 'a'}"), 429, "too many requests are open");
    for (int i = 0; i < COUNT_OF(working); i++)
        close(working[i]);
    server_stop();
}

Test(serve_limits, idle_clients_are_evicted_under_a_limit_on_open_files)
{
    int idle[80];
    tiny_model_create();
    server_start_under("prlimit --nofile=64", "tiny --max-context 64 --client-timeout 1000");
    for (int i = 0; i < COUNT_OF(idle); i++)
        idle[i] = server_send_raw("");
    int last = server_send_raw("GET /health HTTP/1.0\r\n\r\n");
    cr_assert_eq(poll(&(struct pollfd){last, POLLIN}, 1, 60000), 1);
    cr_expect_eq(server_read(last).status, 200);
    for (int i = 0; i < COUNT_OF(idle); i++)
        close(idle[i]);
    server_stop();
}

Test(serve_limits, outputs_that_outgrow_their_memory_estimate_end_with_an_error_and_are_never_cut_short)
{
    const char *fields =
        "{'messages': [{'role': 'user', 'content': 'a'}], 'ignore_eos': true, 'logprobs': true, 'n': 2";
    tiny_model_create();
    server_start(0, "tiny --request-memory 4MiB --max-context 3000");
    expect_api_error(server_post(CHAT_ROUTE, quoted("%s}", fields)), 413, "--request-memory");
    enum { CHOICES = 2, ESTIMATED_TOKENS = 1024 };
    cr_expect_gt(metric_value("minx_generated_tokens_total"), CHOICES * ESTIMATED_TOKENS);
    metric_await("minx_request_memory_reserved_bytes", 0);
    const char *events = server_post(CHAT_ROUTE, quoted("%s, 'stream': true}", fields)).body;
    cr_expect(strstr(events, "data: {\"error\"") && !strstr(events, "[DONE]") &&
              !strstr(events, "\"finish_reason\":\""));
    metric_await("minx_request_memory_reserved_bytes", 0);
    server_stop();
}
