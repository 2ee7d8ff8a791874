#include "launch/serve/proofs/callback_url.h"

#include <curl/curl.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const char *origin, *path;
} Address;

/* NULL if it is absent. Metered work may hold nothing of libcurl's while it allocates, so each part is parsed anew. */
static char *part_get(Pool *pool, const char *text, CURLUPart which, unsigned flags)
{
    size_t room = strlen(text) + sizeof "255.255.255.255";
    char *copy = POOL_NEW(pool, char, (int64_t)room);
    char *part = NULL;
    CURLU *url = curl_url();
    ASSERT(url);
    bool found = curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK &&
                 curl_url_get(url, which, &part, flags) == CURLUE_OK && snprintf(copy, room, "%s", part) < (int)room;
    curl_free(part);
    curl_url_cleanup(url);
    return found ? copy : NULL;
}

static bool address_parse(Pool *pool, const char *text, Address *address, Error *error)
{
    const char *scheme = part_get(pool, text, CURLUPART_SCHEME, 0);
    const char *host = part_get(pool, text, CURLUPART_HOST, 0);
    const char *port = part_get(pool, text, CURLUPART_PORT, CURLU_DEFAULT_PORT);
    char *path = part_get(pool, text, CURLUPART_PATH, 0);
    /* The server at the other end may decode a path before it resolves it. */
    const char *decoded = part_get(pool, text, CURLUPART_PATH, CURLU_URLDECODE);
    bool has_more = part_get(pool, text, CURLUPART_USER, 0) || strpbrk(text, "?#\\");
    if (!scheme || !host || !port || !path || (strcmp(scheme, "http") != 0 && strcmp(scheme, "https") != 0))
        return FAIL_INPUT(error, "'%.200s' is not a URL such as http://10.0.0.5:9100/batches", text);
    if (has_more || !decoded || strstr(decoded, ".."))
        return FAIL_INPUT(error, "'%.200s' may have no user, query, fragment, backslash or '..'", text);
    for (size_t size = strlen(path); size && path[size - 1] == '/';)
        path[--size] = '\0';
    *address = (Address){pool_format(pool, "%s://%s:%s", scheme, host, port), path};
    return true;
}

bool callback_prefixes_check(StringList prefixes, Error *error)
{
    Pool pool = {0};
    bool ok = true;
    for (int i = 0; ok && i < prefixes.count; i++)
        ok = address_parse(&pool, prefixes.items[i], &(Address){0}, error);
    pool_free(&pool);
    if (!ok)
        error_prefix(error, "--poc-callback: ");
    return ok;
}

bool callback_url_check(Pool *pool, StringList prefixes, const char *url, const char **allowed, Error *error)
{
    Address address;
    Address prefix;
    if (!address_parse(pool, url, &address, error))
        return false;
    *allowed = pool_format(pool, "%s%s", address.origin, address.path);
    for (int i = 0; i < prefixes.count; i++) {
        ASSERT(address_parse(pool, prefixes.items[i], &prefix, error));
        size_t size = strlen(prefix.path);
        if (strcasecmp(address.origin, prefix.origin) == 0 && strncmp(address.path, prefix.path, size) == 0 &&
            (!address.path[size] || address.path[size] == '/'))
            return true;
    }
    return FAIL_INPUT(error, "callbacks to '%.200s' are not allowed; the operator allows a prefix with --poc-callback",
                      url);
}
