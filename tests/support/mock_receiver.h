/* An HTTP server on loopback that records the callbacks of proofs, one at a time. */
#pragma once

#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    /* A test may set these two. */
    const char *redirect; /* every request is redirected to this URL */
    atomic_int failures;  /* the first so many requests get status 500 */

    int port;
    int socket;
    pthread_t thread;
    pthread_mutex_t mutex;
    json_t *received;
} MockReceiver;

/* The receiver must last until the test has ended. */
void mock_receiver_start(MockReceiver *receiver);

/* Starts one that takes connections, and never reads from them. */
void mock_receiver_start_silent(MockReceiver *receiver);

/* Waits for `count` requests, and returns a copy of all so far. Each has a `path` and a `body`. */
json_t *mock_receiver_await(MockReceiver *receiver, size_t count);
