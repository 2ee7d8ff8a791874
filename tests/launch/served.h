/* Starts minx-serve and talks to it. A test has one server at a time. JSON here is written with ' in place of ". */
#pragma once

#include "tests/launch/shell.h"
#include "tests/support/http_client.h"

#define TEXT_ROUTE "/v1/completions"
#define CHAT_ROUTE "/v1/chat/completions"

/* A request that does not end by itself for many minutes, with the context of ROOMY. */
#define ENDLESS_FIELDS "'prompt': 'a', 'ignore_eos': true, 'max_tokens': 200000"
#define ROOMY "--max-context 262144 --cache-tokens 262144 "

typedef struct {
    Run run;
    int port;
} Served;

extern Served served;

/* Makes "tiny": a stored model with the byte tokenizer, and a template that writes <role>content for each message. */
void tiny_create(void);

/* With 0 ranks, mpirun is not used. Returns once the server is up. */
void served_start(int ranks, const char *arguments);

pid_t served_process(int rank);

/* Drains it, and expects it to exit with 0. */
void served_stop(void);

PRINTF_LIKE(1) char *quoted(const char *format, ...);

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
