/* Starts minx-serve and talks to it. A test has one server at a time. JSON here is written with ' in place of ". */
#pragma once

#include "tests/launch/shell.h"
#include "tests/support/http_client.h"

#define TEXT_ROUTE "/v1/completions"
#define CHAT_ROUTE "/v1/chat/completions"

/* A request that does not end by itself for many minutes, with the context of ROOMY. */
#define ENDLESS_FIELDS "'prompt': 'a', 'ignore_eos': true, 'max_tokens': 200000"
#define ROOMY "--max-context 262144 --cache-tokens 262144 "

/* A part of a template that loops for as long as it may, and a request that makes it. */
#define SPIN "{% for a in range(99999 if spin else 0) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
#define SPINNING "{'messages': [{'role': 'user', 'content': 'a'}], 'chat_template_kwargs': {'spin': true}}"

typedef struct {
    Run run;
    int port;
} Served;

extern Served served;

/* Makes "tiny": a stored model with the byte tokenizer, and a template that writes <role>content for each message. */
void tiny_create(void);

/* With 0 ranks, mpirun is not used. Returns once the server is up. */
void served_start(int ranks, const char *arguments);
void served_start_under(const char *launcher, const char *arguments);

pid_t served_process(int rank);

/* Drains it, and expects it to exit with 0. */
void served_stop(void);

PRINTF_LIKE(1) char *quoted(const char *format, ...);
char *repeated(const char *piece, int64_t count);

/* In bytes, a line of rank 0's status in /proc, such as VmHWM. */
int64_t served_memory(const char *label);

Response served_post(const char *path, const char *body);
Response served_get(const char *path);

/* Only sends it, and gives the socket. */
int served_send(const char *path, const char *body);

/* These must succeed. The second adds `stream`, and gives the events before [DONE]. */
json_t *answer_of(const char *path, const char *body);
json_t *events_of(const char *path, const char *body);

/* Puts each choice's events together, as a client would. */
json_t *events_join(json_t *events);

void expect_failure(Response response, int status, const char *fragment);

/* `name` includes any labels. One that is not shown is 0. */
double metric_of(const char *name);
void metric_await(const char *name, double value);
void metric_await_some(const char *name);

/* Waits until the engine and the server hold nothing of any request. */
void idleness_await(void);

#define EXPECT_JSON(value, text) expect_same(value, json_of(quoted("%s", text)))
void expect_same(const json_t *value, const json_t *expected);
