/* A stand-in for the Hugging Face hub on loopback, with one model. Like the real one, it redirects requests for
 * weights to storage, which here is a second port. It answers one request at a time. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/base.h"

#define MOCK_MODEL "owner/model"
#define MOCK_COMMIT "0123456789abcdef0123456789abcdef01234567"
#define MOCK_NEXT_COMMIT "fedcba9876543210fedcba9876543210fedcba98"

typedef struct {
    const char *name;
    const char *content;
    const char *digest; /* the content's SHA-256 if NULL */
    int64_t size;       /* for a content that is not a string */
} MockFile;

typedef struct {
    const MockFile *files;  /* ends with a row that has no name */
    const char *commit;     /* MOCK_COMMIT if NULL */
    const char *token;      /* if set, the model is gated */
    const MockFile *moved;  /* if set, the branches have moved on to MOCK_NEXT_COMMIT, which has these */
    bool lacks_api;         /* as some mirrors do */
    bool omits_error_codes; /* a missing file gets a plain 404, as on some mirrors */
    bool ignores_ranges;
    int64_t hang_up_after; /* storage hangs up after so many bytes of each body */
    bool stalls;           /* it falls silent there, instead of hanging up */

    /* The next `refusals` requests get `refusal`, which is a status and any lines of headers. If `refused_path` is set,
     * only requests whose path contains it do. */
    atomic_int refusals;
    const char *refusal, *refused_path;

    /* These count what the hub and the storage have received or sent. `tokens` counts requests with a token. */
    atomic_int requests, api_requests, tokens, storage_requests, storage_tokens, storage_bytes;

    int listeners[2], ports[2];
    pthread_t thread;
} MockHub;

/* Sets HF_ENDPOINT to the mock and HF_HOME to "home", and clears the other settings. */
void mock_hub_start(MockHub *hub);
void mock_hub_stop(MockHub *hub);
