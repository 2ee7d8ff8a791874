#include "launch/serve/proofs/callback_url.h"

#include <curl/curl.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const char *origin; /* scheme://host:port */
    const char *path;   /* without a final slash */
} ParsedUrl;

/* Returns one part of a URL, or NULL if it has none. This runs under the memory meter, whose longjmp would leak a
 * handle of libcurl's. So each part is parsed anew, and the copy is allocated before the handle exists. */
static char *url_part(Pool *pool, const char *text, CURLUPart which, unsigned flags)
{
    /* libcurl expands a short IPv4 address, such as 127.1. */
    size_t capacity = strlen(text) + sizeof "255.255.255.255";
    char *copy = POOL_NEW(pool, char, (int64_t)capacity);
    char *part = NULL;
    CURLU *url = curl_url();
    ASSERT(url);
    bool found = curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK &&
                 curl_url_get(url, which, &part, flags) == CURLUE_OK &&
                 snprintf(copy, capacity, "%s", part) < (int)capacity;
    curl_free(part);
    curl_url_cleanup(url);
    return found ? copy : NULL;
}

static bool url_parse(Pool *pool, const char *text, ParsedUrl *url, Error *error)
{
    const char *scheme = url_part(pool, text, CURLUPART_SCHEME, 0);
    const char *host = url_part(pool, text, CURLUPART_HOST, 0);
    const char *port = url_part(pool, text, CURLUPART_PORT, CURLU_DEFAULT_PORT);
    char *path = url_part(pool, text, CURLUPART_PATH, 0);
    if (!scheme || !host || !port || !path || (strcmp(scheme, "http") != 0 && strcmp(scheme, "https") != 0))
        return FAIL_INPUT(error, "'%.200s' is not a URL such as http://10.0.0.5:9100/batches", text);
    /* The receiving server may percent-decode a path before it resolves it. */
    const char *decoded_path = url_part(pool, text, CURLUPART_PATH, CURLU_URLDECODE);
    bool has_other_parts = url_part(pool, text, CURLUPART_USER, 0) || strpbrk(text, "?#\\");
    if (has_other_parts || !decoded_path || strstr(decoded_path, ".."))
        return FAIL_INPUT(error, "'%.200s' may have no user, query, fragment, backslash or '..'", text);
    size_t size = strlen(path);
    while (size && path[size - 1] == '/')
        size--;
    path[size] = '\0';
    *url = (ParsedUrl){.origin = pool_format(pool, "%s://%s:%s", scheme, host, port), .path = path};
    return true;
}

bool callback_prefixes_check(StringList prefixes, Error *error)
{
    Pool pool = {0};
    bool ok = true;
    for (int i = 0; ok && i < prefixes.count; i++)
        ok = url_parse(&pool, prefixes.items[i], &(ParsedUrl){0}, error);
    pool_free(&pool);
    if (!ok)
        error_prefix(error, "--poc-callback: ");
    return ok;
}

static bool url_has_prefix(ParsedUrl url, ParsedUrl prefix)
{
    size_t size = strlen(prefix.path);
    if (strcasecmp(url.origin, prefix.origin) != 0 || strncmp(url.path, prefix.path, size) != 0)
        return false;
    return url.path[size] == '\0' || url.path[size] == '/';
}

bool callback_url_check(Pool *pool, StringList prefixes, const char *text, const char **normalized, Error *error)
{
    ParsedUrl url;
    if (!url_parse(pool, text, &url, error))
        return false;
    *normalized = pool_format(pool, "%s%s", url.origin, url.path);
    for (int i = 0; i < prefixes.count; i++) {
        ParsedUrl prefix;
        ASSERT(url_parse(pool, prefixes.items[i], &prefix, error));
        if (url_has_prefix(url, prefix))
            return true;
    }
    return FAIL_INPUT(error, "callbacks to '%.200s' are not allowed; the operator allows a prefix with --poc-callback",
                      text);
}
