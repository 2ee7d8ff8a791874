#include "launch/serve/http/access.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <limits.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "launch/common/protocol.h"

#define WILDCARD "*"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

static StringList list_split(Pool *pool, const char *list)
{
    StringList items = {0};
    char *rest = list ? pool_format(pool, "%s", list) : NULL;
    while (rest) {
        const char *item = strsep(&rest, ", ");
        if (item[0])
            POOL_APPEND(pool, items.items, items.count, item);
    }
    return items;
}

/* Returns the origin as browsers send it, without a final slash or a default port. Returns NULL for a URL that has more
 * than a scheme, a host and a port, or that no browser would send. */
static const char *origin_normalize(Pool *pool, const char *text)
{
    /* libcurl would accept a user, a query, or a host that is not ASCII, which browsers send in Punycode. */
    if (!text_has_only(text_of(text), HOST_CHARACTERS ":/[]"))
        return NULL;

    CURLU *url = curl_url();
    ASSERT(url);
    char *scheme = NULL;
    char *host = NULL;
    char *port = NULL;
    char *path = NULL;
    if (curl_url_set(url, CURLUPART_URL, text, CURLU_NON_SUPPORT_SCHEME) == CURLUE_OK) {
        curl_url_get(url, CURLUPART_SCHEME, &scheme, 0);
        curl_url_get(url, CURLUPART_HOST, &host, 0);
        curl_url_get(url, CURLUPART_PORT, &port, CURLU_NO_DEFAULT_PORT);
        curl_url_get(url, CURLUPART_PATH, &path, 0);
    }
    const char *origin = NULL;
    if (scheme && host && path && strcmp(path, "/") == 0)
        origin = pool_format(pool, "%s://%s%s%s", scheme, host, port ? ":" : "", port ? port : "");
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_free(path);
    curl_url_cleanup(url);
    return origin;
}

static bool origins_normalize(Pool *pool, StringList origins, Error *error)
{
    for (int i = 0; i < origins.count; i++) {
        const char *given = origins.items[i];
        if (strcmp(given, WILDCARD) == 0)
            continue;
        origins.items[i] = origin_normalize(pool, given);
        if (!origins.items[i])
            return FAIL_INPUT(error,
                              "--allowed-origins: '%s' is no origin; give a list in ASCII, such as "
                              "https://chat.example.com,http://localhost:3000, or " WILDCARD,
                              given);
    }
    return true;
}

static bool hosts_check(StringList hosts, Error *error)
{
    for (int i = 0; i < hosts.count; i++) {
        const char *host = hosts.items[i];
        if (strcmp(host, WILDCARD) != 0 && !text_has_only(text_of(host), HOST_CHARACTERS))
            return FAIL_INPUT(
                error, "--allowed-hosts: '%s' is no name; give names without scheme or port, or " WILDCARD, host);
    }
    return true;
}

bool access_open(Pool *pool, AccessSettings settings, const char *host, AccessPolicy *policy, Error *error)
{
    const char *key = settings.key ? settings.key : getenv(API_KEY_VARIABLE);
    if (key && !key[0])
        return FAIL_INPUT(error, "the API key is empty; give one%s",
                          settings.requires_key ? "" : ", or unset " API_KEY_VARIABLE);
    if (!key && settings.requires_key)
        return FAIL_INPUT(error, "this server does not start without an API key; set " API_KEY_VARIABLE);
    *policy = (AccessPolicy){
        .has_key = key != NULL,
        .key_digest = key ? sha256_of(key, text_of(key).size) : (Digest){""},
        .origins = list_split(pool, settings.origins),
        .hosts = list_split(pool, settings.hosts),
    };
    if (!origins_normalize(pool, policy->origins, error) || !hosts_check(policy->hosts, error))
        return false;
    char *hostname = POOL_NEW(pool, char, HOST_NAME_MAX + 1);
    gethostname(hostname, HOST_NAME_MAX);
    const char *own_names[] = {"localhost", host, hostname};
    for (int i = 0; i < COUNT_OF(own_names); i++)
        POOL_APPEND(pool, policy->hosts.items, policy->hosts.count, own_names[i]);
    return true;
}

static bool list_allows(StringList list, const char *name)
{
    for (int i = 0; i < list.count; i++)
        if (strcmp(list.items[i], WILDCARD) == 0 || strcasecmp(list.items[i], name) == 0)
            return true;
    return false;
}

static bool name_has_suffix(const char *name, const char *suffix)
{
    return strlen(name) > strlen(suffix) && strcasecmp(name + strlen(name) - strlen(suffix), suffix) == 0;
}

