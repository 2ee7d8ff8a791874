/* A stand-in for the Hugging Face hub on loopback, with one model. Like the real one, it redirects requests for
 * weights to storage, which here is a second port. It answers one request at a time. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/base.h"

#define MOCK_MODEL "owner/model"
#define MOCK_COMMIT "0123456789abcdef0123456789abcdef01234567"

typedef struct {
    const char *name;
    const char *content;
    const char *digest; /* the content's SHA-256 if NULL */
} MockFile;

typedef struct {
    const MockFile *files; /* ends with a row that has no name */
    const char *commit;    /* MOCK_COMMIT if NULL */
    const char *token;     /* if set, the model is gated */
    bool ignores_ranges;
    int busy_answers; /* so many requests get status 503 */
    int64_t cut;      /* storage hangs up after so many bytes of each body */
    bool stalls;      /* in place of hanging up, it falls silent */

    atomic_int requests, storage_requests, storage_tokens, storage_bytes;

    int listeners[2], ports[2];
    pthread_t thread;
} MockHub;

/* Sets HF_ENDPOINT to the mock and HF_HOME to "home", and clears the other settings. */
void mock_hub_start(MockHub *hub);
void mock_hub_stop(MockHub *hub);
