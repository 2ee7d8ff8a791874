/* Takes callbacks on loopback, one at a time, and keeps them. */
#pragma once

#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    const char *redirect; /* if set, every request is sent on to this URL */
    atomic_int refusals;  /* so many requests get status 500 */
    int port;

    int socket;
    pthread_t thread;
    pthread_mutex_t mutex;
    json_t *received;
} MockReceiver;

/* It must last until the test has ended. One that is silent takes connections, and never reads them. */
void mock_receiver_start(MockReceiver *receiver);
void mock_receiver_start_silent(MockReceiver *receiver);

/* Waits for so many requests, and gives a copy of all so far. Each has its `path` and its `body`. */
json_t *mock_receiver_await(MockReceiver *receiver, size_t count);
