/* Starts minx-serve and sends it requests. A test has one server at a time. JSON is written with ' in place of ",
 * except where a function says otherwise. Results live in the test's pool. */
#pragma once

#include "tests/launch/support/shell.h"
#include "tests/support/http_client.h"

#define COMPLETIONS_ROUTE "/v1/completions"
#define CHAT_ROUTE "/v1/chat/completions"

/* The fields of a completion that runs for many minutes, and the server's options that it needs. */
#define ENDLESS_FIELDS "'prompt': 'a', 'ignore_eos': true, 'max_tokens': 200000"
#define LARGE_CONTEXT "--max-context 262144 --cache-tokens 262144 "

/* A piece of a chat template that loops until it runs out of steps, and a request that triggers it. */
#define SPIN_TEMPLATE "{% for a in range(99999 if spin else 0) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
#define SPIN_REQUEST "{'messages': [{'role': 'user', 'content': 'a'}], 'chat_template_kwargs': {'spin': true}}"

typedef struct {
    ShellRun run;
    int port;
} TestServer;

extern TestServer test_server;

/* Creates the model "tiny". Its tokens are the 256 bytes and an end token, and its chat template writes <role>content
 * for each message. */
void tiny_model_create(void);

/* Starts the server and waits until it is up. With 0 ranks, mpirun is not used. */
void server_start(int ranks, const char *arguments);

/* Does the same under another command, such as prlimit. */
void server_start_under(const char *launcher, const char *arguments);

/* Shuts the server down gracefully, and expects it to exit with 0. */
void server_stop(void);

pid_t server_pid(int rank);

/* Returns a figure of rank 0's /proc/PID/status, such as VmHWM, in bytes. */
int64_t server_memory(const char *label);

/* Formats like printf, and then turns each ' into ". */
PRINTF_LIKE(1) char *quoted(const char *format, ...);

char *repeated(const char *piece, int64_t count);

ClientResponse server_get(const char *path);
ClientResponse server_post(const char *path, const char *body);

/* Sends any request, as client_request does. The body is sent as it is. */
ClientResponse server_request(const char *method, const char *path, const char *headers, const char *body);

/* These send a POST, or bytes as they are, and return the socket without waiting for a response. */
int server_send(const char *path, const char *body);
int server_send_raw(const char *bytes);

/* Reads the response from such a socket, and closes it. */
ClientResponse server_read(int socket);

/* Posts a request that must succeed, and returns the parsed response. */
json_t *post_json(const char *path, const char *body);

/* Does the same with `stream` added, and returns the list of chunks before [DONE]. */
json_t *post_stream(const char *path, const char *body);

/* Joins each choice's chunks, as a client would, into the `choices` of a response that is not streamed. */
json_t *stream_join_choices(json_t *chunks);

/* Expects an error in OpenAI's shape, whose message contains `fragment`. */
void expect_api_error(ClientResponse response, int status, const char *fragment);

/* Returns a value from /metrics, or 0 if it is not there. `name` includes any labels. */
double metric_value(const char *name);

void metric_await(const char *name, double value);
void metric_await_nonzero(const char *name);

/* Waits until no request is open, and no sequence or KV block is in use. */
void server_await_idle(void);

#define EXPECT_JSON(value, text) expect_json_equal(value, json_parse_or_fail(quoted("%s", text)))
void expect_json_equal(const json_t *value, const json_t *expected);