/* DNS rebinding needs a name in the public DNS. An IP address is none, and nobody can register one of these names. */
static bool name_is_private(const AccessPolicy *policy, const char *name)
{
    static const char *const suffixes[] = {".localhost", ".internal", ".local", ".home.arpa", ".svc"};
    struct in6_addr address;
    if (inet_pton(AF_INET, name, &address) == 1 || inet_pton(AF_INET6, name, &address) == 1)
        return true;
    /* Containers reach each other under names without a dot. */
    if (!policy->is_loopback && !strchr(name, '.'))
        return true;
    for (int i = 0; i < COUNT_OF(suffixes); i++)
        if (name_has_suffix(name, suffixes[i]))
            return true;
    return false;
}

/* Judges a Host header by its name, without the port, an IPv6 address's brackets, or a final dot. */
static bool host_is_allowed(const AccessPolicy *policy, const char *header)
{
    bool is_bracketed = header[0] == '[';
    const char *start = is_bracketed ? header + 1 : header;
    size_t size = strcspn(start, is_bracketed ? "]" : ":");
    char name[NI_MAXHOST];
    if (size >= sizeof name)
        return false;
    if (size && start[size - 1] == '.')
        size--;
    snprintf(name, sizeof name, "%.*s", (int)size, start);
    return name_is_private(policy, name) || list_allows(policy->hosts, name);
}

/* A proxy may serve a page and the API under one name. */
static bool is_same_origin(const char *origin, const char *host)
{
    const char *separator = strstr(origin, "://");
    return host && separator && strcasecmp(separator + strlen("://"), host) == 0;
}

static bool origin_reject(HttpRequest *request, const char *origin, Error *error)
{
    return FAIL_REQUEST(request, MHD_HTTP_FORBIDDEN, error,
                        "pages of the origin '%.200s' may not use this server; its operator lets them in with "
                        "--allowed-origins",
                        origin);
}

void access_add_cors_headers(const AccessPolicy *policy, HttpRequest *request)
{
    const char *origin = request_header(request, MHD_HTTP_HEADER_ORIGIN);
    if (policy->origins.count)
        response_add_header(&request->response, MHD_HTTP_HEADER_VARY, MHD_HTTP_HEADER_ORIGIN);
    if (origin && list_allows(policy->origins, origin))
        response_add_header(&request->response, "Access-Control-Allow-Origin", origin);
}

bool access_is_preflight(const HttpRequest *request, const char *method)
{
    return strcmp(method, MHD_HTTP_METHOD_OPTIONS) == 0 && request_header(request, MHD_HTTP_HEADER_ORIGIN) &&
           request_header(request, "Access-Control-Request-Method");
}

bool access_handle_preflight(const AccessPolicy *policy, HttpRequest *request, Error *error)
{
    const char *origin = request_header(request, MHD_HTTP_HEADER_ORIGIN);
    const char *headers = request_header(request, "Access-Control-Request-Headers");
    if (!list_allows(policy->origins, origin))
        return origin_reject(request, origin, error);
    response_add_header(&request->response, "Access-Control-Allow-Methods", "GET, HEAD, POST");
    response_add_header(&request->response, "Access-Control-Allow-Private-Network", "true");
    response_add_header(&request->response, "Access-Control-Max-Age", "600");
    if (headers)
        response_add_header(&request->response, "Access-Control-Allow-Headers", headers);
    return request_respond_json(request, json_object());
}

Digest access_token_digest(const HttpRequest *request)
{
    static const char scheme[] = "Bearer ";
    const char *header = request_header(request, MHD_HTTP_HEADER_AUTHORIZATION);
    bool has_token = header && strncasecmp(header, scheme, strlen(scheme)) == 0;
    Text token = text_of(has_token ? header + strlen(scheme) : "");
    return sha256_of(token.bytes, token.size);
}

/* A constant-time comparison of digests shows nothing of the key, not even its length. */
static bool api_key_check(const AccessPolicy *policy, HttpRequest *request, Error *error)
{
    if (CRYPTO_memcmp(request->token_digest.hex, policy->key_digest.hex, sizeof policy->key_digest.hex) == 0)
        return true;
    response_add_header(&request->response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    return FAIL_REQUEST(request, MHD_HTTP_UNAUTHORIZED, error,
                        "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'");
}

bool access_check(const AccessPolicy *policy, HttpRequest *request, Error *error)
{
    if (policy->has_key)
        return api_key_check(policy, request, error);
    const char *host = request_header(request, MHD_HTTP_HEADER_HOST);
    const char *origin = request_header(request, MHD_HTTP_HEADER_ORIGIN);
    if (host && !host_is_allowed(policy, host))
        return FAIL_REQUEST(request, MHD_HTTP_FORBIDDEN, error,
                            "this server has no API key, and so does not answer to the name '%.200s'; use its address, "
                            "or start it with a key or with --allowed-hosts",
                            host);
    if (origin && !list_allows(policy->origins, origin) && !is_same_origin(origin, host))
        return origin_reject(request, origin, error);
    return true;
}
