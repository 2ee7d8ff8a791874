/* Starts minx-serve and talks to it. A test has one server at a time. JSON here is written with ' in place of ". */
#pragma once

#include "tests/launch/support/shell.h"
#include "tests/support/http_client.h"

#define COMPLETIONS_ROUTE "/v1/completions"
#define CHAT_ROUTE "/v1/chat/completions"

/* A request that does not end by itself for many minutes, with the context of ROOMY. */
#define ENDLESS_FIELDS "'prompt': 'a', 'ignore_eos': true, 'max_tokens': 200000"
#define LARGE_CONTEXT "--max-context 262144 --cache-tokens 262144 "

/* A part of a template that loops for as long as it may, and a request that makes it. */
#define SPIN_TEMPLATE "{% for a in range(99999 if spin else 0) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
#define SPIN_REQUEST "{'messages': [{'role': 'user', 'content': 'a'}], 'chat_template_kwargs': {'spin': true}}"

typedef struct {
    ShellRun run;
    int port;
} TestServer;

extern TestServer test_server;

/* Makes "tiny": a stored model with the byte tokenizer, and a template that writes <role>content for each message. */
void tiny_model_create(void);

/* With 0 ranks, mpirun is not used. Returns once the server is up. */
void server_start(int ranks, const char *arguments);
void server_start_under(const char *launcher, const char *arguments);

pid_t server_pid(int rank);

/* Drains it, and expects it to exit with 0. */
void server_stop(void);

PRINTF_LIKE(1) char *quoted(const char *format, ...);
char *repeated(const char *piece, int64_t count);

/* In bytes, a line of rank 0's status in /proc, such as VmHWM. */
int64_t server_memory(const char *label);

ClientResponse server_post(const char *path, const char *body);
ClientResponse server_get(const char *path);

/* Only sends it, and gives the socket. */
int server_send(const char *path, const char *body);

/* These must succeed. The second adds `stream`, and gives the events before [DONE]. */
json_t *post_json(const char *path, const char *body);
json_t *post_stream(const char *path, const char *body);

/* Puts each choice's events together, as a client would. */
json_t *stream_join_choices(json_t *events);

void expect_api_error(ClientResponse response, int status, const char *fragment);

/* `name` includes any labels. One that is not shown is 0. */
double metric_value(const char *name);
void metric_await(const char *name, double value);
void metric_await_nonzero(const char *name);

/* Waits until the engine and the server hold nothing of any request. */
void server_await_idle(void);

#define EXPECT_JSON(value, text) expect_json_equal(value, json_parse_or_fail(quoted("%s", text)))
void expect_json_equal(const json_t *value, const json_t *expected);
