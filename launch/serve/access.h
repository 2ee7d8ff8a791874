/* Who may use the server: the API key, and without one the checks that keep web pages out. A browser lets any page post
 * to any address, and lets it read the answer once the page's own name has been pointed there (DNS rebinding). */
#pragma once

#include "core/sha256.h"
#include "launch/serve/call.h"

typedef struct {
    const char *key; /* or NULL for the variable */
    bool requires_key;
    const char *origins, *hosts; /* lists with commas, or NULL */
} AccessSettings;

typedef struct {
    bool has_key;
    Digest key;
    Names origins, hosts;
    bool is_loopback; /* the caller's to set */
} Access;

/* `host` is what the server was told to listen on. */
MUST_CHECK bool access_open(Pool *pool, AccessSettings settings, const char *host, Access *access, Error *error);

/* Lets a page of an allowed origin read the answer. */
void access_share(const Access *access, Call *call);

/* Whether the request is a browser's question before the real one, which carries no key. */
bool access_is_preflight(const Call *call, const char *method);
MUST_CHECK bool access_answer_preflight(Call *call, Error *error);

MUST_CHECK bool access_check(const Access *access, Call *call, Error *error);

/* Of the request's bearer token, which a server without a key takes too; or of nothing. */
Digest access_token_digest(const Call *call);
