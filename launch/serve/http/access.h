/* Who may use the server: the API key, and without one the checks that keep web pages out. A browser lets any page post
 * to any address, and lets it read the answer once the page's own name has been pointed there (DNS rebinding). */
#pragma once

#include "core/sha256.h"
#include "launch/serve/http/request.h"

typedef struct {
    const char *key; /* or NULL for the variable */
    bool requires_key;
    const char *origins, *hosts; /* lists with commas, or NULL */
} AccessSettings;

typedef struct {
    bool has_key;
    Digest key;
    StringList origins, hosts;
    bool is_loopback; /* the caller's to set */
} AccessPolicy;

/* `host` is what the server was told to listen on. */
MUST_CHECK bool access_open(Pool *pool, AccessSettings settings, const char *host, AccessPolicy *access, Error *error);

/* Lets a page of an allowed origin read the answer. */
void access_add_cors_headers(const AccessPolicy *access, HttpRequest *request);

/* Whether the request is a browser's question before the real one, which carries no key. */
bool access_is_preflight(const HttpRequest *request, const char *method);
MUST_CHECK bool access_handle_preflight(HttpRequest *request, Error *error);

MUST_CHECK bool access_check(const AccessPolicy *access, HttpRequest *request, Error *error);

/* Of the request's bearer token, which a server without a key takes too; or of nothing. */
Digest access_token_digest(const HttpRequest *request);
