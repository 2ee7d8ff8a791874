/* Authentication and CORS. With an API key, the key alone decides. Without one, the Origin and Host headers are checked
 * to keep web pages out: a browser lets any page post to any address (CSRF), and lets it read the response once the
 * page's own name has been pointed at that address (DNS rebinding). */
#pragma once

#include "core/sha256.h"
#include "launch/serve/http/request.h"

/* The command-line options. */
typedef struct {
    const char *key; /* NULL to take it from the environment */
    bool requires_key;
    const char *origins, *hosts; /* comma-separated lists, or NULL */
} AccessSettings;

typedef struct {
    bool has_key;
    Digest key_digest;
    StringList origins, hosts;
    bool is_loopback; /* the caller sets it, once the server listens */
} AccessPolicy;

/* Checks the options. `host` is the address that the server was told to listen on. */
MUST_CHECK bool access_open(Pool *pool, AccessSettings settings, const char *host, AccessPolicy *policy, Error *error);

/* Lets a page of an allowed origin read the response. */
void access_add_cors_headers(const AccessPolicy *policy, HttpRequest *request);

/* Whether the request is a CORS preflight, which carries no key. */
bool access_is_preflight(const HttpRequest *request, const char *method);

MUST_CHECK bool access_handle_preflight(const AccessPolicy *policy, HttpRequest *request, Error *error);

/* Returns the digest of the bearer token, or of "" if there is none. A server without a key takes tokens too, since
 * they keep its clients apart in the prefix cache. */
Digest access_token_digest(const HttpRequest *request);

/* Fails with 401 or 403 unless the request may use the server. It needs the request's `token_digest`. */
MUST_CHECK bool access_check(const AccessPolicy *policy, HttpRequest *request, Error *error);
